"""What a run tells its sinks. Other packages add events of their own by subclassing `Event`."""

from typing import Any, Self

from treadle.llm.events import Event, Notice, TextDelta, ThinkingDelta
from treadle.llm.messages import Json, Message, ToolUse
from treadle.review.types import ReviewRequest
from treadle.runner.result import Result
from treadle.tools.base import Tool
from treadle.tools.context import Reason, ToolProgress, UsageReport
from treadle.tools.declaration import CallView, ToolOutcome

__all__ = [
    "AssistantMessage",
    "Compacted",
    "Done",
    "Event",
    "Notice",
    "RequestStart",
    "ReviewRequested",
    "RunStart",
    "TaskDone",
    "TextDelta",
    "ThinkingDelta",
    "ToolEnd",
    "ToolProgress",
    "ToolStart",
    "UsageReport",
    "UserMessage",
]


class RunStart(Event, tag="run_start"):
    run_id: str
    conversation_id: str
    model: str


class UserMessage(Event, tag="user_message"):
    """A prompt, tool results, notes or steering: whatever goes to the model next."""

    message: Message


class RequestStart(Event, tag="request_start"):
    model: str


class AssistantMessage(Event, tag="assistant_message"):
    """The reply as stored. Deltas are only a preview of it."""

    message: Message


class ToolStart(Event, tag="tool_start"):
    """Has the final arguments. A refused call also starts and ends, without running."""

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


class ToolEnd(Event, tag="tool_end"):
    """A call's result. Displays go by `outcome`, `summary` and `details`, never by its wording."""

    id: str
    name: str
    output: str
    is_error: bool
    details: Json = {}
    summary: str = ""
    outcome: ToolOutcome = "ok"


class ReviewRequested(Event, tag="review_request"):
    """It only informs; the `Reviewer` answers."""

    request: ReviewRequest


class Compacted(Event, tag="compacted"):
    trigger: str
    messages_before: int
    messages_after: int
    summary: str


class TaskDone(Event, tag="task_done"):
    """The last event of a child, in place of `done`."""

    reason: Reason
    cause: str | None
    text: str
    error: str | None


class Done(Event, tag="done", dict=True):
    reason: Reason
    cause: str | None
    text: str
    error: str | None

    @classmethod
    def of(cls, result: Result[Any]) -> Self:
        event = cls(result.reason, result.cause, result.text, result.error)
        event.__dict__["result"] = result
        return event

    @property
    def result(self) -> Result[Any]:
        """The whole result, with its conversation. It is no part of the JSON form."""
        result: Result[Any] = self.__dict__["result"]
        return result
