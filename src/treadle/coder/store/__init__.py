"""The project's sessions on disk: storing this one, and going back to others."""

import functools

from treadle.coder.command import Answer, Command
from treadle.coder.session import CodingSession
from treadle.coder.store.cards import (
    Card,
    LiveSession,
    checked_name,
    live_sessions,
    marked_live,
    read_card,
    update_card,
)
from treadle.coder.store.catalog import (
    SessionInfo,
    find_session,
    list_all_sessions,
    list_sessions,
    session_folder,
)
from treadle.coder.store.service import Store, copy_session, describe_damage, open_store
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.store.commands import session_choices
    from treadle.coder.store.export import export_session
    from treadle.coder.store.pruning import delete_session, old_sessions
    from treadle.coder.store.rewind import FILES_ARE_AHEAD
    from treadle.coder.store.search import search_sessions
else:
    __getattr__ = lazy_exports(
        __name__,
        commands=["session_choices"],
        export=["export_session"],
        pruning=["delete_session", "old_sessions"],
        rewind=["FILES_ARE_AHEAD"],
        search=["search_sessions"],
    )

__all__ = [
    "FILES_ARE_AHEAD",
    "Card",
    "LiveSession",
    "SessionInfo",
    "Store",
    "checked_name",
    "copy_session",
    "delete_session",
    "describe_damage",
    "export_session",
    "find_session",
    "install",
    "list_all_sessions",
    "list_sessions",
    "live_sessions",
    "marked_live",
    "old_sessions",
    "read_card",
    "search_sessions",
    "session_choices",
    "session_folder",
    "update_card",
]

_COMMANDS = (
    ("new", "Start a new session", ""),
    ("fork", "Go on in a copy of this session", ""),
    ("resume", "Switch to another session", "[ID | NAME | WORDS]"),
    ("rewind", "Go back to an earlier prompt", "[N [conversation|files|both]]"),
    ("export", "Write this session as Markdown", "[FILE]"),
)

NEEDS = ("undo",)
BEFORE = ("undo",)  # needed only once a turn runs


async def install(session: CodingSession) -> None:
    """Store the session as it goes, and add the commands that act on what is stored."""
    store = session.provide(await open_store(session))
    session.exit_stack.callback(store.close)
    session.parts.sinks.append(store.file)
    for name, description, hint in _COMMANDS:
        run = functools.partial(_run, session, name)
        session.add_command(Command(name, description, run, hint, interruptible=name != "rewind"))


async def _run(session: CodingSession, name: str, arguments: str) -> Answer:
    from treadle.coder.store import commands

    return await commands.BY_NAME[name](session, arguments)
