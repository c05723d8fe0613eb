"""Time as the file system tells it, which lags behind `time.time` by up to a tick."""

import os
import time

SECOND = 1_000_000_000
_LONGEST_TICK = 0.02


def change_barrier(fd: int) -> int:
    """A time that is above the ctime of every change so far, and not above that of any later one.

    It touches the file until its ctime moves. Linux 6.13 and macOS oblige at once; older kernels
    take a tick.
    """
    first = _touch(fd)
    deadline = time.monotonic() + _LONGEST_TICK
    while (now := _touch(fd)) == first:
        if time.monotonic() > deadline:  # this file system has no use as a clock
            return time.time_ns()
        time.sleep(0.0005)
    return now


def latest(ctime: int) -> int:
    """The latest moment that a ctime may stand for: some file systems round to two seconds."""
    return ctime if ctime % SECOND else ctime + 2 * SECOND


def _touch(fd: int) -> int:
    os.utime(fd)
    return os.fstat(fd).st_ctime_ns
