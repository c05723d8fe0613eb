"""The record of a turn in progress, written ahead so that undo survives a crash."""

import contextlib
import fcntl
import os
import subprocess
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from treadle.coder.undo.records import Head, State
from treadle.coder.undo.scan import Snapshot
from treadle.coder.undo.session_lock import FORMAT_VERSION, Versioned, lock
from treadle.storage import require_format


class Header(Struct, tag="turn", kw_only=True):
    """A journal's first line."""

    version: int = FORMAT_VERSION
    session: str
    started: int
    prompt: str
    head: Head | None
    stashes: list[str] = []

    @property
    def id(self) -> str:
        return f"{self.started}-{self.session}"


class NoSnapshot(Struct, tag="blind"):
    """There are no snapshots from here on."""

    reason: str


class Began(Struct, tag="began"):
    """A call that may change files is about to run."""

    call: int
    at: int
    #: For a file tool, all that it may change. None for a command, which may change anything.
    files: list[tuple[bytes, State | None]] | None = None
    folders: list[int] = []  # the ctimes of those above the files, the nearest first
    command: str = ""  # its text, if that is known
    cwd: bytes = b""  # where it started, from the project's root
    branches: list[str] = []  # their commits, if it may delete one


class Ended(Struct, tag="ended"):
    """That call is over."""

    call: int
    at: int
    files: list[tuple[bytes, State | None]] | None = None
    late: bool = False  # the process died, so the files were read some time after


Entry = Header | Snapshot | NoSnapshot | Began | Ended
#: `is_alive` holds the lock for less than this.
_GLANCE_SECONDS = 0.01
_decode = msgspec.json.Decoder(Entry).decode


def read_entries(path: Path) -> list[Entry]:
    """The entries of a journal, without any line that a crash cut short."""
    entries = []
    lines = path.read_bytes().split(b"\n")
    with contextlib.suppress(msgspec.DecodeError):
        require_format(path, msgspec.json.decode(lines[0], type=Versioned).version, FORMAT_VERSION)
    for line in lines:
        with contextlib.suppress(msgspec.DecodeError):
            entries.append(_decode(line))
    return entries


def is_alive(path: Path) -> bool:
    """Whether the process that writes this journal is still running."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


class Journal:
    """Locked while it is open, so one that can be opened belongs to nobody who is alive."""

    def __init__(self, path: Path, fd: int) -> None:
        self.path = path
        self.fd = fd
        self.last_alive = os.fstat(fd).st_mtime_ns
        self.entries = read_entries(path)
        self._torn = bool(self.entries)
        self._watcher: subprocess.Popen[bytes] | None = None

    @classmethod
    def open(cls, path: Path) -> "Journal | None":
        """Open or make a journal. None if a live process has it."""
        if (fd := lock(path)) is None:
            time.sleep(_GLANCE_SECONDS)
            if (fd := lock(path)) is None:
                return None
        try:
            return cls(path, fd)
        except BaseException:
            os.close(fd)
            raise

    def append(self, entry: Entry) -> None:
        line = b"\n" * self._torn + msgspec.json.encode(entry) + b"\n"
        self._torn = True
        while line:
            line = line[os.write(self.fd, line) :]
        self._torn = False
        self.entries.append(entry)

    def mark_time_of_death(self) -> None:
        """Have the file touched if this process is killed: an unfinished call ended then.

        Without that, all that the call did could as well be the user's later work.
        """
        if self._watcher is None:
            with contextlib.suppress(OSError), self.path.open("ab") as unlocked:
                self._watcher = subprocess.Popen(
                    ["/bin/sh", "-c", "read _; echo"],
                    stdin=subprocess.PIPE,
                    stdout=unlocked,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    env={},
                    start_new_session=True,
                )

    def close(self) -> None:
        if self._watcher:
            self._watcher.kill()
            self._watcher.communicate()
        os.close(self.fd)
