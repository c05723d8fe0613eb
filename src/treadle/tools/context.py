"""What tools and seams may know of the run that calls them."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from msgspec import Struct

from treadle.llm.conversation import Conversation
from treadle.llm.events import Emit, Event, ignore
from treadle.llm.messages import Json, ToolUse, new_id
from treadle.llm.provider import Provider
from treadle.llm.usage import Usage
from treadle.review.types import Reviewer
from treadle.tools.budget import Budget, Limits

if TYPE_CHECKING:
    from treadle.tools.base import Tool

Reason = Literal["completed", "limit", "cancelled", "blocked", "paused", "error"]


class Ending(Struct, frozen=True):
    reason: Reason
    cause: str | None = None
    detail: str | None = None  # one line for the person


class ToolProgress(Event, tag="tool_progress"):
    """Live output of a running call. Its `tool_end` has the result."""

    fleeting: ClassVar[bool] = True
    id: str
    text: str


class UsageReport(Event, tag="usage"):
    model: str
    usage: Usage  # of one request
    total: Usage  # of the run so far, with its children
    context_tokens: int


class RunContext:
    """One per run, and a copy for each call. A tool gets it through a parameter of this type."""

    def __init__(
        self,
        conversation: Conversation | None = None,
        *,
        deps: Any = None,
        prompt: str = "",
        emit: Emit = ignore,
        provider: Provider | None = None,
        reviewer: Reviewer | None = None,
        budget: Budget | None = None,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self.run_id = new_id("run")
        self.conversation = conversation or Conversation()
        self.deps = deps  #: whatever the application passed to the run
        self.prompt = prompt  #: the text that started the run
        self.emit = emit
        self.provider = provider
        self.reviewer = reviewer
        self.budget = budget or Budget(Limits())
        self.call: ToolUse | None = None
        self.tool: Tool | None = None
        self.scratch: dict[str, Any] = {}  #: not stored; lasts for the call, or else the run
        self._cancelled = cancelled
        self._endings: list[Ending] = []  # a list, so that copies share it

    def for_call(self, call: ToolUse, tool: "Tool | None") -> Self:
        ctx = copy.copy(self)
        ctx.call = call
        ctx.tool = tool
        ctx.scratch = {}
        return ctx

    def state(self, section: str) -> Json:
        """A seam's own part of the conversation's state, to change in place. JSON values only."""
        return self.conversation.state.setdefault(section, {})

    def note(self, text: str) -> None:
        """Tell the model something with the next message."""
        self.conversation.notes.append(text)

    def stop(self, reason: Reason, cause: str | None = None, detail: str | None = None) -> None:
        """End the run once the step in hand is over. The first reason given stands."""
        self._endings.append(Ending(reason, cause, detail))

    @property
    def ending(self) -> Ending | None:
        # asyncio delivers a cancel only at a later await, which a seam may then swallow.
        if not self._endings and self._cancelled():
            self.stop("cancelled")
        return self._endings[0] if self._endings else None

    async def progress(self, text: str) -> None:
        """Show the person output of the running call."""
        await self.emit(ToolProgress(self.call.id if self.call else "", text))

    async def charge(self, model: str, usage: Usage) -> None:
        """Count a request against the budget, and report it."""
        self.budget.charge(usage)
        tokens = self.conversation.context_tokens
        await self.emit(UsageReport(model, usage, self.budget.usage, tokens))
