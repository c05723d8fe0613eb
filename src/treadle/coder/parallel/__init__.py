"""Sessions side by side: each can have a name and a worktree, and lists show what each is doing."""

import functools

from treadle.coder.command import Answer, Command
from treadle.coder.parallel.presence import Presence, current_branch
from treadle.coder.session import CodingSession
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.parallel.worktree_session import merge_worktree
else:
    __getattr__ = lazy_exports(__name__, worktree_session=["merge_worktree"])

__all__ = ["Presence", "current_branch", "install", "merge_worktree"]

NEEDS = ("entering", "store", "shell", "permissions")


async def install(session: CodingSession) -> None:
    """Keep the session's card, finish setting up its worktree, and add /rename and /merge."""
    presence = session.provide(Presence(session))
    presence.start()
    session.add_command(
        Command("rename", "Name this session", presence.rename_command, "NAME", while_busy=True)
    )
    merge = functools.partial(_merge, session)
    description = "Bring a worktree's work back into the checkout"
    hint = "[NAME] [-m MESSAGE]"
    session.add_command(Command("merge", description, merge, hint, interruptible=False))
    if session.options.worktree is not None:
        from treadle.coder.parallel.worktree_session import WorktreeSession

        await session.get(WorktreeSession).prepare()


async def _merge(session: CodingSession, arguments: str) -> Answer:
    from treadle.coder.parallel.worktree_session import merge_command

    return await merge_command(session, arguments)
