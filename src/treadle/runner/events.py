"""What a run tells its sinks. Other packages add events of their own by subclassing `Event`."""

from typing import Any, ClassVar, Generic, Literal, Self

from treadle.llm.events import Event, Notice, TextDelta, ThinkingDelta
from treadle.llm.messages import Json, Message, ToolUse
from treadle.llm.provider import StopReason
from treadle.review.types import ReviewRequest
from treadle.runner.result import Result
from treadle.tools.base import Tool
from treadle.tools.context import Reason, ToolProgress, ToolSaved, UsageReport
from treadle.tools.declaration import CallView, ToolOutcome
from treadle.tools.generics import Output

__all__ = [
    "AssistantMessage",
    "Compacted",
    "Done",
    "Event",
    "Handoff",
    "Notice",
    "PartialOutput",
    "RequestStart",
    "ReviewRequested",
    "RunStart",
    "TaskDone",
    "TextDelta",
    "ThinkingDelta",
    "ToolEnd",
    "ToolProgress",
    "ToolSaved",
    "ToolStart",
    "UsageReport",
    "UserMessage",
]

#: The events after which the conversation holds something that must not be lost.
WRITTEN_AHEAD = (
    "user_message",
    "assistant_message",
    "tool_start",
    "tool_saved",
    "tool_end",
    "compacted",
    "handoff",
    "done",
)


class RunStart(Event, tag="run_start"):
    """The first event of a run."""

    type: ClassVar[Literal["run_start"]]
    run_id: str
    conversation_id: str
    model: str


class UserMessage(Event, tag="user_message"):
    """A prompt, tool results, notes or steering: whatever goes to the model next."""

    type: ClassVar[Literal["user_message"]]
    message: Message


class RequestStart(Event, tag="request_start"):
    """A request to the model is about to leave."""

    type: ClassVar[Literal["request_start"]]
    model: str


class AssistantMessage(Event, tag="assistant_message"):
    """The reply as stored. Deltas are only a preview of it."""

    type: ClassVar[Literal["assistant_message"]]
    message: Message
    stop: StopReason | None = None  # why the model stopped


class ToolStart(Event, tag="tool_start"):
    """A call begins, with its final arguments. A refused call also starts and ends."""

    type: ClassVar[Literal["tool_start"]]
    id: str
    name: str
    input: Json
    view: CallView | None = None  # how to show it, if its tool declares that

    @classmethod
    def of(cls, call: ToolUse, tool: Tool | None) -> Self:
        """The event for a call of `tool`, which is None if there is no such tool."""
        if tool and (tool.kind != "other" or tool.title or tool.subject or tool.shows):
            return cls(call.id, call.name, call.input, tool.view(call.input))
        return cls(call.id, call.name, call.input)


class ToolEnd(Event, tag="tool_end", dict=True):
    """A call's result. Displays go by `outcome`, `summary` and `details`, never by its wording."""

    type: ClassVar[Literal["tool_end"]]
    id: str
    name: str
    output: str
    is_error: bool
    details: Json = {}
    summary: str = ""
    outcome: ToolOutcome = "ok"

    @property
    def exception(self) -> BaseException | None:
        """What the tool raised unexpectedly, with its traceback. It is no part of the JSON form."""
        error: BaseException | None = self.__dict__.get("exception")
        return error


class PartialOutput(Event, tag="partial_output"):
    """The typed output as far as it has streamed in, as JSON that nothing has checked yet."""

    type: ClassVar[Literal["partial_output"]]
    fleeting: ClassVar[bool] = True
    value: Any


class Handoff(Event, tag="handoff"):
    """The conversation has gone to another runner, in a new context."""

    type: ClassVar[Literal["handoff"]]
    source: str | None
    target: str


class ReviewRequested(Event, tag="review_request"):
    """A call waits for a person. This only informs; the `Reviewer` answers."""

    type: ClassVar[Literal["review_request"]]
    request: ReviewRequest


class Compacted(Event, tag="compacted"):
    """The history has been shortened, and a new context has begun."""

    type: ClassVar[Literal["compacted"]]
    trigger: str
    messages_before: int
    messages_after: int
    summary: str


class TaskDone(Event, tag="task_done"):
    """The last event of a child, in place of `done`."""

    type: ClassVar[Literal["task_done"]]
    reason: Reason
    cause: str | None
    text: str
    error: str | None


class Done(Event, Generic[Output], tag="done", dict=True):
    """The last event of a run."""

    type: ClassVar[Literal["done"]]
    reason: Reason
    cause: str | None
    text: str
    error: str | None

    @classmethod
    def of(cls, result: Result[Output]) -> Self:
        """The event that reports `result`."""
        event = cls(result.reason, result.cause, result.text, result.error)
        event.__dict__["result"] = result
        return event

    @property
    def result(self) -> Result[Output]:
        """The whole result, with its conversation. It is no part of the JSON form."""
        result: Result[Output] = self.__dict__["result"]
        return result


#: Any event of a run but its last. Testing `event.type` narrows it, for a type checker.
StepEvent = (
    RunStart
    | UserMessage
    | RequestStart
    | TextDelta
    | ThinkingDelta
    | PartialOutput
    | AssistantMessage
    | UsageReport
    | ReviewRequested
    | ToolStart
    | ToolProgress
    | ToolSaved
    | ToolEnd
    | Notice
    | Compacted
    | Handoff
    | TaskDone
)
#: What a stream yields. Tools and later releases may add others, so ignore unknown types.
RunEvent = StepEvent | Done[Output]
