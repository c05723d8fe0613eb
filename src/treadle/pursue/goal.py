"""What decides that the work is finished."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from msgspec import Struct

from treadle.runner import Result
from treadle.tools.threads import in_thread


class Done(Struct, frozen=True):
    """The goal holds."""

    detail: str = ""


class Retry(Struct, frozen=True):
    """The goal does not hold. The next attempt is told `feedback`; its first line is the gist."""

    feedback: str


Judgement = Done | Retry


class Goal(Protocol):
    """Decides whether the work is finished."""

    async def judge(self, result: Result[Any]) -> Judgement:
        """Look at the world after an attempt. Raising ends the pursuit as `errored`."""


class PredicateGoal(Goal):
    """Holds when `predicate(result)`, plain or async, is true."""

    def __init__(
        self,
        predicate: Callable[[Result[Any]], bool | Awaitable[bool]],
        feedback: str = "The goal does not hold yet.",
    ) -> None:
        self._predicate = predicate
        self._feedback = feedback

    async def judge(self, result: Result[Any]) -> Judgement:
        return Done() if await holds(lambda: self._predicate(result)) else Retry(self._feedback)


async def holds(condition: Callable[[], object]) -> bool:
    """Ask a plain or async function. A plain one may block, so it runs in a thread."""
    answer = await in_thread(condition)
    answer = await answer if inspect.isawaitable(answer) else answer
    if isinstance(answer, Done | Retry):  # both are true, so a `Retry` would pass for success
        raise TypeError("a predicate returns a bool; write a Goal class to return Done or Retry")
    return bool(answer)
