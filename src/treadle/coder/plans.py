"""Carrying out an approved plan in a fresh context, without the exploring that led to it."""

from typing import Any

from msgspec.structs import replace

from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.llm import Notice, Text, ToolUse
from treadle.review import Review, ReviewRequest
from treadle.runner import Guardrail, Result
from treadle.tools import RunContext, ToolOutput

__all__ = ["approve_in_fresh_context", "install"]

#: Its second run is a new start to hooks, and a turn of its own to undo and to a check.
BEFORE = ("hooks", "undo", "until")
_ARGUMENT = "fresh_context"


def approve_in_fresh_context(request: ReviewRequest) -> Review:
    """The answer to a plan's request that approves it, and starts a new context with only it."""
    return request.edit({_ARGUMENT: True})


class _FreshStart(Guardrail):
    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._plan: str | None = None

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> None:
        is_plan = ctx.tool is not None and ctx.tool.kind == "switch_mode" and "plan" in call.input
        approved = self._session.mode != "plan" and not output.is_error
        if is_plan and approved and call.input.get(_ARGUMENT) is True:
            self._plan = call.input["plan"]
            ctx.stop("blocked", _ARGUMENT)  # not "completed", which would have a check run

    async def wrap_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        self._plan = None
        result = await proceed(turn)
        if self._plan is None or result.cause != _ARGUMENT:
            return result
        await self._session.empty_context()
        await self._session.emit(Notice("Carrying out the plan in a fresh context."))
        prompt = Text(f"Carry out this plan, which I have approved:\n\n{self._plan}")
        return await proceed(replace(turn, blocks=[prompt]))


async def install(session: CodingSession) -> None:
    """Act on `approve_in_fresh_context`."""
    fresh_start = _FreshStart(session)
    session.parts.guardrails.append(fresh_start)
    session.parts.wrappers.append(fresh_start.wrap_turn)
