"""The first step of opening a session: moving it into its worktree, if it has one."""

import asyncio

from msgspec.structs import replace

from treadle.coder.session import CodingSession
from treadle.coder.store import find_session, list_sessions
from treadle.errors import ConfigError

BEFORE = ("store", "access")


async def install(session: CodingSession) -> None:
    """It comes before every other feature, since they all work where it leaves the session."""
    options = session.options
    if options.resume or options.resume_latest:
        await asyncio.to_thread(_follow_resumed, session)
    if session.options.worktree is not None:
        from treadle.coder.parallel.worktree_session import WorktreeSession

        await session.provide(WorktreeSession(session)).enter()


def _follow_resumed(session: CodingSession) -> None:
    """A resumed session goes on where it worked. Given a worktree, -c takes the latest there."""
    options = session.options
    root = session.project.root
    if options.resume_latest and options.worktree:
        there = (info for info in list_sessions(root) if info.card.worktree == options.worktree)
        if (resumed := next(there, None)) is None:
            raise ConfigError(f"there is no earlier session in the worktree {options.worktree}")
    else:
        resumed = find_session(root, options.resume, anywhere=options.fork)
    worktree = resumed.card.worktree if options.worktree is None else options.worktree
    session.options = replace(options, resume=resumed.id, resume_latest=False, worktree=worktree)
