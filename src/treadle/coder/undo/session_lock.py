"""Where a project's undo data is, and who may use a session's part of it."""

import fcntl
import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.coder.places import data_dir, project_key
from treadle.coder.undo.report import ModelNote
from treadle.storage import require_format

FORMAT_VERSION = 2


def undo_folder(root: Path) -> Path:
    """The folder of all undo data for the tree at `root`."""
    return data_dir() / "undo" / project_key(root)


def file_name(session_id: str) -> str:
    """A session's id as it appears in the names of files."""
    return re.sub(r"[^\w-]", "_", session_id)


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
    notes: list[str] = []  # format 1 kept reports as plain text
    inherited: dict[str, int] = {}
    reports: list[ModelNote] = []


class SessionLock:
    """A session's lock. It is held while the session may change files, and by an undo."""

    def __init__(self, fd: int, kept: _Kept) -> None:
        self._fd = fd
        self._kept = kept

    @classmethod
    def take(cls, root: Path, session_id: str) -> "SessionLock | None":
        """None if another process holds it."""
        path = undo_folder(root) / "sessions" / f"{file_name(session_id)}.json"
        if (fd := lock(path)) is None:
            return None
        try:
            os.utime(fd)  # it expires by its age
            data = os.pread(fd, os.fstat(fd).st_size, 0)
            require_format(path, msgspec.json.decode(data, type=Versioned).version, FORMAT_VERSION)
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
        """Store `inherited`, for `treadle undo`, which does not read the transcript."""
        if sessions and not self._kept.inherited:
            self._kept.inherited = sessions
            self._save()

    def leave_note(self, note: ModelNote) -> None:
        """Keep a report for the model until the session's next turn."""
        self._kept.reports.append(note)
        self._save()

    def take_notes(self) -> list[ModelNote]:
        """The reports that were left, which are then gone."""
        notes = [ModelNote(text, []) for text in self._kept.notes] + self._kept.reports
        if notes:
            self._kept.notes = []
            self._kept.reports = []
            self._save()
        return notes

    def release(self) -> None:
        os.close(self._fd)

    def _save(self) -> None:
        self._kept.version = FORMAT_VERSION
        os.ftruncate(self._fd, 0)
        os.write(self._fd, msgspec.json.encode(self._kept))
