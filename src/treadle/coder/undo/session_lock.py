"""Where a project's undo data is, and who may use a session's part of it."""

import fcntl
import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.coder.places import data_dir, project_key
from treadle.errors import TreadleError

FORMAT_VERSION = 1


def undo_folder(root: Path) -> Path:
    return data_dir() / "undo" / project_key(root)


def file_name(session_id: str) -> str:
    return re.sub(r"[^\w-]", "_", session_id)


def require_known(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise TreadleError(
            f"{path} has format {version}, but this Treadle reads up to {FORMAT_VERSION}: "
            "upgrade Treadle"
        )


def lock(path: Path, how: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> int | None:
    """Open a file for appending and lock it until it is closed. None if another holds it."""
    while True:
        _make_private(path.parent)
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            fcntl.flock(fd, how)
        except OSError as error:
            os.close(fd)
            if isinstance(error, BlockingIOError):
                return None
            raise
        if os.fstat(fd).st_nlink:
            return fd
        os.close(fd)  # its last holder removed it


def _make_private(folder: Path) -> None:
    if not folder.is_dir():
        _make_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


class Versioned(Struct):
    version: int


class _Kept(Struct):
    version: int = FORMAT_VERSION
    notes: list[str] = []
    inherited: dict[str, int] = {}


class SessionLock:
    """A session's lock. It is held while the session may change files, and by an undo."""

    def __init__(self, fd: int, kept: _Kept) -> None:
        self._fd = fd
        self._kept = kept

    @classmethod
    def take(cls, root: Path, session_id: str) -> "SessionLock | None":
        path = undo_folder(root) / "sessions" / f"{file_name(session_id)}.json"
        if (fd := lock(path)) is None:
            return None
        try:
            os.utime(fd)  # it expires by its age
            data = os.pread(fd, os.fstat(fd).st_size, 0)
            require_known(msgspec.json.decode(data, type=Versioned).version, path)
            return cls(fd, msgspec.json.decode(data, type=_Kept))
        except msgspec.DecodeError:  # as when it is new
            return cls(fd, _Kept())
        except BaseException:
            os.close(fd)
            raise

    @property
    def inherited(self) -> dict[str, int]:
        """The sessions that this one was forked from, each up to which turn, by its start."""
        return self._kept.inherited

    def inherit(self, sessions: dict[str, int]) -> None:
        if sessions and not self._kept.inherited:
            self._kept.inherited = sessions
            self._save()

    def leave_note(self, note: str) -> None:
        """Keep news for the model until the session's next turn."""
        self._kept.notes.append(note)
        self._save()

    def take_notes(self) -> list[str]:
        notes = self._kept.notes
        self._kept.notes = []
        if notes:
            self._save()
        return notes

    def release(self) -> None:
        os.close(self._fd)

    def _save(self) -> None:
        os.ftruncate(self._fd, 0)
        os.write(self._fd, msgspec.json.encode(self._kept))
