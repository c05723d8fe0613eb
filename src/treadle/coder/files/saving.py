"""Putting bytes on disk: all of them or none, and with the file's identity kept.

A finished copy with the same owner, mode and attributes is renamed over the file. Where no copy
can stand in for it (it has other hard links, say), it is overwritten by `overwrite.py`.
"""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from treadle.tools import ToolError

_NO_STAND_IN = (errno.EACCES, errno.EPERM, errno.EBUSY, errno.ENOTSUP, errno.EINVAL, errno.EROFS)
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS)


def create(path: Path, data: bytes, mode: int | None = None) -> None:
    """Make a file and its folders. Fails if the file has appeared meanwhile."""
    absent = [folder for folder in path.parents if not os.path.lexists(folder)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _finished_copy(path, data, None) as copy:
            if mode is not None:
                copy.chmod(mode)
            try:
                os.link(copy, path)
            except OSError as error:
                if error.errno not in _NO_HARD_LINKS or os.path.lexists(path):
                    raise
                os.rename(copy, path)
    except OSError:
        for folder in absent:
            with contextlib.suppress(OSError):
                folder.rmdir()
        raise


def replace_content(path: Path, data: bytes, info: os.stat_result) -> None:
    """`info` is the file's status when it was read. Fails if it has changed since."""
    # Only on Linux can Python copy attributes and access lists.
    if info.st_nlink == 1 and sys.platform == "linux":
        try:
            with _finished_copy(path, data, info) as copy:
                _require_unchanged(path, info)
                os.rename(copy, path)
            return
        except OSError as error:
            if error.errno not in _NO_STAND_IN:
                raise
    _require_unchanged(path, info)
    _overwrite(path, data)


def _require_unchanged(path: Path, info: os.stat_result) -> None:
    now = os.lstat(path)
    if (now.st_ino, now.st_size, now.st_mtime_ns) != (info.st_ino, info.st_size, info.st_mtime_ns):
        raise ToolError("Another program has just changed the file. Read it again first.")


@contextlib.contextmanager
def _finished_copy(path: Path, data: bytes, like: os.stat_result | None) -> Iterator[Path]:
    """A file beside `path` that holds `data`, safely on disk. It is gone afterwards."""
    copy = path.with_name(f".treadle-{os.urandom(6).hex()}.tmp")
    mode = 0o600 if like else 0o666
    try:
        nameless = _open_nameless(path.parent, mode)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with nameless or open(os.open(copy, flags, mode), "wb") as file:
            file.write(data)
            file.flush()
            if like:
                _copy_identity(path, like, file.fileno())
            os.fsync(file.fileno())
            if nameless:
                # Only with a folder's descriptor does `os.link` follow the link. It is not used.
                os.link(f"/proc/self/fd/{file.fileno()}", copy, src_dir_fd=file.fileno())
        yield copy
    finally:
        with contextlib.suppress(OSError):
            copy.unlink()


def _open_nameless(folder: Path, mode: int) -> BinaryIO | None:
    """A file with no name yet, so that a kill while it is written leaves nothing behind."""
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return open(os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode), "wb")
    return None


def _copy_identity(path: Path, info: os.stat_result, copy: int) -> None:
    made = os.fstat(copy)
    if (made.st_uid, made.st_gid) != (info.st_uid, info.st_gid):
        os.fchown(copy, info.st_uid, info.st_gid)
    wanted = _attributes(path)
    inherited = _attributes(copy)
    for name in inherited.keys() - wanted.keys():
        os.removexattr(copy, name)
    for name, value in wanted.items() - inherited.items():
        os.setxattr(copy, name, value)
    os.fchmod(copy, stat.S_IMODE(info.st_mode))


def _attributes(file: Path | int) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(file, name) for name in os.listxattr(file)}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _overwrite(path: Path, data: bytes) -> None:
    import subprocess

    script = Path(__file__).with_name("overwrite.py")
    done = subprocess.run(
        [sys.executable, "-I", "-S", script, path, str(len(data))],
        input=data,
        capture_output=True,
        start_new_session=True,
        check=False,
    )
    if done.stdout.strip().isdigit():
        raise OSError(int(done.stdout), os.strerror(int(done.stdout)))
    if done.returncode:
        raise ToolError("Writing was interrupted, and may be incomplete. Read the file again.")
