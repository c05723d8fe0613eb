"""What features add to a session."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import asdict

from treadle.coder.command import Answer, Command
from treadle.coder.project import Workspace
from treadle.coder.turn import TurnWrapper
from treadle.llm import Json, ToolUse
from treadle.runner import Compactor, Gate, Guardrail, Inbox, PromptSource, Sink
from treadle.tools import (
    CallView,
    Registry,
    RunContext,
    Tool,
    ToolDeniedError,
    ToolLike,
    ToolSource,
)

ToolFilter = Callable[[Tool, Workspace], str | None]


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
    #: Each gets an answer, the text that was typed for it and the paths that are attached already.
    #: It returns the answer with what the text's `@mentions` name added to its turn.
    attachers: list[Callable[[Answer, str, Collection[str]], Awaitable[Answer]]] = []
    #: Tools by name that a source offers only at times. Rules and displays still know them.
    declared: dict[str, Tool] = {}
    #: Awaited before each turn. One that raises `TreadleError` keeps the turn from starting.
    preconditions: list[Callable[[], Awaitable[None]]] = []
    skipped_extensions: list[str] = []  # by name
    #: Each may give a reason why the agent in a workspace does not get one of `tools`.
    tool_filters: list[ToolFilter] = []
    unfiltered_tools: list[ToolLike] = []  # which a front end needs, whatever is filtered

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        """If the block raises, take back all that it changed here."""
        kept = {k: v.copy() if isinstance(v, list | dict) else v for k, v in asdict(self).items()}
        try:
            yield
        except BaseException:
            for name, value in kept.items():
                setattr(self, name, value)
            raise

    def offered_tools(self) -> list[ToolLike]:
        """What an agent's runner gets: `tools`, less those that a filter withholds."""
        tools = [_Filtered(self.tools, self.tool_filters)] if self.tool_filters else self.tools
        return [*tools, *self.unfiltered_tools]

    def find_tool(self, name: str) -> Tool | None:
        """The tool of this name, if it is known without asking a source."""
        listed = (item for item in self.tools if isinstance(item, Tool) and item.name == name)
        return next(listed, None) or self.declared.get(name)

    def view_call(self, name: str, arguments: Json) -> CallView:
        """How to show a call that is known by name alone, as in a stored message or a review."""
        tool = self.find_tool(name)
        return tool.view(arguments) if tool else CallView.of_unknown(name, arguments)


class _Filtered(ToolSource):
    def __init__(self, tools: list[ToolLike], filters: list[ToolFilter]) -> None:
        self._all = Registry(tools)
        self._filters = filters

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        return [tool for tool in await self._all.list_tools(ctx) if not self._why_not(tool, ctx)]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        found = await self._all.resolve(call, ctx)
        if found and (reason := self._why_not(found[0], ctx)):
            raise ToolDeniedError(reason)
        return found

    def _why_not(self, tool: Tool, ctx: RunContext[Workspace]) -> str | None:
        return next(filter(None, (why(tool, ctx.deps) for why in self._filters)), None)
