"""When a file was made. With its inode number, that tells it from any other, wherever it moves."""

import functools
import os
import struct
import sys
from collections.abc import Callable

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_STATX_BTIME = 0x800
_STATX_SIZE = 256
_BTIME_OFFSET = 80


def birth_time(path: bytes) -> int:
    """In nanoseconds since 1970. 0 if the file is missing, or its file system does not say."""
    if sys.platform != "linux":
        try:
            return int(getattr(os.lstat(path), "st_birthtime", 0) * 1e9)
        except OSError:
            return 0
    import ctypes

    statx = _statx()
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    if not statx or statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer):
        return 0
    (fields,) = struct.unpack_from("I", answer)
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return int(seconds * 1_000_000_000 + nanoseconds) if fields & _STATX_BTIME else 0


@functools.cache
def _statx() -> Callable[..., int] | None:
    """Python does not wrap this call, and old C libraries lack it."""
    import ctypes

    return getattr(ctypes.CDLL(None), "statx", None)
