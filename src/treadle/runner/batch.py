"""The calls of one reply: their order, and the record that is written ahead of them."""

import asyncio

from treadle.llm.conversation import Conversation
from treadle.llm.events import Notice
from treadle.llm.messages import ToolResult, ToolUse
from treadle.review.types import ReviewRequest
from treadle.runner.dispatch import REVIEWS, Dispatcher, Step
from treadle.runner.events import ToolEnd, ToolStart
from treadle.tools.base import ToolOutput
from treadle.tools.context import CALLS, RunContext

MAX_PARALLEL = 16
OUTCOME_UNKNOWN = (
    "Interrupted, outcome unknown: the call may have done all, part or none of its work. "
    "Check before you repeat it."
)
NOT_RUN = "Not run: the turn ended before this call started."
_INTERRUPTED = ToolOutput(OUTCOME_UNKNOWN, is_error=True, failure="interrupted")


async def run_batch(dispatcher: Dispatcher, ctx: RunContext) -> list[ReviewRequest]:
    """Carry out the open calls that have no result. Returns the requests that hold some up."""
    calls = [c for c in ctx.conversation.open_calls if not ctx.conversation.progress.get(c.id)]
    running: list[asyncio.Task[None]] = []
    waiting: list[ReviewRequest] = []
    begun: list[Step] = []
    try:
        for call in calls:
            step = await dispatcher.resolve(call, ctx)
            parallel = len(calls) > 1 and step.tool is not None and step.tool.parallel
            if not parallel or len(running) >= MAX_PARALLEL:
                await _join(running)
            if ctx.ending:
                break
            if call.id in ctx.conversation.progress and not await _may_repeat(step):
                continue
            await dispatcher.judge(step)
            if _called_off(ctx) and step.refusal is None:
                break
            if step.waiting:
                waiting.append(step.waiting)
                continue
            if waiting or any(each.paused_for for each in begun):
                continue  # it may depend on the call that waits, so it waits too
            begun.append(step)
            if parallel:
                running.append(asyncio.create_task(_carry_out(dispatcher, step)))
            else:
                await _carry_out(dispatcher, step)
        await _join(running)
    finally:
        for task in running:
            task.cancel()
        if running:
            await asyncio.gather(*running, return_exceptions=True)
    return [*(request for each in begun for request in each.paused_for), *waiting]


def close_batch(conversation: Conversation) -> list[ToolResult]:
    """A result for each open call, in the calls' order, whatever became of it."""
    progress = conversation.progress
    results = [
        progress.get(call.id) or ToolResult(call.id, _excuse(call, conversation), is_error=True)
        for call in conversation.open_calls
    ]
    conversation.progress = {}
    conversation.state.pop(REVIEWS, None)
    conversation.state.pop(CALLS, None)
    return results


def _excuse(call: ToolUse, conversation: Conversation) -> str:
    return OUTCOME_UNKNOWN if call.id in conversation.progress else NOT_RUN


def _called_off(ctx: RunContext) -> bool:
    """Any other ending lets the step in hand finish."""
    return ctx.ending is not None and ctx.ending.reason == "cancelled"


async def _join(running: list[asyncio.Task[None]]) -> None:
    if running:
        # Not `gather`, which would cancel them itself: a second cancel cuts a clean-up short.
        await asyncio.wait(running)
        for task in running:
            task.result()
        running.clear()


async def _may_repeat(step: Step) -> bool:
    """Decide about a call that an earlier run started and never finished."""
    call = step.call
    if step.ctx.conversation.state.get(CALLS, {}).get(call.id, {}).get("paused"):
        return True
    if step.tool is not None and step.tool.repeatable:
        await step.ctx.emit(Notice(f"{call.name} was interrupted, and is safe to run again."))
        return True
    await step.ctx.emit(ToolStart.of(call, step.tool))
    await _finish(step, _INTERRUPTED)
    return False


async def _carry_out(dispatcher: Dispatcher, step: Step) -> None:
    call = step.call
    progress = step.ctx.conversation.progress
    start = ToolStart.of(call, step.tool)
    started = False

    async def write_ahead() -> bool:
        nonlocal started
        progress[call.id] = None
        started = True
        step.ctx.conversation.state.get(CALLS, {}).get(call.id, {}).pop("paused", None)
        await step.ctx.emit(start)
        if _called_off(step.ctx):
            step.refusal = ToolOutput(NOT_RUN, is_error=True, failure="interrupted")
        return step.refusal is None

    try:
        output = await dispatcher.execute(step, write_ahead)
    except asyncio.CancelledError:
        if started:
            await _finish(step, step.output or _INTERRUPTED)
        raise
    if not started:
        await step.ctx.emit(start)
    if not step.paused_for:
        await _finish(step, output)


async def _finish(step: Step, output: ToolOutput) -> None:
    call = step.call
    result = ToolResult(call.id, output.text, output.is_error, output.images)
    step.ctx.conversation.progress[call.id] = result
    end = ToolEnd(
        call.id,
        call.name,
        result.output,
        result.is_error,
        output.details,
        output.summary,
        output.outcome,
    )
    vars(end)["exception"] = output.exception
    await step.ctx.emit(end)
