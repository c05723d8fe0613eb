"""Mending a call's arguments where the model's meaning is certain."""

from msgspec.structs import replace

from treadle.guardrails.schema import fit_arguments
from treadle.llm.messages import Json, ToolUse
from treadle.runner import Guardrail
from treadle.tools import FunctionTool, RunContext, ToolOutput


class ArgumentRepair(Guardrail):
    """Mends syntax, near-miss names and types. The tool then names what is still wrong.

    Put it first, so that other rewrites see the mended call.
    """

    async def rewrite(self, call: ToolUse, ctx: RunContext) -> ToolUse:
        """The call as it was surely meant, or else as it was sent."""
        if call.cut_off or ctx.tool is None:
            return call
        if call.malformed is not None:
            if (arguments := _read(call.malformed)) is None:
                return call
            call = replace(call, input=arguments, malformed=None)
        strict = isinstance(ctx.tool, FunctionTool)
        return replace(call, input=fit_arguments(call.input, ctx.tool.parameters, strict=strict))

    async def refused(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """After JSON that could not be read, say how to escape it."""
        if call.malformed is None:
            return None
        return 'Inside a JSON string, write each " as \\" and each \\ as \\\\.'


def _read(written: str) -> Json | None:
    from treadle.guardrails.loose_json import read_loosely

    try:
        value = read_loosely(written)
        if isinstance(value, str):  # encoded twice
            value = read_loosely(value)
    except ValueError:
        return None
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value if isinstance(value, dict) else None
