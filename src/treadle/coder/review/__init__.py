"""`/review`: a fresh, read-only subagent looks for faults in a change."""

import functools

from treadle.coder.command import Answer, Command
from treadle.coder.session import CodingSession

__all__ = ["install"]

NEEDS = ("access", "agents", "undo")


async def install(session: CodingSession) -> None:
    """Add `/review`."""
    description = "Have a fresh subagent review the changes, a branch or a commit"
    hint = "[BRANCH | COMMIT | A..B] [FOCUS] | fix [N...]"
    session.add_command(Command("review", description, functools.partial(_run, session), hint))


async def _run(session: CodingSession, arguments: str) -> Answer:
    from treadle.coder.review.command import review_command

    return await review_command(session, arguments)
