"""Skills and custom commands: prompts kept in files, which the model or the person calls up."""

from treadle.coder.session import CodingSession
from treadle.coder.skills.library import Skills


async def install(session: CodingSession) -> None:
    skills = session.provide(Skills(session))
    session.parts.system.append(skills)
    session.parts.tools.append(skills)
    session.parts.declared["skill"] = skills.skill
    session.parts.on_clear.append(skills.reload)
    session.add_command(skills.report_command())
    await skills.reload()
