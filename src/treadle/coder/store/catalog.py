"""Where a project's sessions are, and which there are."""

import contextlib
import functools
import os
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from treadle.coder.places import data_dir
from treadle.coder.store.cards import Card, checked_name, is_live, read_card, update_card
from treadle.coder.store.relocation import (
    follow_rename,
    is_vacated,
    move_sessions,
    root_of,
    sessions_folder,
)
from treadle.errors import ConfigError, TreadleError
from treadle.session import SessionLockedError, explained
from treadle.session.records import Header
from treadle.session.words import one_line

SUFFIX = ".jsonl"
_LONGEST_HEADER = 4096
_SHORTEST_FOREIGN_ID = 4


class SessionInfo:
    """A stored session. Its file is opened only if its title is wanted."""

    def __init__(self, folder: Path, session_id: str, modified: float) -> None:
        self.id = session_id
        self.updated = datetime.fromtimestamp(modified, UTC)
        self._folder = folder

    @property
    def path(self) -> Path:
        """Its transcript."""
        return self._folder / f"{self.id}{SUFFIX}"

    @property
    def project(self) -> str:
        """The name of its project's folder, as far as a file name can hold it."""
        return self._folder.name.rpartition("-")[0]

    @property
    def when(self) -> str:
        """The local time at which it was last used."""
        return local_time(self.updated.timestamp())

    @functools.cached_property
    def live(self) -> bool:
        """Whether some process has it open."""
        return is_live(self._folder.name, self.id)

    @functools.cached_property
    def card(self) -> Card:
        """Its name, branch, worktree and state."""
        return read_card(self._folder / self.id, live=self.live)

    @property
    def summary(self) -> str:
        """Its state and branch, in a few words for a list."""
        state = self.card.state
        idle = self.live and state not in ("working", "needs you")
        return " · ".join(filter(None, ["open" if idle else state, one_line(self.card.branch)]))

    def rename(self, name: str) -> None:
        """Give it a name, which `--resume` then takes. An empty one removes it."""
        self.card = update_card(self._folder / self.id, name=checked_name(name))

    @functools.cached_property
    def title(self) -> str:
        """The start of its first prompt."""
        with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
            with self.path.open("rb") as file:
                header = msgspec.json.decode(file.readline(_LONGEST_HEADER), type=Header)
            return one_line(header.title)
        from treadle.session import Transcript

        try:
            return Transcript(self.path).title
        except TreadleError:
            return "(unreadable)"


def local_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"


def new_session_id() -> str:
    return os.urandom(8).hex()


def session_folder(root: Path, session_id: str) -> Path:
    """For a session's data other than its transcript. Whoever first needs it makes it."""
    return sessions_folder(root) / session_id


def session_path(root: Path, session_id: str) -> Path:
    return sessions_folder(root) / f"{session_id}{SUFFIX}"


def list_sessions(root: Path, prefix: str = "") -> list[SessionInfo]:
    """The project's sessions whose ids start with `prefix`, the latest to change first."""
    follow_rename(root)
    return _sessions_in(sessions_folder(root), prefix)


def list_all_sessions(prefix: str = "") -> list[SessionInfo]:
    """The same for every project, also those whose folders are gone."""
    folders = (data_dir() / "sessions").glob("*/")
    found = (info for folder in folders for info in _sessions_in(folder, prefix))
    return sorted(found, key=lambda info: info.updated, reverse=True)


def _sessions_in(folder: Path, prefix: str) -> list[SessionInfo]:
    found = []
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as files:
        for file in files:
            if file.name.endswith(SUFFIX) and file.name.startswith(prefix):
                with contextlib.suppress(FileNotFoundError):
                    # An empty file is from a process that died before its first write.
                    if (status := file.stat()).st_size and file.is_file():
                        found.append((status.st_mtime, file.name.removesuffix(SUFFIX)))
    return [SessionInfo(folder, name, modified) for modified, name in sorted(found, reverse=True)]


def find_session(root: Path, prefix: str | None = None, *, anywhere: bool = False) -> SessionInfo:
    """The session with this id, name or start of an id; with none, the latest.

    Of several with one name, it is the latest. A session whose project's folder is gone is
    moved to this project, unless `anywhere` is set, which gives any project's where it is.
    Raises `ConfigError`.
    """
    found = list_sessions(root, prefix or "")
    is_id = any(session.id == prefix for session in found)
    if prefix and not is_id and (named := session_named(root, prefix)):
        return named
    if not found and not prefix:
        raise ConfigError(f"there is no earlier session in {root}")
    if not found and prefix and len(prefix) >= _SHORTEST_FOREIGN_ID:
        found = list_all_sessions(prefix)
        if len(found) == 1 and not anywhere:
            return _adopt(found[0], root)
    if not found:
        raise ConfigError(
            f"there is no session {prefix!r} in {root}: `treadle sessions` lists them"
        )
    found = [session for session in found if session.id == prefix] or found
    if prefix and len(found) > 1:
        some = ", ".join(session.id for session in found[:5]) + (", ..." if found[5:] else "")
        raise ConfigError(f"{prefix!r} starts {len(found)} session ids ({some}): give more of it")
    return found[0]


def session_named(root: Path, name: str) -> SessionInfo | None:
    """The latest session with this name, in any case."""
    wanted = " ".join(name.casefold().split())
    named = (info for info in list_sessions(root) if info.card.name.casefold() == wanted)
    return next(named, None) if wanted else None


def _adopt(info: SessionInfo, root: Path) -> SessionInfo:
    """Take over a session of a project that has moved in a way that `follow_rename` cannot see."""
    old = root_of(info.path)
    if old is None or not is_vacated(old):
        raise ConfigError(
            f"session {info.id} belongs to {old or 'another project'}: resume it there, or go on "
            f"in a copy here with `treadle --resume {info.id} --fork`"
        )
    with explained("move", info.path):
        if not move_sessions(old, root, [info.path], whole=False):
            raise SessionLockedError(info.path)
    return SessionInfo(sessions_folder(root), info.id, info.updated.timestamp())
