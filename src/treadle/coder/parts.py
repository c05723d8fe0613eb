"""What features add to a session."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from treadle.coder.command import Command
from treadle.coder.turn import TurnWrapper
from treadle.llm import Json
from treadle.runner import Compactor, Gate, Guardrail, Inbox, PromptSource, Sink
from treadle.tools import CallView, Tool, ToolLike


class Parts(Struct):
    """Children run with the same seams, and `ctx.deps.agent` tells a seam whom it serves."""

    system: list[str | PromptSource] = []
    tools: list[ToolLike] = []
    guardrails: list[Guardrail] = []
    inboxes: list[Inbox] = []
    gates: list[Gate] = []
    compactor: Compactor | None = None
    #: They hear the session's events with its conversation; a child's events carry `agent`.
    sinks: list[Sink] = []
    wrappers: list[TurnWrapper] = []  # the first is outermost
    on_clear: list[Callable[[], Awaitable[None]]] = []
    #: Asked for a slash command that is not listed, or not yet.
    command_finders: list[Callable[[str], Command | None]] = []
    #: Tools by name that a source offers only at times. Rules and displays still know them.
    declared: dict[str, Tool] = {}
    #: Awaited before each turn. One that raises `TreadleError` keeps the turn from starting.
    preconditions: list[Callable[[], Awaitable[None]]] = []
    skipped_extensions: list[str] = []  # by name

    def find_tool(self, name: str) -> Tool | None:
        """The tool of this name, if it is known without asking a source."""
        listed = (item for item in self.tools if isinstance(item, Tool) and item.name == name)
        return next(listed, None) or self.declared.get(name)

    def view_call(self, name: str, arguments: Json) -> CallView:
        """How to show a call that is known by name alone, as in a stored message or a review."""
        tool = self.find_tool(name)
        return tool.view(arguments) if tool else CallView.of_unknown(name, arguments)
