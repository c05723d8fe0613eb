"""The open session's files."""

import asyncio
import contextlib
import functools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treadle.coder.places import config_dir, project_key
from treadle.coder.session import CodingSession
from treadle.coder.store.catalog import (
    SUFFIX,
    find_session,
    list_sessions,
    new_session_id,
    session_folder,
    session_path,
)
from treadle.coder.store.relocation import (
    follow_rename,
    is_vacated,
    remember_place,
    working_directory_in,
)
from treadle.coder.turn import Proceed, Turn
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Conversation, Event
from treadle.llm.text import escape_surrogates
from treadle.runner import Result, Sink
from treadle.runner.events import Done
from treadle.session import SessionFile, SessionLockedError

if TYPE_CHECKING:
    from treadle.session import Transcript


class Store:
    """The files of the open session. Get it with `session.get(Store)`."""

    def __init__(self, root: Path, file: SessionFile) -> None:
        self.file = file
        self.path = file.path  #: the transcript; it exists from the first message on
        self.folder = session_folder(root, file.path.stem)  #: whoever first needs it makes it
        self._root = root
        self._children: dict[str, _ChildSink] = {}

    async def read(self, conversation: Conversation) -> "Transcript":
        """The transcript, brought up to date with the session's conversation."""
        from treadle.session import Transcript

        self.file.save(conversation)
        if not conversation.messages and not self.path.exists():
            raise ConfigError("this session has no messages yet")
        return await asyncio.to_thread(Transcript, self.path)

    async def set_aside(self, conversation: Conversation) -> str:
        """Keep the session as it is now under a new id, which `--continue` will not pick."""
        transcript = await self.read(conversation)
        copy = await asyncio.to_thread(copy_session, self._root, transcript, "before a rewind")
        earlier = self.path.stat().st_mtime - 0.01
        os.utime(copy, (earlier, earlier))
        return copy.stem

    def child_path(self, agent_id: str) -> Path:
        """A subagent's transcript."""
        return self.folder / "agents" / (re.sub(r"[^\w.-]", "-", agent_id) + SUFFIX)

    def child_sink(self, agent_id: str) -> Sink:
        """For the child's own run, whose events come with the child's conversation."""
        return self._children.setdefault(agent_id, _ChildSink(self.child_path(agent_id)))

    def close(self) -> None:
        """Let another process open the session."""
        for child in self._children.values():
            child.close()
        self.file.close()


class _ChildSink(Sink):
    """Holds its file, and the history, only while the child runs."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: SessionFile | None = None

    async def emit(self, event: Event, conversation: Conversation) -> None:
        self._file = self._file or SessionFile(self._path)
        await self._file.emit(event, conversation)
        if isinstance(event, Done):
            self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None


async def open_store(session: CodingSession) -> Store:
    """Give the session its file, and the conversation that its options ask for."""
    root = session.project.root
    options = session.options
    follow_rename(root)
    if options.resume or options.resume_latest:
        file = await asyncio.to_thread(_resume, session)
        session.conversation = file.conversation
        session.usage = file.usage
    else:
        file = SessionFile(_new_path(root, options.session_id))
        session.conversation.id = file.path.stem
    session.id = file.path.stem
    session.parts.wrappers.append(functools.partial(_around_turn, session))
    return Store(root, file)


async def _around_turn(session: CodingSession, turn: Turn, proceed: Proceed) -> Result[Any]:
    _tell_working_directory(session)
    remember_place(session.project.root, verify=False)
    result = await proceed(turn)
    remember_place(session.project.root, verify=True)
    if days := session.settings.sessions.keep_days:
        await asyncio.to_thread(_prune, session, days)
    return result


def _tell_working_directory(session: CodingSession) -> None:
    """The stored prompt must not change, so a session that goes on elsewhere gets a note."""
    conversation = session.conversation
    place = conversation.state.get("place", {})
    told = working_directory_in(conversation.system or "")
    if place.get("context") == conversation.context:
        told = place["cwd"]
    cwd = escape_surrogates(str(session.workspace.cwd))
    if told in (None, cwd):
        return
    conversation.state["place"] = {"cwd": cwd, "context": conversation.context}
    root = escape_surrogates(str(session.workspace.root))
    session.note(
        f"The working directory is now {cwd}, and no longer {told}. Relative paths and commands "
        f"start there. The project's root is {root}."
    )
    for folder in (Path(told), *Path(told).parents):
        left = config_dir() / f"projects/{project_key(folder)}.json"
        if is_vacated(folder) and left.exists():
            session.warn(f"Your settings for {folder} do not apply here. They are in {left}.")


def _prune(session: CodingSession, days: int) -> None:
    from treadle.coder.store.pruning import delete_session, old_sessions

    with contextlib.suppress(TreadleError):  # `treadle sessions --prune` says what is wrong
        for info in old_sessions(list_sessions(session.project.root), days):
            delete_session(info)


def open_for_writing(path: Path) -> SessionFile:
    try:
        return SessionFile(path)
    except SessionLockedError:
        advice = f"close it there, or go on in a copy with `treadle --resume {path.stem} --fork`"
        raise SessionLockedError(path, advice) from None


def copy_session(
    root: Path, transcript: "Transcript", label: str = "fork", session_id: str | None = None
) -> Path:
    """`label` tells the copy from the original in lists."""
    path = _new_path(root, session_id)
    transcript.fork(path, id=path.stem, title=f"({label}) {transcript.title}")
    return path


def _new_path(root: Path, session_id: str | None) -> Path:
    if session_id is not None and not re.fullmatch(r"[\w-]{1,100}", session_id):
        raise ConfigError(
            f"{session_id!r} cannot be a session's id: use letters, digits and dashes"
        )
    path = session_path(root, session_id or new_session_id())
    if path.exists():
        raise ConfigError(f"session {session_id} exists already: resume it, or give another id")
    return path


def _resume(session: CodingSession) -> SessionFile:
    from treadle.session import Transcript

    root = session.project.root
    source = find_session(root, session.options.resume, anywhere=session.options.fork).path
    if session.options.fork:
        original = Transcript(source)
        file = open_for_writing(copy_session(root, original, session_id=session.options.session_id))
        skipped = original.skipped
    else:
        file = open_for_writing(source)
        skipped = file.skipped
    if skipped:
        session.warn(describe_damage(source, skipped))
    return file


def describe_damage(path: Path, skipped: list[int]) -> str:
    """A warning about the lines of a transcript that could not be read."""
    numbers = ", ".join(map(str, skipped[:10])) + (", ..." if skipped[10:] else "")
    lines = "1 damaged line" if len(skipped) == 1 else f"{len(skipped):,} damaged lines"
    return f"Skipped {lines} ({numbers}) in {path}. The rest of the session is loaded."
