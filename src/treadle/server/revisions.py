"""Numbering changes, so that a client can ask for just those that it lacks."""

import asyncio
import contextlib
import time


class Revisions:
    """A server's one counter. It starts from the clock, so it also rises across restarts."""

    def __init__(self) -> None:
        self.latest = time.time_ns() // 1000
        self._changed = asyncio.Event()

    def next(self) -> int:
        """A number for a change that has just been made. Those who wait are woken."""
        self.latest += 1
        self._changed.set()
        self._changed.clear()
        return self.latest

    async def wait(self, seen: int, seconds: float) -> None:
        """Return once there is a change after `seen`, or when the time is up."""
        if self.latest == seen:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
