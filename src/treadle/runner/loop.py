"""The loop: prepare, request, run tools, repeat. A new feature is a seam, never a branch here."""

from treadle.llm.events import Notice
from treadle.llm.messages import Message
from treadle.llm.provider import ProviderError, Reply
from treadle.runner.batch import run_batch
from treadle.runner.run import Run

MAX_OVERFLOWS = 3


async def loop(run: Run) -> None:
    """Take the run from where its conversation stands to an ending."""
    ctx = run.ctx
    conversation = run.conversation
    await run.check_price()
    if not run.outbox:  # no prompt: pick up where an earlier run stopped
        if conversation.open_calls:
            await _run_tools(run)
        elif conversation.messages[-1].role == "assistant" and not conversation.notes:
            await _finish(run, Reply(conversation.messages[-1]))
    while not ctx.ending:
        await _prepare(run)
        reply = None if ctx.ending else await _request(run)
        if reply is None:
            break
        if reply.stop == "refusal":
            ctx.note("Your last reply was stopped as a refusal.")
            ctx.stop("blocked", "refusal", _with_detail("the model refused", reply))
        elif reply.message.calls:
            await _run_tools(run)
        elif reply.stop != "pause":
            await _finish(run, reply)


async def _prepare(run: Run) -> None:
    ctx = run.ctx
    if spent := ctx.budget.spent():
        ctx.stop("limit", *spent)
        return
    if not run.warned and (left := ctx.budget.nearly_spent()):
        run.warned = True
        ctx.note(f"Only {left} left. Wrap up now: say what is done and what remains.")
        if ctx.budget.first_warning():
            await run.emit(Notice(f"Only {left} left.", "warning"))
    for inbox in run.inboxes:
        run.outbox += await inbox.take(ctx)
    await run.send_outbox()
    await run.open_context()
    if await run.compact("pressure"):
        await run.send_outbox()  # what seams have to tell the new context


async def _request(run: Run) -> Reply | None:
    ctx = run.ctx
    overflows = 0
    while not ctx.ending:
        if spent := ctx.budget.spent():  # compaction, or a child, may have used the rest
            ctx.stop("limit", *spent)
            break
        try:
            return await run.request()
        except ProviderError as error:
            overflows += 1
            if error.kind != "overflow" or overflows > MAX_OVERFLOWS:
                raise
            if not await run.compact("overflow"):
                raise
    return None


async def _run_tools(run: Run) -> None:
    run.pending = await run_batch(run.lineup.dispatcher, run.ctx)
    if run.pending:
        run.ctx.stop("paused", "review", run.pending[0].summary)


async def _finish(run: Run, reply: Reply) -> None:
    """End the run, unless an inbox or a gate has more for the model."""
    ctx = run.ctx
    run.text = reply.message.text
    if reply.stop == "output_tokens":
        ctx.note("Your last reply was cut off at the output limit.")
        ctx.stop(
            "limit",
            "output_tokens",
            _with_detail("the reply was cut off at the output limit", reply),
        )
    elif not (
        await _await_arrivals(run)
        or await _ask_gates(run, reply.message)
        or await _await_arrivals(run)  # again, because gates take time
    ):
        ctx.stop("completed")


def _with_detail(reason: str, reply: Reply) -> str:
    return f"{reason}: {reply.detail}" if reply.detail else reason


async def _ask_gates(run: Run, reply: Message) -> bool:
    for gate in run.gates:
        if objection := await gate.check(reply, run.ctx):
            run.ctx.note(objection)
        if objection or run.ctx.ending:
            return True
    return False


async def _await_arrivals(run: Run) -> bool:
    ctx = run.ctx
    while expecting := [inbox for inbox in run.inboxes if inbox.expecting(ctx)]:
        for inbox in expecting:
            run.outbox += await inbox.take(ctx)
        if run.outbox:
            return True
        await run.wait_for_any(expecting)
    return False
