"""The plainest way to put a person before a tool."""

from collections.abc import Mapping
from typing import Any

from treadle.errors import ConfigError
from treadle.llm.events import Notice
from treadle.llm.messages import ToolUse
from treadle.review.types import RISKS, Risk
from treadle.runner.seams import Ask, Guardrail
from treadle.tools.base import Tool, ToolError
from treadle.tools.context import RunContext
from treadle.tools.signature import Signature
from treadle.tools.source import ToolSource


class AskBefore(Guardrail):
    """Asks a person about every call of some tools: `AskBefore({pay: "high", "email": "low"})`.

    A key is a tool, its function or its name. One that matches no tool stops the run before it
    begins, since the tool that was meant would run unasked. With `missing_ok`, as for a guardrail
    that runners with different tools share, it does not.
    """

    def __init__(self, risks: Mapping[Any, Risk], *, missing_ok: bool = False) -> None:
        if not isinstance(risks, Mapping):
            raise ConfigError('AskBefore takes a risk for each tool, as in {"pay": "high"}')
        if wrong := set(risks.values()) - set(RISKS):
            raise ConfigError(f"a risk is one of {', '.join(RISKS)}, not {wrong.pop()!r}")
        self._risks = {_name_of(key): risk for key, risk in risks.items()}
        self._missing_ok = missing_ok

    async def prepare(self, tools: ToolSource, ctx: RunContext) -> None:
        """Raise `ConfigError` for a name that matches no tool."""
        if self._missing_ok:
            return
        listed = [tool.name for tool in await tools.list_tools(ctx)]
        missing = [n for n in self._risks if n not in listed and not await _resolves(n, tools, ctx)]
        if not missing:
            return
        fault = f"AskBefore names {', '.join(map(repr, missing))}, but there is no such tool."
        if others := [name for name in listed if name not in self._risks]:
            raise ConfigError(f"{fault} These would run unasked: {', '.join(others)}")
        await ctx.emit(Notice(fault, "warning"))  # every tool is asked about all the same

    async def before(self, call: ToolUse, ctx: RunContext) -> Ask | None:
        """Ask, if the call is for one of the tools."""
        risk = self._risks.get(call.name)
        return Ask(f"{call.name} needs approval.", risk) if risk else None


def _name_of(key: Any) -> str:
    if isinstance(key, str | Tool):
        return key if isinstance(key, str) else key.name
    if not callable(key):
        raise ConfigError(f"AskBefore takes tools, functions or names, not {key!r}")
    return Signature(key).name


async def _resolves(name: str, tools: ToolSource, ctx: RunContext) -> bool:
    """A source may have tools that it does not list, such as those behind a search."""
    try:
        return await tools.resolve(ToolUse("", name, {}), ctx) is not None
    except ToolError:
        return False
