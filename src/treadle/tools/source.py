"""Where tools come from."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from treadle.llm.messages import ToolUse
from treadle.tools.base import Tool
from treadle.tools.context import RunContext
from treadle.tools.function import FunctionTool


class ToolSource(Protocol):
    """Whatever offers tools, such as a `Registry` or a set of MCP servers."""

    async def list_tools(self, ctx: RunContext) -> Sequence[Tool]:
        """The tools to offer. A runner asks for each context, and to see if they have changed."""

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        """The tool that a call really means, and the call as that tool takes it.

        None if the call is not for this source. A proxy returns its target, so that guardrails
        judge the real thing, and raises `ToolError` if there is none.
        """
        found = [tool for tool in await self.list_tools(ctx) if tool.name == call.name]
        return (found[0], call) if found else None


ToolLike = Tool | ToolSource | Callable[..., Any]


class Registry(ToolSource):
    """Tools, functions and other sources as one source. Its own tools win over the sources'."""

    def __init__(self, items: Iterable[ToolLike] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        self._sources: list[ToolSource] = []
        for item in items:
            self.add(item)

    @property
    def own_tools(self) -> list[Tool]:
        """The tools that it was given directly, which can be known without asking a source."""
        return list(self._tools.values())

    def add(self, item: ToolLike) -> None:
        """Add a tool, a function or a source. Two tools cannot have one name."""
        if hasattr(item, "list_tools"):
            self._sources.append(item)  # type: ignore[arg-type]
            return
        if not isinstance(item, Tool):
            if not callable(item):
                raise TypeError(f"{item!r} is not a tool, a function or a tool source")
            item = FunctionTool(item)
        if item.name in self._tools:
            raise ValueError(f"two tools are named {item.name!r}")
        self._tools[item.name] = item

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        tools = dict(self._tools)
        for source in self._sources:
            for tool in await source.list_tools(ctx):
                tools.setdefault(tool.name, tool)
        return list(tools.values())

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        if tool := self._tools.get(call.name):
            return tool, call
        for source in self._sources:
            if found := await source.resolve(call, ctx):
                return found
        return None
