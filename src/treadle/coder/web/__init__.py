"""The `web_fetch` and `web_search` tools."""

from treadle.coder.command import Answer, Command
from treadle.coder.session import CodingSession
from treadle.coder.web.tools import Web

NEEDS = ("access",)


async def install(session: CodingSession) -> None:
    web = session.provide(Web(session))
    session.parts.declared |= {each.name: each for each in (web.web_fetch, web.web_search)}
    if session.settings.web.enabled:
        session.parts.tools.append(web)

    async def report(arguments: str) -> Answer:
        return Answer(text=web.report())

    session.add_command(Command("web", "Show the web tools", report, while_busy=True, doctor=True))
