"""What tools and seams may know of the run that calls them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self

from msgspec import Struct

from treadle.llm.conversation import Conversation
from treadle.llm.events import Emit, Event, ignore
from treadle.llm.messages import Json, ToolUse, new_id
from treadle.llm.provider import Provider
from treadle.llm.usage import Usage
from treadle.review.types import Reviewer, ReviewRequest
from treadle.tools.budget import Budget, Limits
from treadle.tools.generics import Deps

if TYPE_CHECKING:
    from treadle.tools.base import Tool

Reason = Literal["completed", "limit", "cancelled", "blocked", "paused", "error"]
#: The section of a conversation's state that holds the `memory` of each open call.
CALLS = "calls"


class Ending(Struct, frozen=True):
    """Why a run is ending."""

    reason: Reason
    cause: str | None = None
    detail: str | None = None  # one line for the person


class ToolProgress(Event, tag="tool_progress"):
    """Live output of a running call. Its `tool_end` has the result."""

    type: ClassVar[Literal["tool_progress"]]
    fleeting: ClassVar[bool] = True
    id: str
    text: str


class ToolSaved(Event, tag="tool_saved"):
    """A running call has changed its `memory`, which whatever stores the run should now store."""

    type: ClassVar[Literal["tool_saved"]]
    id: str


class UsageReport(Event, tag="usage"):
    """What one request consumed, and the run's total."""

    type: ClassVar[Literal["usage"]]
    model: str
    usage: Usage  # of one request
    total: Usage  # of the run so far, with its children
    context_tokens: int


class RunContext(Generic[Deps]):
    """What a tool or a seam knows of its run. A function gets it through a parameter of this type.

    `RunContext[Deps]` gives `deps` its type, and a run with other `deps=` is refused before it
    begins.
    """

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
        self.deps: Deps = deps  #: whatever the application passed to the run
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
        self._paused: dict[str, list[ReviewRequest]] = {}  # by call, and shared likewise

    def for_call(self, call: ToolUse, tool: "Tool | None") -> Self:
        """A copy for one call, with its own `scratch`."""
        ctx = object.__new__(type(self))  # as `copy.copy` would, in a fraction of its time
        vars(ctx).update(vars(self))
        ctx.call = call
        ctx.tool = tool
        ctx.scratch = {}
        return ctx

    def state(self, section: str) -> Json:
        """A seam's own part of the conversation's state, to change in place. JSON values only."""
        return self.conversation.state.setdefault(section, {})

    @property
    def memory(self) -> Json:
        """The running call's own JSON, which it finds again after a pause or a crash."""
        memory: Json = self.state(CALLS).setdefault(self._call_id(), {})
        return memory

    async def save(self) -> None:
        """Have `memory` stored now, if the run is being stored."""
        await self.emit(ToolSaved(self._call_id()))

    def pause(self, requests: Sequence[ReviewRequest]) -> None:
        """Leave the running call unfinished until a person answers. Return right after this.

        The run ends as `paused`, and when it is resumed the tool is called again.
        """
        self.memory["paused"] = True
        self._paused[self._call_id()] = list(requests)

    def _call_id(self) -> str:
        if self.call is None:
            raise RuntimeError("only the context that a tool is given belongs to a call")
        return self.call.id

    def note(self, text: str) -> None:
        """Tell the model something with the next message."""
        self.conversation.notes.append(text)

    def stop(self, reason: Reason, cause: str | None = None, detail: str | None = None) -> None:
        """End the run once the step in hand is over. The first reason given stands."""
        self._endings.append(Ending(reason, cause, detail))

    @property
    def ending(self) -> Ending | None:
        """Why the run is about to end, or None while it goes on."""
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
