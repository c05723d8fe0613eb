"""Telling other sessions, and lists, what this session is and what it is doing."""

import asyncio
import contextlib
import os
from pathlib import Path

from treadle.coder.command import Answer
from treadle.coder.session import CodingSession
from treadle.coder.store import (
    LiveSession,
    Store,
    checked_name,
    live_sessions,
    marked_live,
    read_card,
    session_folder,
    update_card,
)
from treadle.coder.store.cards import State
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Event
from treadle.runner import events

_ENDINGS: dict[str, State] = {
    "completed": "done",
    "error": "failed",
    "cancelled": "interrupted",
    "paused": "needs you",
}


class Presence:
    """Keeps the session's card up to date, and marks the session as live while it is open."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._folder = session.get(Store).folder
        self.state: State = ""  #: of the latest turn since it was opened
        # A session that is left without a word leaves no file behind.
        self._unstored_name = checked_name(session.options.name or "")

    @property
    def name(self) -> str:
        """Empty if it has none. It is read each time, since another process may rename it."""
        return self._unstored_name or read_card(self._folder).name

    def start(self) -> None:
        """Begin to follow the session, and warn if another process works in the same files."""
        session = self._session
        if session.conversation.messages:
            self._store()
        session.subscribe(self._on_event)
        root = session.project.root
        me = LiveSession(session.id, os.getpid(), str(session.workspace.root))
        with contextlib.suppress(OSError):  # as on a file system without locks
            session.exit_stack.enter_context(marked_live(root, me))
        for other in live_sessions(root).values():
            if other.root == me.root and other.process != me.process:
                name = read_card(session_folder(root, other.id)).name or other.id[:8]
                session.warn(
                    f"Another session ({name}, process {other.process}) is open in these files. "
                    "`treadle --worktree` gives a session files of its own."
                )

    def rename(self, name: str) -> None:
        """Give the session a name, which `--resume` then takes. An empty one removes it."""
        update_card(self._folder, name=checked_name(name))
        self._unstored_name = ""

    async def rename_command(self, arguments: str) -> Answer:
        """/rename."""
        if not arguments:
            now = (
                f"This session is named {self.name!r}" if self.name else "This session has no name"
            )
            raise ConfigError(f"{now}: /rename NAME gives it one")
        self.rename(arguments)
        return Answer(text=f"This session is now named {self.name!r}.")

    def _on_event(self, event: Event) -> None:
        state = self.state
        if isinstance(event, events.ReviewRequested):
            state = "needs you"
        elif isinstance(event, events.ToolStart) and state == "needs you":
            state = "working" if self._session.busy else "done"
        elif isinstance(event, events.RunStart) and not event.agent:
            state = "working"
        elif isinstance(event, events.Done) and not event.agent:
            state = _ENDINGS.get(event.reason, "stopped")
        if state != self.state:
            self.state = state
            if isinstance(event, events.RunStart):  # the first request need not wait for the disk
                asyncio.get_running_loop().call_soon(self._store_start)
            else:
                self._store(state=state)

    def _store_start(self) -> None:
        if self.state == "working":
            self._store(state=self.state)

    def _store(self, **changes: object) -> None:
        session = self._session
        if self._unstored_name:
            changes["name"] = self._unstored_name
            self._unstored_name = ""
        branch = current_branch(session.workspace.root)
        with contextlib.suppress(OSError, TreadleError):  # the transcript reports a full disk
            update_card(self._folder, branch=branch, worktree=session.options.worktree, **changes)


def current_branch(root: Path) -> str:
    """The branch that is checked out at `root`, or else the start of its commit."""
    folder = root / ".git"
    try:
        if folder.is_file():
            folder = root / folder.read_text("utf-8", "replace").removeprefix("gitdir:").strip()
        head = (folder / "HEAD").read_text("utf-8", "replace").strip()
    except (OSError, ValueError):
        return ""
    name = head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else head[:7]
    return _ask_git_for_branch(root) if name == ".invalid" else name


def _ask_git_for_branch(root: Path) -> str:
    """Slower than reading HEAD, which a reftable repository does not keep in a file."""
    from treadle.programs import git_output

    branch = git_output(root, "rev-parse", "--abbrev-ref", "HEAD", timeout=5) or b""
    return branch.decode(errors="replace").strip()
