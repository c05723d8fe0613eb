"""What an evaluation is made of: cases, the trials of them, and their scores."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from treadle.llm import ToolUse, Usage
from treadle.runner import Result


class Score(Struct, frozen=True):
    """One scorer's view of a trial. A scorer may return just the `value`, or a bool."""

    value: float  # from 0 to 1
    reason: str = ""
    usage: Usage = Usage()  # what the scoring itself consumed

    def __post_init__(self) -> None:
        if not isinstance(self.value, int | float) or not 0 <= self.value <= 1:
            raise ValueError(f"a score is a bool or a number from 0 to 1, not {self.value!r}")


#: A plain or async function that judges a finished trial.
Scorer = Callable[["Trial"], bool | float | Score | Awaitable[bool | float | Score]]


class Case(Struct, frozen=True):
    """One input to try, with what the scorers need to judge the answer."""

    input: Any  # a runner's prompt, or a function's argument
    expected: Any = None
    name: str = ""  # for the report; by default the start of the input
    deps: Any = None  # for a runner; all trials of the case share it
    scorers: Sequence[Scorer] = ()  # for this case alone, beside the evaluation's


class Trial(Struct, kw_only=True):
    """One try at one case. Scorers get it once `output` is there."""

    runner: str
    case: Case
    repeat: int  # from 1
    output: Any = None
    result: Result[Any] | None = None  # None for a function
    scores: dict[str, Score] = {}  # by the scorer's name
    #: `error` is a fault of the set-up, such as a provider's or a scorer's, and is in no rate.
    status: Literal["passed", "failed", "error"] = "error"
    detail: str = ""  # why it did not pass
    seconds: float = 0
    usage: Usage = Usage()
    peak_context: int = 0  # tokens
    calls: list[ToolUse] = []  # those that ran without an error, a child's included
