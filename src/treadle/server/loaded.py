"""A session that the server holds: its turns belong to it, never to a request."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from treadle.coder import Answer, CodingSession, SessionBusyError, Turn
from treadle.coder.follow_ups import FollowUps
from treadle.llm import Block, Event, Text
from treadle.runner import Result
from treadle.runner.events import Done, ReviewRequested, RunStart, UserMessage
from treadle.server.feed import Feed
from treadle.server.refusal import RefusedError
from treadle.server.reviews import PendingReviews
from treadle.server.revisions import Revisions
from treadle.server.saved import Unsent
from treadle.server.tracker import Tracker

MAX_STEERING = 100
#: The longest that a client waits to hear that its prompt is stored. Hooks can hold that up.
STORING_SECONDS = 10
#: The longest that a stopping server waits for a turn to pause.
PAUSING_SECONDS = 2

TurnTask = asyncio.Task[Result[Any]]


class LoadedSession:
    """A session, with its feed of events, its waiting reviews and its tracker."""

    def __init__(
        self, session: CodingSession, reviews: PendingReviews, revisions: Revisions
    ) -> None:
        self.session = session
        self.reviews = reviews
        self.streams = 0  # that are open now
        # A resumed session counts on from the clock, so that no number of an earlier load, in this
        # process or another, can be taken for one of this load.
        self.feed = Feed(session.id, time.time_ns() // 1000 if session.options.resume else 0)
        self.tracker = Tracker(session, reviews, revisions)
        self.taking_input = asyncio.Lock()
        self._lock = asyncio.Lock()
        self._turns: dict[asyncio.Task[Any], asyncio.Future[int]] = {}
        self._turn_ended = asyncio.Event()
        self._closing = False
        session.get(FollowUps).interpret = self._interpret_follow_up
        reviews.publish = self._publish
        session.subscribe(self._on_event)
        for notice in session.take_notices():
            self.feed.publish(notice)
            self.tracker.opening_notices.append(notice)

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

    async def start_and_store(self, turn: Turn, key: str | None = None) -> None:
        """Start a turn, and return once its prompt is on disk, where a crash cannot lose it."""
        stored = asyncio.Event()

        def note_key() -> None:
            if key and not stored.is_set():
                self.tracker.remember_key(key)
            stored.set()

        def on_event(event: Event) -> None:
            if isinstance(event, UserMessage | Done) and not event.agent:
                note_key()

        unsubscribe = self.session.subscribe(on_event)
        try:
            await self.start(lambda: self.session.run(turn))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stored.wait(), STORING_SECONDS)
            note_key()
        finally:
            unsubscribe()

    async def go_on(self) -> int:
        """Continue an unfinished turn under the session's check. Returns as `start` does."""
        check = self.tracker.check
        turn = Turn([], check.command if check else None)
        return (await self.start(lambda: self.session.run(turn)))[0]

    async def interpret(self, message: Unsent) -> Answer:
        """Run a command, or make a turn that has the message's images and the session's check."""
        session = self.session
        if message.literal:
            session.models.get()  # with no model, fail while the text can still be put back
            answer = Answer(turn=Turn([Text(message.text)] if message.text.strip() else []))
        else:
            typed = session.command_in(message.text)
            command = session.find_command(typed[0]) if typed else None
            needs_idle = command is not None and not command.while_busy
            async with self.exclusively() if needs_idle else contextlib.nullcontext():
                answer = await session.interpret(message.text)
        if answer.turn is None:
            if message.images:
                session.warn("The images were not used: that command sends nothing to the model.")
            return answer
        check = self.tracker.check
        until = answer.turn.until or (check.command if check else None)
        turn = replace(answer.turn, blocks=[*answer.turn.blocks, *message.images], until=until)
        return replace(answer, turn=turn)

    async def _interpret_follow_up(self, text: str) -> Answer:
        message = self.tracker.waiting.queued_message(text)
        answer = await self.interpret(message)
        self.session.require_idle()  # else it goes back into the queue, and must stay whole
        self.tracker.waiting.forget_queued(message)
        return answer

    async def pause(self) -> None:
        """Before the server stops: leave a turn that asks something so that it can ask again."""
        self.tracker.freeze()
        if self.tracker.saved.asking:
            self.reviews.pause(self.tracker.saved.asking)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.session.wait_idle(), PAUSING_SECONDS)

    def steer(self, blocks: list[Block]) -> None:
        """Add to the running turn, or start one. Raises `RefusedError` if too much is waiting."""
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
        """End its turn, its background work and its streams."""
        self._closing = True
        self.tracker.waiting.hold_steering()
        self.tracker.touch()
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
        self._publish(event)
        if isinstance(event, Done):
            self._turn_ended.set()
            self._turn_ended.clear()

    def _publish(self, event: Event) -> None:
        self.feed.publish(event)
        self.tracker.on_event(event)
