"""Scratch homes for trials: a fixed set, shared by all of this user's processes on a machine.

A sandbox hides only what exists when it starts. With a fixed set, each trial can be denied the
homes of all others, even of those that start later. The fixed paths also keep the system prompt
the same from trial to trial, and so in the model's cache.
"""

import asyncio
import fcntl
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import Struct

from treadle.errors import TreadleError

SLOTS = 64
_RETRY_SECONDS = 0.5


class Slot(Struct, frozen=True):
    """One scratch home, held by one trial."""

    home: Path
    lock: int  # a descriptor; the slot is taken for as long as any process holds it

    @property
    def project(self) -> Path:
        """Where the trial's repository is."""
        return self.home / "project"

    @property
    def others(self) -> list[Path]:
        """The homes of all other trials, which this one must not read."""
        return [home for home in _homes(self.home.parent) if home != self.home]


@asynccontextmanager
async def take_slot() -> AsyncIterator[Slot]:
    """An empty home, as soon as one is free. It is emptied again afterwards."""
    while (slot := _try_slots()) is None:
        await asyncio.sleep(_RETRY_SECONDS)
    try:
        await _empty(slot.home)  # of a run that was killed
        yield slot
    finally:
        try:
            await _empty(slot.home)
        finally:
            os.close(slot.lock)


def _homes(pool: Path) -> list[Path]:
    return [pool / str(number) for number in range(SLOTS)]


def _try_slots() -> Slot | None:
    pool = Path(tempfile.gettempdir()).resolve() / f"treadle-bench-{os.getuid()}"
    pool.mkdir(mode=0o700, exist_ok=True)
    status = pool.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise TreadleError(f"{pool} is not a private folder of yours: remove it, or set TMPDIR")
    for home in _homes(pool):
        home.mkdir(exist_ok=True)
    for home in _homes(pool):
        lock = os.open(home, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            return Slot(home, lock)
    return None


async def _empty(home: Path) -> None:
    """Even if cancelled, it ends before the slot can pass to another trial."""
    removal = asyncio.ensure_future(asyncio.to_thread(_remove_contents, home))
    try:
        await asyncio.shield(removal)
    except asyncio.CancelledError:
        await removal
        raise


def _remove_contents(home: Path) -> None:
    for path in home.iterdir():
        if path.is_symlink() or not path.is_dir():
            path.unlink()
            continue
        try:
            shutil.rmtree(path)
        except PermissionError:  # a command left folders that are closed even to their owner
            subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True, check=False)
            shutil.rmtree(path)
