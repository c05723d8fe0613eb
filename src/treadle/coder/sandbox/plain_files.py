"""Reading and writing, unconfined, at paths that a command controls. No link is ever followed."""

import contextlib
import os
import stat
from collections.abc import Iterator

MAX_BYTES = 32 << 20
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextlib.contextmanager
def folder_of(path: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor for the folder that holds `path`."""
    folder = os.open("/", _FOLDER)
    try:
        for name in filter(None, path.rstrip("/").split("/")[:-1]):
            if create:
                with contextlib.suppress(OSError):
                    os.mkdir(name, dir_fd=folder)
            inner = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def read_plain(path: str) -> bytes | None:
    """A regular file's content. None for anything else, or one over `MAX_BYTES`."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), folder_of(path) as folder:
        handle = os.open(os.path.basename(path), flags, dir_fd=folder)
        try:
            status = os.fstat(handle)
            if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES:
                with open(handle, "rb", closefd=False) as file:
                    return file.read(status.st_size + 1)
        finally:
            os.close(handle)
    return None


def replace_plain(path: str, content: bytes, mode: int) -> None:
    """Put a new file at `path`, all at once."""
    name = os.path.basename(path)
    draft = f"{name}.{os.urandom(4).hex()}"
    with folder_of(path) as folder:
        handle = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            with open(handle, "wb") as file:
                file.write(content)
                os.fchmod(handle, mode)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise
