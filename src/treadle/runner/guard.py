"""Guardrails round a tool source, inside a runner or without one."""

from collections.abc import Iterable

from treadle.llm.messages import Json, ToolUse, new_id
from treadle.review.types import Reviewer, ReviewRequest
from treadle.runner.dispatch import Dispatcher, Step
from treadle.runner.seams import Guardrail
from treadle.tools.base import Tool, ToolDeniedError, ToolOutput
from treadle.tools.context import RunContext
from treadle.tools.source import Registry, ToolLike, ToolSource


class Guarded(ToolSource):
    """A source whose calls pass through guardrails. Make one with `guarded`."""

    def __init__(
        self, source: ToolSource, guardrails: Iterable[Guardrail], reviewer: Reviewer | None
    ) -> None:
        self._source = source
        self._guardrails = tuple(guardrails)
        self._dispatcher = Dispatcher(source, self._guardrails)
        self._reviewer = reviewer

    async def call(self, name: str, arguments: Json, ctx: RunContext | None = None) -> ToolOutput:
        """Call a tool. Pass the same `ctx` each time for guardrails that remember earlier calls."""
        call = ToolUse(new_id("call"), name, arguments)
        ctx = ctx or RunContext()
        await self._prepare(ctx)
        step = await self._dispatcher.resolve(call, ctx)
        output = await self._carry_out(step)
        return _unanswered(step.paused_for[0]) if step.paused_for else output

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        await self._prepare(ctx)
        return [_GuardedTool(tool, self) for tool in await self._source.list_tools(ctx)]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        found = await self._source.resolve(call, ctx)
        return found and (_GuardedTool(found[0], self), found[1])

    async def _prepare(self, ctx: RunContext) -> None:
        for guardrail in self._guardrails:
            if prepare := getattr(guardrail, "prepare", None):
                await prepare(self._source, ctx)

    async def _carry_out(self, step: Step) -> ToolOutput:
        step.ctx.reviewer = self._reviewer or step.ctx.reviewer
        await self._dispatcher.judge(step)
        if step.waiting:
            step.refusal = _unanswered(step.waiting)
        return await self._dispatcher.execute(step)


def _unanswered(request: ReviewRequest) -> ToolOutput:
    return ToolDeniedError(f"nobody is here to approve this call. {request.summary}").as_output()


class _GuardedTool(Tool):
    def __init__(self, tool: Tool, owner: Guarded) -> None:
        vars(self).update(vars(tool))
        self._tool = tool
        self._owner = owner

    def check(self, call: ToolUse) -> None:
        """Left to `run`, where the guardrails have had their chance to repair the call."""

    async def run(self, call: ToolUse, ctx: RunContext) -> ToolOutput:
        return await self._owner._carry_out(Step(call, ctx.for_call(call, self._tool), self._tool))


def guarded(
    source: ToolLike | Iterable[ToolLike], *guardrails: Guardrail, reviewer: Reviewer | None = None
) -> Guarded:
    """Put `guardrails` round some tools. What they ask about is denied unless a reviewer agrees."""
    items = source if isinstance(source, Iterable) else [source]
    return Guarded(Registry(items), guardrails, reviewer)
