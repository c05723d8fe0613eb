"""Questions that the sandbox puts to the user about a command that has already started."""

from msgspec.structs import replace

from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.llm import new_id
from treadle.llm.text import clip, escape_surrogates
from treadle.review import Review, ReviewRequest
from treadle.runner.events import ReviewRequested

_MAX_NAMED = 20


async def ask(session: CodingSession, request: ReviewRequest, agent: str | None) -> Review | None:
    """The user's answer, or None if nobody is there."""
    request = replace(request, agent=agent)
    await session.emit(ReviewRequested(request, agent=agent))
    return await session.reviewer.review(request) if session.reviewer else None


def shown(command: str) -> str:
    """A command line, as a question holds it."""
    return escape_surrogates(clip(command, 2000))


async def may_write(
    session: CodingSession, paths: list[str], command: str, call_id: str, workspace: Workspace
) -> bool:
    """Whether these hidden or protected files may get the versions that git has moved them to."""
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    names = escape_surrogates(", ".join(paths[:_MAX_NAMED])) + more
    summary = (
        f"Git has moved to another version of {names}, which the sandbox hides or protects. "
        "It may have been fetched just now, or made up by a command. Write it?"
    )
    payload = {"files": names, "command": shown(command)}
    step = call_id or new_id("command")
    request = ReviewRequest.about(step, "checkout", payload, summary, "high", {"flag": ""})
    review = await ask(session, request, workspace.agent)
    return review is not None and review.decision == "approve"
