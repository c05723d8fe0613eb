"""Taking back what a turn did to files, whether a file tool or a command did it."""

import functools

from treadle.coder.command import Answer, Command
from treadle.coder.session import CodingSession
from treadle.coder.undo.report import FileChange, FilesChanged, FilesRestored, UndoReport
from treadle.coder.undo.service import Undo
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.undo.history import History, restore_outside_session
    from treadle.coder.undo.relocation import move_history
    from treadle.coder.undo.review import Changes
else:
    __getattr__ = lazy_exports(
        __name__,
        history=["History", "restore_outside_session"],
        relocation=["move_history"],
        review=["Changes"],
    )

__all__ = [
    "Changes",
    "FileChange",
    "FilesChanged",
    "FilesRestored",
    "History",
    "Undo",
    "UndoReport",
    "move_history",
    "restore_outside_session",
]

_COMMANDS = (
    ("undo", "Take back the last turn's changes to files", "[PATH]... [--dry-run]"),
    ("redo", "Reverse an undo", "[--dry-run]"),
    ("diff", "Review what this session, or its last turn, changed", "[session|turn]"),
)

AFTER = ("hooks", "permissions")  # so that it records inside their turn wrappers

NEEDS = ("access",)


async def install(session: CodingSession) -> None:
    undo = session.provide(Undo(session))
    session.exit_stack.push_async_callback(undo.aclose)
    if session.settings.undo.enabled:
        session.parts.wrappers.append(undo.wrap_turn)
        session.parts.guardrails.append(undo)
    for name, description, hint in _COMMANDS:
        run = functools.partial(_run, session, name)
        busy = name == "diff"
        command = Command(name, description, run, hint, while_busy=busy, interruptible=False)
        session.add_command(command)


async def _run(session: CodingSession, name: str, arguments: str) -> Answer:
    from treadle.coder.undo.commands import COMMANDS

    return await COMMANDS[name](session, arguments)
