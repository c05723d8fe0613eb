"""How a run ended."""

from typing import TYPE_CHECKING, Any, Generic, Literal, cast

from msgspec import Struct

from treadle.errors import TreadleError
from treadle.llm.conversation import Conversation
from treadle.llm.usage import Usage
from treadle.review.types import ReviewRequest
from treadle.tools.context import Reason
from treadle.tools.generics import Output

if TYPE_CHECKING:
    from treadle.checkpoint import Checkpoint
else:  # too slow to import for every run, yet `help(Result)` must find the name
    Checkpoint = Any


class RunError(TreadleError):
    """A run gave no output. `result` is how it ended, to inspect or to go on from."""

    def __init__(self, result: Any) -> None:
        cause = f" ({result.cause})" if result.cause else ""
        why = result.error or "it gave no output"
        super().__init__(f"the run ended as {result.reason}{cause}: {why}")
        self.result = result


class Result(Struct, Generic[Output], kw_only=True):
    """How a run ended, with its conversation. A failure is a result too: check `reason`."""

    reason: Reason
    cause: str | None = None
    text: str = ""  # of the run's last reply
    error: str | None = None  # one line on why the run did not complete
    conversation: Conversation
    usage: Usage = Usage()  # children and compaction included
    rounds: int = 0
    output: Output | None = None  # of a completed run that was given `output=`
    pending: list[ReviewRequest] = []  # what a paused run waits for
    checkpoint: Checkpoint | None = None  # of a `Checkpointed` run
    exception: BaseException | None = None  # behind an `error`, for its traceback
    agent: str | None = None  # the name of the runner that had the conversation last
    warnings: list[str] = []  # the texts of the run's warning notices
    answer_in: Literal["text", "output"] | None = "text"  # the field that `unwrap` gives

    def unwrap(self) -> Output:
        """The output, or the text if none was asked for. Raises `RunError` unless it completed."""
        if self.reason != "completed" or self.answer_in is None:
            raise RunError(self) from self.exception
        return cast(Output, getattr(self, self.answer_in))

    def __repr__(self) -> str:
        values = {n: getattr(self, n) for n in ("reason", "cause", "text", "error", "output")}
        fields = [f"{name}={value!r}" for name, value in values.items() if value not in (None, "")]
        return f"Result({', '.join(fields)})"
