"""Reaching into a run from outside: cancelling it, and steering it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

from treadle.llm.messages import Block, Source, Text
from treadle.runner.seams import Inbox
from treadle.tools.context import RunContext


class _Signal:
    """Calls back into event loops, from any thread."""

    def __init__(self) -> None:
        self._listeners: list[tuple[asyncio.AbstractEventLoop, Callable[[], object]]] = []

    def fire(self) -> None:
        for loop, callback in list(self._listeners):
            loop.call_soon_threadsafe(callback)

    @contextlib.contextmanager
    def listening(self, callback: Callable[[], object]) -> Iterator[None]:
        listener = (asyncio.get_running_loop(), callback)
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)

    async def wait(self, until: Callable[[], object]) -> None:
        fired = asyncio.Event()
        with self.listening(fired.set):
            while not until():
                await fired.wait()
                fired.clear()


class CancelHandle:
    """Ends the runs that were given it, at once, as `cancelled`. Safe from any thread."""

    def __init__(self) -> None:
        self.cancelled = False
        self._signal = _Signal()

    def cancel(self) -> None:
        """End the runs now. Those that begin later with this handle end at once."""
        self.cancelled = True
        self._signal.fire()

    async def wait(self) -> None:
        """Return once `cancel` has been called."""
        await self._signal.wait(lambda: self.cancelled)

    @contextlib.asynccontextmanager
    async def scope(self, seconds: float | None = None) -> AsyncIterator[asyncio.Timeout]:
        """Interrupt the block on `cancel()` or after `seconds`, and carry on after it.

        Yields an `asyncio.Timeout`, whose `expired()` says whether the block was interrupted.
        """
        deadline = asyncio.timeout(0 if self.cancelled else seconds)

        def expire() -> None:
            with contextlib.suppress(RuntimeError):  # the block is over, or already expiring
                deadline.reschedule(0)

        try:
            async with deadline:
                with self._signal.listening(expire):
                    yield deadline
        except TimeoutError:
            if not deadline.expired():
                raise


class Steering(Inbox):
    """Messages for a running agent, which it gets at the next round. Safe from any thread.

    A run does not finish while one is waiting. Give each run its own.
    """

    wakes = True

    def __init__(self) -> None:
        self._waiting: list[Block] = []
        self._signal = _Signal()

    def send(self, *content: str | Block, source: Source = "user") -> None:
        """Add text or blocks to the next message that the model gets."""
        self._waiting.extend([Text(c, source) if isinstance(c, str) else c for c in content])
        self._signal.fire()

    def drain(self) -> list[Block]:
        """Take back what no run has read."""
        taken = self._waiting[:]
        del self._waiting[: len(taken)]
        return taken

    async def take(self, ctx: RunContext) -> list[Block]:
        return self.drain()

    def expecting(self, ctx: RunContext) -> bool:
        return bool(self._waiting)

    async def wait(self, ctx: RunContext) -> None:
        await self._signal.wait(lambda: self._waiting)
