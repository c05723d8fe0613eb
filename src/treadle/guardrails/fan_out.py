"""A budget of calls for each tool."""

from collections.abc import Mapping

from treadle.errors import ConfigError
from treadle.guardrails.state import run_state
from treadle.llm.messages import ToolUse
from treadle.runner import Deny, Guardrail, Verdict
from treadle.tools import RunContext, ToolOutput


class FanOut(Guardrail):
    """Denies a tool once a run has called it `limits[name]` times. The run goes on."""

    def __init__(self, limits: Mapping[str, int]) -> None:
        if negative := [name for name, limit in limits.items() if limit < 0]:
            raise ConfigError(f"the fan-out limit of {negative[0]} is below zero")
        self._limits = dict(limits)

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        """Count the call, or deny it if it is one too many."""
        limit = self._limits.get(call.name)
        if limit is None:
            return None
        # Counted now rather than afterwards, so that parallel calls cannot all slip through.
        admitted = self._admitted(call, ctx)
        if call.id not in admitted:
            if len(admitted) >= limit:
                return Deny(f"{call.name} is limited to {limit} calls. Work with what you have.")
            admitted.append(call.id)
        return None

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """Tell the model when it has used the last one."""
        if limit := self._limits.get(call.name):
            admitted = self._admitted(call, ctx)
            if admitted[limit - 1 :] == [call.id]:
                return f"That was the last of the {limit} {call.name} calls allowed."
        return None

    async def refused(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> None:
        """A call that did not run does not count."""
        if call.name in self._limits and call.id in (admitted := self._admitted(call, ctx)):
            admitted.remove(call.id)

    def _admitted(self, call: ToolUse, ctx: RunContext) -> list[str]:
        admitted: list[str] = (
            run_state(ctx, "fan_out").setdefault("calls", {}).setdefault(call.name, [])
        )
        return admitted
