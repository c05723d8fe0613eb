"""A run's events as an async iterator."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from treadle.llm.conversation import Conversation
from treadle.llm.events import Event
from treadle.runner.seams import Sink

MAX_UNREAD = 256
#: A run acts after these, so it waits for its reader, who may yet cancel it or leave.
_ANNOUNCEMENTS = ("request_start", "tool_start", "node_start")
#: Runs that go on without a reader. The event loop alone would not keep them alive.
_unread: set["asyncio.Task[object]"] = set()


class _Channel(Sink):
    def __init__(self) -> None:
        self.unread: deque[Event] = deque()
        self.changed = asyncio.Event()
        self.drained = asyncio.Event()
        self.closed = False

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if self.closed:
            return
        self.unread.append(event)
        self.changed.set()
        if event.fleeting and len(self.unread) < MAX_UNREAD:
            return
        self.closed = event.type == "done"  # a child may outlive the run
        if len(self.unread) >= MAX_UNREAD or event.type in _ANNOUNCEMENTS:
            self.drained.clear()
            await self.drained.wait()
        else:
            await asyncio.sleep(0)  # a reader that steers at once does so before the next step


async def stream_events(
    start: Callable[[Sink], Coroutine[Any, Any, object]], *, outlives: bool = False
) -> AsyncGenerator[Any, None]:
    """Yield what `start(sink)` emits. The work waits for a slow reader.

    If the reader leaves, the work is cancelled, unless it `outlives` its reader.
    """
    channel = _Channel()
    task = asyncio.create_task(start(channel))
    task.add_done_callback(lambda _: channel.changed.set())
    try:
        while True:
            while channel.unread:
                yield channel.unread.popleft()
            if task.done():
                task.result()
                return
            channel.drained.set()
            channel.changed.clear()
            await channel.changed.wait()
    finally:
        channel.closed = True
        try:
            if outlives and not task.done():
                _unread.add(task)
                task.add_done_callback(_forget)
            elif task.cancel():
                await asyncio.wait([task])
        finally:
            # Only now, or a step in a task of its own could begin before the cancel reached it.
            channel.drained.set()


def _forget(task: "asyncio.Task[object]") -> None:
    _unread.discard(task)
    if not task.cancelled() and (error := task.exception()):
        logging.getLogger(__name__).error("A run failed after its reader left", exc_info=error)
