"""All that the loop knows of the world, beside `Provider`, `ToolSource` and `Reviewer`.

A seam keeps what it must remember in `ctx.state(...)`, never in itself, so runs can share it.
"""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Literal, Protocol

from msgspec import Struct

from treadle.llm.conversation import Conversation
from treadle.llm.events import Event
from treadle.llm.messages import Block, Json, Message, ToolUse
from treadle.review.types import Risk
from treadle.tools.base import ToolOutput
from treadle.tools.context import RunContext
from treadle.tools.source import ToolSource


class PromptSource(Protocol):
    """A part of the system prompt that is made when a context begins."""

    async def system_prompt(self, ctx: RunContext) -> str:
        """A part of the system prompt. A runner asks once per context."""


class Deny(Struct, frozen=True):
    """A verdict: the call must not run, or the text must not pass."""

    reason: str  # for the model


class Ask(Struct, frozen=True):
    """A verdict: a person must approve first."""

    reason: str  # for the person
    risk: Risk = "medium"
    details: Json = {}


Verdict = Deny | Ask | None


class Guardrail:
    """Stands round each tool call. Override the steps that you need.

    `ctx.tool` is the real tool behind the call.
    """

    async def prepare(self, tools: ToolSource, ctx: RunContext) -> None:
        """Look at the tools before a run begins. Raise `ConfigError` to keep it from running."""

    async def rewrite(self, call: ToolUse, ctx: RunContext) -> ToolUse:
        """Change the arguments. All rewrites come before any verdict."""
        return call

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        """Judge the final call: deny beats ask, and ask beats None. Raising denies."""
        return None

    def around(self, call: ToolUse, ctx: RunContext) -> AbstractAsyncContextManager[object]:
        """Entered once the call is approved, and left when it ends, however it ends."""
        return nullcontext()

    async def rewrite_output(
        self, call: ToolUse, output: ToolOutput, ctx: RunContext
    ) -> ToolOutput:
        """Change the result of a call that ran, as to redact it. This comes before all advice."""
        return output

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """Advice to add to the result of a call that ran."""
        return None

    async def refused(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """Advice to add for a call that did not run: unknown, invalid or denied."""
        return None


class Inbox(Protocol):
    """Brings messages to a run that is under way."""

    #: Whether it is heard even when it expects nothing: while a run waits for other inboxes, it
    #: waits for this one too, whose `wait` must then return only once something has arrived.
    wakes: bool = False

    async def take(self, ctx: RunContext) -> Sequence[Block]:
        """What has arrived since the last round. It joins the next message."""

    def expecting(self, ctx: RunContext) -> bool:
        """Whether the run must not finish yet, because something has arrived or is due."""
        return False

    async def wait(self, ctx: RunContext) -> None:
        """Return once there is something to take, or nothing is due any more."""
        return


#: `pressure` comes before every request, and the compactor decides whether it is time.
Trigger = Literal["pressure", "overflow", "request"]


class Compaction(Struct, frozen=True):
    """A shorter history, and the summary that it holds, if any."""

    messages: list[Message]
    summary: str = ""


class Compactor(Protocol):
    """Decides when the history must shrink, and how."""

    async def compact(self, trigger: Trigger, ctx: RunContext) -> Compaction | None:
        """A shorter history for a new context, or None to leave it as it is.

        On `request`, `ctx.prompt` holds what the person wants kept.
        """


class Gate(Protocol):
    """Decides whether a run may finish with the model's reply."""

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        """None lets the run finish. Text goes back to the model, for another round."""


class Sink(Protocol):
    """Hears a run's events, to show them or to store them."""

    async def emit(self, event: Event, conversation: Conversation) -> None:
        """Awaited before the run goes on, with the conversation as the event left it.

        Raising ends the run with `error`.
        """
