"""One call's way to its result: resolve, rewrite, judge, review, run, advise."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, nullcontext
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.errors import describe_error
from treadle.llm.events import Notice
from treadle.llm.messages import Json, ToolUse, copy_json
from treadle.llm.text import clip, to_json
from treadle.review.types import RISKS, Review, ReviewRequest
from treadle.runner.events import ReviewRequested
from treadle.runner.own_task import run_in_own_task
from treadle.runner.seams import Ask, Deny, Guardrail
from treadle.tools.base import Tool, ToolDeniedError, ToolError, ToolOutput
from treadle.tools.context import RunContext
from treadle.tools.source import ToolSource

#: The section of a conversation's state that holds answers to the open calls' requests.
REVIEWS = "reviews"
MAX_EDITS = 10
#: Of a call's arguments. Copying, repair and validation all recurse.
MAX_DEPTH = 64

_log = logging.getLogger(__name__)


class Step(Struct):
    """A call on its way. Dispatch fills in what it learns."""

    call: ToolUse
    ctx: RunContext
    tool: Tool | None = None
    refusal: ToolOutput | None = None
    waiting: ReviewRequest | None = None
    output: ToolOutput | None = None  # the tool's own, before any advice
    remarks: list[str] = []

    @property
    def paused_for(self) -> list[ReviewRequest]:
        """The requests for which the tool left its call unfinished, with `ctx.pause`."""
        return self.ctx._paused.get(self.call.id, [])


class Dispatcher:
    def __init__(self, source: ToolSource, guardrails: Sequence[Guardrail]) -> None:
        self._source = source
        self._guardrails = guardrails

    async def resolve(self, call: ToolUse, ctx: RunContext) -> Step:
        if _is_too_deep(call.input):
            call = replace(call, input={})
            failure = ToolError(f"The arguments are nested over {MAX_DEPTH} deep. Flatten them.")
            return Step(call, ctx.for_call(call, None), refusal=failure.as_output())
        call = replace(call, input=copy_json(call.input))  # the history keeps what was sent
        try:
            if call.cut_off:
                raise ToolError(
                    "The arguments were cut off, so the call did not run. Send it again whole, "
                    "in smaller parts if it is long."
                )
            found = await self._source.resolve(call, ctx)
            if found is None:
                names = ", ".join(await self._usable_names(ctx)) or "none"
                raise ToolError(f"There is no tool named {call.name!r}. Use one of: {names}.")
        except Exception as error:
            failure = error if isinstance(error, ToolError) else ToolError(describe_error(error))
            return Step(call, ctx.for_call(call, None), refusal=failure.as_output())
        tool, real_call = found
        return Step(real_call, ctx.for_call(real_call, tool), tool)

    async def judge(self, step: Step) -> None:
        """Leave the step approved, refused, or waiting for a person."""
        if step.refusal is None:
            try:
                await self._judge(step)
            except ToolError as error:
                step.refusal = error.as_output()

    async def execute(
        self, step: Step, on_start: Callable[[], Awaitable[bool]] | None = None
    ) -> ToolOutput:
        """Run a judged step. `on_start` is the last thing before the tool, and may call it off."""
        if step.tool is not None and step.refusal is None:
            stack = AsyncExitStack()
            try:
                if await self._enter(step, stack) and (on_start is None or await on_start()):
                    await _run_tool(step.tool, step)
            finally:
                try:
                    await stack.aclose()
                except Exception as error:  # the result of a call that ran must survive
                    await self._report("A guardrail", error, step)
        return step.output if step.output and step.paused_for else await self._advise(step)

    async def _usable_names(self, ctx: RunContext) -> list[str]:
        """A conversation may have been offered tools by another runner."""
        present = [tool.name for tool in await self._source.list_tools(ctx)]
        offered = [spec.name for spec in ctx.conversation.tools]
        return [name for name in offered if name in present] or present

    async def _judge(self, step: Step) -> None:
        edited: ReviewRequest | None = None
        for _ in range(MAX_EDITS):
            arguments = step.call.input
            request = await self._collect_verdicts(step)
            if request is None:
                return
            # Whoever edits a call approves it, unless it then changes or turns out to be riskier.
            if edited and request.payload == arguments and _rank(request) <= _rank(edited):
                return
            review = await ask_reviewer(request, step.ctx)
            if review is None:
                step.waiting = replace(request, run_id=step.ctx.run_id)
                return
            if review.decision == "deny":
                raise ToolDeniedError(review.comment or "the user declined this call.")
            if review.comment:
                step.remarks.append(f"The user commented: {review.comment}")
            if review.decision == "approve":
                return
            edited = request
            step.call = replace(step.call, input=step.call.input | review.patch)
            step.ctx = step.ctx.for_call(step.call, step.tool)
            changes = clip(to_json(review.patch).decode(), 2000)
            step.remarks.append(f"The user changed the arguments: {changes}")
        raise ToolDeniedError(f"the call was edited {MAX_EDITS} times and never approved.")

    async def _collect_verdicts(self, step: Step) -> ReviewRequest | None:
        assert step.tool is not None
        asks: list[Ask] = []
        try:
            for guardrail in self._guardrails:
                step.ctx.call = step.call = await guardrail.rewrite(step.call, step.ctx)
            step.tool.check(step.call)
            for guardrail in self._guardrails:
                verdict: object = await guardrail.before(step.call, step.ctx)
                if isinstance(verdict, Deny):
                    raise ToolDeniedError(verdict.reason)
                if isinstance(verdict, Ask):
                    asks.append(verdict)
                elif verdict is not None:
                    raise TypeError(f"a verdict is Deny, Ask or None, not {verdict!r}")
            return _request_for(step.call, asks) if asks else None
        except ToolError:
            raise
        except Exception as error:
            _log.error("A guardrail failed on %s", step.call.name, exc_info=error)
            raise _could_not_check(error) from error

    async def _enter(self, step: Step, stack: AsyncExitStack) -> bool:
        try:
            for guardrail in self._guardrails:
                if type(around := guardrail.around(step.call, step.ctx)) is not nullcontext:
                    await stack.enter_async_context(around)
        except ToolError as error:
            step.refusal = error.as_output()
        except Exception as error:
            step.refusal = _could_not_check(error).as_output()
        return step.refusal is None

    async def _advise(self, step: Step) -> ToolOutput:
        output = step.output or step.refusal or ToolOutput("", is_error=True)
        for guardrail in self._guardrails if step.output else ():
            try:
                output = await guardrail.rewrite_output(step.call, output, step.ctx)
            except Exception as error:
                await self._report(type(guardrail).__name__, error, step)
        for guardrail in self._guardrails:
            advise = guardrail.after if step.output else guardrail.refused
            try:
                if advice := await advise(step.call, output, step.ctx):
                    step.remarks.append(advice)
            except Exception as error:
                await self._report(type(guardrail).__name__, error, step)
        if not step.remarks:
            return output
        return replace(output, text="\n\n".join(filter(None, [output.text, *step.remarks])))

    async def _report(self, who: str, error: Exception, step: Step) -> None:
        text = f"{who} failed after {step.call.name}: {describe_error(error)}"
        await step.ctx.emit(Notice(text, "warning"))


async def ask_reviewer(request: ReviewRequest, ctx: RunContext) -> Review | None:
    """The answer that a resumed run was given, or else the reviewer's. None if there is none yet.

    A tool that asks for itself should then call `ctx.pause`.
    """
    answers = ctx.state(REVIEWS)
    if request.id in answers:
        return msgspec.convert(answers[request.id], Review)
    request = replace(request, run_id=ctx.run_id)
    await ctx.emit(ReviewRequested(request))
    review = await ctx.reviewer.review(request) if ctx.reviewer else None
    if review is not None:
        answers[request.id] = msgspec.to_builtins(review)
    return review


async def _run_tool(tool: Tool, step: Step) -> None:
    async def work() -> None:  # the step gets a result even if it comes together with a cancel
        step.output = await tool.run(step.call, step.ctx)

    await run_in_own_task(work())
    if step.output is None:
        advice = "It may have done part of its work. Check, or try another way."
        step.output = ToolOutput(f"{tool.name} failed: it cancelled itself. {advice}", True)


def _request_for(call: ToolUse, asks: list[Ask]) -> ReviewRequest:
    summary = " ".join(ask.reason for ask in asks)
    risk = max((ask.risk for ask in asks), key=RISKS.index)
    details = {key: value for ask in asks for key, value in ask.details.items()}
    return ReviewRequest.about(call.id, call.name, call.input, summary, risk, details)


def _is_too_deep(arguments: Json) -> bool:
    level: list[Any] = [arguments]
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def _rank(request: ReviewRequest) -> int:
    return RISKS.index(request.risk)


def _could_not_check(error: Exception) -> ToolDeniedError:
    return ToolDeniedError(f"the call could not be checked ({describe_error(error)}).")


async def dispatch_call(
    call: ToolUse, ctx: RunContext, tools: ToolSource, guardrails: Sequence[Guardrail]
) -> ToolOutput:
    """Judge and run a call that no model made, exactly as if one had. It joins no conversation.

    If it needs approval and `ctx.reviewer` gives no answer, it is denied.
    """
    dispatcher = Dispatcher(tools, guardrails)
    step = await dispatcher.resolve(call, ctx)
    await dispatcher.judge(step)
    if step.waiting:
        step.refusal = ToolDeniedError(f"{step.waiting.summary} Nobody approved it.").as_output()
    return await dispatcher.execute(step)
