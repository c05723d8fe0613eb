"""Who listens to a session, and the warnings that wait until somebody does."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from treadle.llm import Event, Notice

Listener = Callable[[Event], object]

LISTENER_SECONDS = 5.0  # how long closing waits for async listeners

_log = logging.getLogger("treadle.coder")


class Audience:
    """A listener that fails is logged, and the others still hear the event."""

    def __init__(self) -> None:
        #: Replaced, never changed in place, so that a listener may leave during an event.
        self.listeners: list[Listener] = []
        self.held: list[Notice] = []  #: warnings that nobody has been shown
        self._unwatched: list[Listener] = []  # those of extensions, which show nothing
        self._opening = False
        self._at_work: set[asyncio.Task[None]] = set()

    @property
    def is_watching(self) -> bool:
        """Whether a front end listens, so that a person could see a warning."""
        return not self._opening and any(each not in self._unwatched for each in self.listeners)

    @contextmanager
    def opening(self) -> Iterator[None]:
        """Those that have subscribed by the end of this are not front ends."""
        self._opening = True
        try:
            yield
        finally:
            self._opening = False
            self._unwatched = self.listeners

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Returns a function that unsubscribes it."""

        def unsubscribe() -> None:
            self.listeners = [each for each in self.listeners if each != listener]

        self.listeners = [*self.listeners, listener]
        return unsubscribe

    def publish(self, event: Event) -> None:
        """Call each listener. An async one runs as a task."""
        for listener in self.listeners:
            try:
                if (work := listener(event)) is not None and asyncio.iscoroutine(work):
                    task = asyncio.create_task(_listen(work, event))
                    self._at_work.add(task)
                    task.add_done_callback(self._at_work.discard)
            except Exception:
                _log_fault(event)

    async def finish(self) -> None:
        """Give the async listeners some time to end."""
        if self._at_work:
            await asyncio.wait(self._at_work, timeout=LISTENER_SECONDS)


async def _listen(work: Coroutine[Any, Any, object], event: Event) -> None:
    try:
        await work
    except Exception:
        _log_fault(event)


def _log_fault(event: Event) -> None:
    _log.exception("A listener failed on a %s event", event.type)
