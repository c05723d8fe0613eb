"""Cancelling a run wherever it is, among tools and seams that do not play along."""

import asyncio
import contextlib

import pytest

from treadle import CancelHandle, Limits, Runner, tool
from treadle.review import Policy
from treadle.runner import AskBefore, Sink
from treadle.testing import Recorder, ScriptedProvider, call


class On(Sink):
    def __init__(self, kind, act):
        self.kind, self.act = kind, act

    async def emit(self, event, conversation):
        if event.type == self.kind:
            await self.act()


def outputs(result):
    return [each.output for message in result.conversation.messages for each in message.results]


async def forever():
    await asyncio.Event().wait()


@pytest.fixture
def pay():
    @tool
    async def pay():
        pay.times += 1

    pay.times = 0
    return pay


@pytest.mark.parametrize("how", ["handle", "task", "time"])
async def test_a_tool_that_swallows_the_cancel_does_not_keep_the_run_going(pay, how):
    cancel = CancelHandle()

    async def stubborn():
        {"handle": cancel.cancel, "task": running.cancel, "time": bool}[how]()
        with contextlib.suppress(asyncio.CancelledError):
            await forever()

    model = ScriptedProvider([call("stubborn"), call("pay")], then="done")
    runner = Runner(
        model, tools=[stubborn, pay], limits=Limits(seconds=0.3 if how == "time" else 60)
    )
    running = asyncio.create_task(runner.run("go", cancel=cancel))
    await asyncio.wait([running])
    assert running.cancelled() if how == "task" else running.result().reason != "completed"
    assert pay.times == 0 and len(model.requests) <= 1


async def test_a_tool_that_will_not_stop_is_left_behind(monkeypatch):
    monkeypatch.setattr("treadle.runner.own_task.GRACE_SECONDS", 0.01)
    cancel, released = CancelHandle(), asyncio.Event()

    async def deaf():
        cancel.cancel()
        while not released.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await released.wait()

    result = await Runner(ScriptedProvider(call("deaf")), tools=[deaf]).run("go", cancel=cancel)
    released.set()
    assert result.reason == "cancelled" and "outcome unknown" in outputs(result)[0]


async def test_a_cancelled_error_of_a_tools_own_is_its_failure():
    async def careless():
        raise asyncio.CancelledError

    result = await Runner(ScriptedProvider(call("careless"), "ok"), tools=[careless]).run("go")
    assert result.reason == "completed" and "careless failed" in outputs(result)[0]


async def test_a_cancelled_error_of_a_seams_own_is_the_runs_failure(pay):
    async def careless(request):
        raise asyncio.CancelledError

    runner = Runner(
        ScriptedProvider(call("pay")), tools=[pay], guardrails=[AskBefore({"pay": "low"})]
    )
    result = await asyncio.create_task(runner.run("go", reviewer=Policy(careless)))
    assert (result.reason, result.cause, pay.times) == ("error", "exception", 0)


async def test_a_failed_task_group_in_a_tool_does_not_spoil_a_later_cancel():
    cancel = CancelHandle()

    async def fail():
        raise ValueError

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    async def hang(request):
        cancel.cancel()
        await forever()

    runner = Runner(ScriptedProvider(call("fan_out"), hang), tools=[fan_out])
    assert (await asyncio.create_task(runner.run("go", cancel=cancel))).reason == "cancelled"


async def test_parallel_calls_are_cancelled_once_and_may_clean_up():
    cancel, started, cleaned = CancelHandle(), [], []

    @tool(read_only=True)
    async def hold(steps: int):
        started.append(steps)
        if len(started) == 2:
            cancel.cancel()
        try:
            await forever()
        finally:
            for _ in range(steps):
                await asyncio.sleep(0)
            cleaned.append(steps)

    model = ScriptedProvider([call("hold", steps=0), call("hold", steps=50)])
    await Runner(model, tools=[hold]).run("go", cancel=cancel)
    assert cleaned == [0, 50]


async def test_a_tool_that_finishes_as_the_run_is_cancelled_keeps_its_result():
    cancel = CancelHandle()

    async def last():
        cancel.cancel()
        return "paid"

    result = await Runner(ScriptedProvider(call("last")), tools=[last]).run("go", cancel=cancel)
    assert (result.reason, outputs(result)) == ("cancelled", ["paid"])


@pytest.mark.parametrize("kind", ["assistant_message", "review_request", "tool_start"])
async def test_no_call_starts_after_a_cancel(pay, kind):
    cancel = CancelHandle()

    async def stop():
        cancel.cancel()

    runner = Runner(
        ScriptedProvider(call("pay"), then="done"),
        tools=[pay],
        guardrails=[AskBefore({"pay": "low"})],
        reviewer=Policy(lambda request: request.approve()),
    )
    result = await runner.run("go", cancel=cancel, sinks=[On(kind, stop)])
    assert (result.reason, pay.times) == ("cancelled", 0)


@pytest.mark.parametrize("approves", [True, False])
async def test_a_reviewer_that_swallows_the_cancel_decides_nothing(pay, approves):
    cancel = CancelHandle()

    async def decide(request):
        cancel.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        return request.approve() if approves else None

    guardrails = [AskBefore({"pay": "low"})]
    runner = Runner(ScriptedProvider(call("pay"), then="done"), tools=[pay], guardrails=guardrails)
    result = await runner.run("go", cancel=cancel, reviewer=Policy(decide))
    assert (result.reason, pay.times) == ("cancelled", 0)
    assert outputs(result)[0].startswith("Not run")


@pytest.mark.parametrize("kind", ["user_message", "assistant_message", "tool_start", "tool_end"])
async def test_a_cancel_inside_one_sink_hides_nothing_from_the_next(pay, kind):
    cancel, heard = CancelHandle(), Recorder()

    async def hang_once():
        if not cancel.cancelled:
            cancel.cancel()
            await forever()

    model = ScriptedProvider(call("pay"), then="done")
    result = await Runner(model, tools=[pay]).run(
        "go", cancel=cancel, sinks=[On(kind, hang_once), heard]
    )
    kinds = [event.type for event in heard.events]
    assert kind in kinds and kinds.count("tool_start") == kinds.count("tool_end")
    assert kinds.count("usage") == len(model.requests)
    assert bool(result.usage.total_tokens) == bool(model.requests)


async def test_a_second_cancel_still_ends_with_done():
    heard = Recorder()

    async def cancel_and_hang():
        running.cancel()
        await forever()

    sinks = [On("text_delta", cancel_and_hang), On("assistant_message", cancel_and_hang), heard]
    running = asyncio.create_task(Runner(ScriptedProvider("a b"), sinks=sinks).run("go"))
    await asyncio.wait([running])
    assert running.cancelled() and heard.events[-1].type == "done"


@pytest.mark.parametrize("kind", ["assistant_message", "tool_start"])
async def test_nothing_runs_after_a_reader_breaks_off(pay, kind):
    model = ScriptedProvider(call("pay"), then="done")
    async with contextlib.aclosing(Runner(model, tools=[pay]).stream("go")) as events:
        async for event in events:
            if event.type == kind:
                break
        for _ in range(100):
            await asyncio.sleep(0)
    assert (pay.times, len(model.requests)) == (0, 1)
