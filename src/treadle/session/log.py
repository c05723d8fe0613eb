"""An append-only file of lines, with one writer at a time."""

import contextlib
import errno
import fcntl
import os
import weakref
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from treadle.errors import TreadleError

_NO_LOCKS_HERE = (errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS)  # some network file systems
_open_files: "weakref.WeakSet[FileIO]" = weakref.WeakSet()


class SessionLockedError(TreadleError):
    """Another writer has the session open."""

    def __init__(self, path: Path, advice: str = "close it there, or work on a copy") -> None:
        super().__init__(f"session {path.stem} is open somewhere else: {advice}")
        self.path = path


class Log:
    """The file is made, for its owner only, by the first append."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file: FileIO | None = None
        self._mid_line = False
        self._unsynced = False
        self._unlisted = False  # its folder has not been synced since it was made
        self._closed = False

    def open_existing(self) -> bytes:
        """Lock the file, and return what it holds. A missing one holds nothing."""
        with explained("open", self.path), contextlib.suppress(FileNotFoundError):
            data = self._open(0).readall()
            self._mid_line = data[-1:] not in (b"", b"\n")
            return data
        return b""

    def try_lock(self) -> bool:
        """Lock an existing file without reading it. False if another writer has it."""
        try:
            with explained("open", self.path):
                self._open(0)
        except SessionLockedError:
            return False
        return True

    def append(self, lines: bytes) -> None:
        """Hand the lines to the operating system: all of them, or none."""
        if self._closed:
            raise TreadleError(f"the session file {self.path} is closed")
        data = b"\n" + lines if self._mid_line else lines
        try:
            self._write((self._file or self._create()).fileno(), data)
        except OSError as error:
            raise _failure("save", self.path, error) from error
        self._mid_line = False
        self._unsynced = True

    @property
    def unsynced(self) -> bool:
        """Whether something was written that may not have reached the disk."""
        return self._unsynced

    def sync(self) -> None:
        """Wait until what was appended would survive a power cut."""
        if self._file and self._unsynced:
            self._unsynced = False
            with explained("save", self.path):
                os.fsync(self._file.fileno())
        if self._unlisted:
            self._unlisted = False
            with contextlib.suppress(OSError):  # not every file system can
                folder = os.open(self.path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)

    def close(self) -> None:
        """Close the file, which releases its lock."""
        file = self._file
        self._file = None
        self._closed = True
        if file and not file.closed:
            # A child that is between fork and exec shares the lock, so closing is not enough.
            with file, contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)

    def _create(self) -> FileIO:
        for folder in reversed(self.path.parents):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
        try:
            file = self._open(os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            raise SessionLockedError(self.path) from None
        self._unlisted = True
        return file

    def _open(self, creation: int) -> FileIO:
        file = FileIO(os.open(self.path, os.O_RDWR | os.O_APPEND | creation, 0o600), "r+")
        try:
            # Unlike a POSIX lock, this one also keeps out a second writer in the same process.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _NO_LOCKS_HERE:
                file.close()
                raise SessionLockedError(self.path) from None
        _open_files.add(file)
        self._file = file
        return file

    def _write(self, descriptor: int, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, data[written:])
        except BaseException:
            self._take_back(descriptor, written)
            raise

    def _take_back(self, descriptor: int, written: int) -> None:
        try:
            if written:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - written)
        except OSError:
            self._mid_line = True


@contextlib.contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    """Turn an `OSError` into a `TreadleError` that says what could not be done to which file."""
    try:
        yield
    except OSError as error:
        raise _failure(verb, path, error) from error


def _failure(verb: str, path: Path, error: OSError) -> TreadleError:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = ". Free some space, then continue the session" if full else ""
    return TreadleError(f"cannot {verb} the session file {path}: {error.strerror}{advice}")


def _close_inherited() -> None:
    for file in list(_open_files):
        file.close()


# A child that execs loses the descriptors anyway. One that only forks must not keep the locks.
os.register_at_fork(after_in_child=_close_inherited)
