"""A session that the server holds: its turns belong to it, never to a request."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from treadle.coder.session import CodingSession, SessionBusyError
from treadle.llm import Block, Event
from treadle.runner import Result
from treadle.runner.events import Done, ReviewRequested, RunStart
from treadle.server.feed import Feed
from treadle.server.refusal import RefusedError
from treadle.server.reviews import PendingReviews

MAX_STEERING = 100

TurnTask = asyncio.Task[Result[Any]]


class LoadedSession:
    def __init__(self, session: CodingSession, reviews: PendingReviews) -> None:
        self.session = session
        self.reviews = reviews
        self.streams = 0  # that are open now
        # A resumed session counts on from the clock, so that no number of an earlier load, in this
        # process or another, can be taken for one of this load.
        self.feed = Feed(session.id, time.time_ns() // 1000 if session.options.resume else 0)
        self._lock = asyncio.Lock()
        self._turns: dict[asyncio.Task[Any], asyncio.Future[int]] = {}
        self._turn_ended = asyncio.Event()
        self._closing = False
        reviews.publish = self.feed.publish
        session.subscribe(self._on_event)
        for notice in session.take_notices():
            self.feed.publish(notice)

    @contextlib.asynccontextmanager
    async def exclusively(self) -> AsyncIterator[CodingSession]:
        """For what needs an idle session. Whoever comes second is refused, never queued."""
        if self._closing:
            raise RefusedError("not_found", f"session {self.session.id} was unloaded")
        self.session.require_idle()
        if self._lock.locked():
            raise SessionBusyError("another request is changing this session: wait for it")
        async with self._lock:
            yield self.session

    async def start(
        self, run: Callable[[], Coroutine[Any, Any, Result[Any]]]
    ) -> tuple[int, TurnTask]:
        """Start a turn, or raise why not. Returns the number before its `run_start`, and it."""
        async with self.exclusively():
            started: asyncio.Future[int] = asyncio.get_running_loop().create_future()
            turn = asyncio.create_task(run())
            self._turns[turn] = started
            turn.add_done_callback(self._turns.pop)
            either: list[asyncio.Future[Any]] = [started, turn]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not started.done():
                turn.result()
            return started.result(), turn

    def steer(self, blocks: list[Block]) -> None:
        waiting = self.session.steering.drain()
        self.session.steering.send(*waiting)
        if len(waiting) >= MAX_STEERING:
            raise RefusedError("too_many", f"{MAX_STEERING} messages already wait for the model")
        self.session.steer(*blocks)

    async def cancel(self) -> list[Block]:
        """Returns, once the turn has ended, the steering that the model never got."""
        unsent = self.session.cancel()
        if self.session.busy:
            await self._turn_ended.wait()
        return unsent

    async def aclose(self) -> None:
        self._closing = True
        self.session.cancel()
        try:
            async with self._lock:
                await self.session.aclose()
        finally:
            self.feed.close()

    def _on_event(self, event: Event) -> None:
        if isinstance(event, ReviewRequested):
            return  # `reviews` announces it, at the moment when it can be answered
        if isinstance(event, RunStart) and not event.agent:
            # Listeners run in the task that publishes, which tells our turn from one that woke.
            task = asyncio.current_task()
            if task in self._turns:
                self._turns[task].set_result(self.feed.seq)
        self.feed.publish(event)
        if isinstance(event, Done):
            self._turn_ended.set()
            self._turn_ended.clear()
