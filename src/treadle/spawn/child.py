"""One child agent: its run in a task of its own, and how its parent hears of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec.structs import replace

from treadle.errors import describe_error
from treadle.llm import Conversation, Emit, Event
from treadle.llm.text import clip, strip_controls
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.runner import CancelHandle, Result, Sink
from treadle.runner.events import Done, ReviewRequested, TaskDone
from treadle.spawn.tasks import TaskState

REPORT_CHARACTERS = 30_000
DESCRIPTION_CHARACTERS = 60

_STATES: dict[str, TaskState] = {"completed": "completed", "cancelled": "cancelled"}


class Child:
    """Starts `work(child)` at once. However that ends, the child has a `result` afterwards."""

    kind: Literal["agent"] = "agent"

    def __init__(
        self,
        id: str,
        description: str,
        work: Callable[["Child"], Awaitable[Result[Any]]],
        emit: Emit,
    ) -> None:
        self.id = id
        self.description = description
        self.result: Result[Any] | None = None
        self.cancel = CancelHandle()
        self.sink: Sink = _Relay(id, emit)  #: passes the events of its run on, marked as its own
        self.task = asyncio.create_task(self._live(work, emit))

    def __repr__(self) -> str:
        return f"<child {self.id}: {self.state}>"

    @property
    def state(self) -> TaskState:
        """Whether it runs, or how it ended."""
        if not self.task.done():
            return "running"
        return _STATES.get(self.result.reason, "failed") if self.result else "cancelled"

    @property
    def headline(self) -> str:
        """Its id, state and description, on one line."""
        return f"{self.id} ({self.state}): {self.description}"

    def report(self) -> str:
        """For the model: the state, and once it has ended, why and with what last words."""
        result = self.result
        if result is None or self.state == "running":
            return self.headline
        why = f"It stopped early: {result.error}" if result.error else ""
        text = clip(result.text.strip(), REPORT_CHARACTERS) or "It gave no answer."
        return "\n".join(filter(None, [self.headline, why, text]))

    async def wait(self) -> None:
        """Return when it has ended. Cancelling the wait leaves it running."""
        if not self.task.done():
            await asyncio.wait([self.task])

    async def stop(self) -> None:
        """End it, and return when it has ended."""
        self.cancel.cancel()
        await self.wait()

    async def _live(self, work: Callable[["Child"], Awaitable[Result[Any]]], emit: Emit) -> None:
        result: Result[Any] = Result(reason="cancelled", conversation=Conversation())
        try:
            result = await work(self)
        except Exception as error:
            result.reason = "error"
            result.cause = "exception"
            result.error = describe_error(error)
            result.exception = error
        finally:
            self.result = result
            ending = TaskDone(result.reason, result.cause, result.text, result.error, agent=self.id)
            with contextlib.suppress(Exception):  # a sink that fails does so for the parent too
                await emit(ending)


def describe_task(agent: str, prompt: str) -> str:
    """A short description of a child: its kind, and the start of its prompt."""
    words = " ".join(strip_controls(prompt[: DESCRIPTION_CHARACTERS * 10]).split())
    if len(words) > DESCRIPTION_CHARACTERS:
        words = words[: DESCRIPTION_CHARACTERS - 3] + "..."
    return f"[{agent}] {words}"


async def stop_all(children: list[Child]) -> None:
    """Stop them all at once, and return when all have ended."""
    for child in children:
        child.cancel.cancel()
    for child in children:
        await child.wait()


class ChildReviewer(Reviewer):
    """Asks the parent's reviewer in the child's name. A child cannot pause, so silence denies."""

    def __init__(self, agent: str, reviewer: Reviewer | None) -> None:
        self._agent = agent
        self._reviewer = reviewer

    async def review(self, request: ReviewRequest) -> Review:
        """The reviewer's answer, or a denial if there is none."""
        request = replace(request, agent=self._agent)
        review = await self._reviewer.review(request) if self._reviewer else None
        return review or request.deny(
            f"{request.summary} A child cannot wait for approval: report what you need instead."
        )


class _Relay(Sink):
    def __init__(self, agent: str, emit: Emit) -> None:
        self._agent = agent
        self._emit = emit

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if isinstance(event, Done):
            return
        if isinstance(event, ReviewRequested) and not event.agent:
            event = replace(event, request=replace(event.request, agent=self._agent))
        await self._emit(event if event.agent else replace(event, agent=self._agent))
