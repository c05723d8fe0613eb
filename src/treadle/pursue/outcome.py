"""One attempt, the report on it, and how the whole pursuit ended."""

from typing import Any, Literal

from msgspec import Struct

from treadle.llm import Block, Conversation
from treadle.pursue.goal import Judgement
from treadle.runner import CancelHandle, Result
from treadle.tools import Budget

Status = Literal["succeeded", "gave_up", "errored"]


class Attempt(Struct, frozen=True):
    """What an attempt function is given. It should spend from `budget` and obey `cancel`."""

    number: int  # from 1
    prompt: list[Block]  # the task; in a retry, with the goal's feedback
    conversation: Conversation | None  # to go on from
    budget: Budget
    cancel: CancelHandle


class Report(Struct, frozen=True):
    """One attempt, and the goal's judgement of it."""

    number: int
    result: Result[Any]  # the attempt's own
    judgement: Judgement | None  # None if the goal was not asked, or could not answer
    seconds: float  # the attempt and its check
    ended_early: bool = False  # by the watcher


class Outcome(Struct, frozen=True):
    """How a pursuit ended, with a report on each attempt."""

    status: Status
    #: The last attempt's result, with the usage of them all. `completed` only if the goal holds.
    result: Result[Any]
    reports: list[Report]

    @property
    def succeeded(self) -> bool:
        """Whether the goal holds."""
        return self.status == "succeeded"
