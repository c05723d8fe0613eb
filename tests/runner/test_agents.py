"""Hand-offs, and runners as tools."""

import asyncio
import dataclasses

import pytest

from treadle import Ask, AskBefore, ConfigError, Conversation, Deny, Limits, Runner, guarded, tool
from treadle.checkpoint import MemoryStore
from treadle.runner import Checkpointed
from treadle.testing import Recorder, ScriptedProvider, call


@pytest.fixture
def ledger():
    return []


@pytest.fixture
def pay(ledger):
    @tool
    def pay(amount: int) -> str:
        ledger.append(amount)
        return f"Paid {amount}."

    return pay


def last_results(request):
    return " ".join(result.output for result in request.messages[-1].results)


async def test_a_handoff_changes_the_model_prompt_and_tools_for_later_turns_too(pay):
    model = ScriptedProvider("Refunded.", call("transfer_to_triage"))
    billing = Runner(model, name="billing", description="Refunds.", system="Bill.", tools=[pay])
    front = ScriptedProvider(call("transfer_to_billing"), "Anything else?")
    heard = Recorder()
    triage = Runner(front, name="triage", system="Route.", handoffs=[billing], sinks=[heard])
    billing.add_handoffs(triage)
    first = await triage.run("Refund me.")
    assert (first.agent, first.text, first.rounds) == ("billing", "Refunded.", 2)
    assert "Refunds." in front.requests[0].tools[0].description
    request = model.requests[0]
    assert (request.system, request.tools[0].name) == ("Bill.", "pay")
    assert request.messages[0].text == "Refund me."
    stored = Conversation.from_json(first.conversation.to_json())
    second = await triage.run("Thanks.", conversation=stored)
    assert (second.agent, second.text, second.warnings) == ("triage", "Anything else?", [])
    assert [e.target for e in heard.events if e.type == "handoff"] == ["billing", "triage"]


async def test_a_handoff_beside_other_calls_and_a_second_handoff_survives_a_pause(pay, ledger):
    chosen = ScriptedProvider(last_results)
    agents = [Runner(chosen, name="a"), Runner(ScriptedProvider(), name="b")]
    calls = [call("transfer_to_a"), call("pay", amount=1), call("transfer_to_b")]
    guardrails = [AskBefore({pay: "low"})]
    triage = Runner(ScriptedProvider(calls), tools=[pay], handoffs=agents, guardrails=guardrails)
    paused = await triage.run("go")
    done = await triage.run(conversation=paused.conversation, reviews=[paused.pending[0].approve()])
    assert (done.agent, ledger) == ("a", [1]) and "It can go to b later" in done.text


async def test_the_first_runners_guards_and_both_budgets_bind_after_a_handoff(pay, ledger):
    def team(own_rounds, **options):
        model = ScriptedProvider(then=call("pay", amount=1))
        billing = Runner(model, name="billing", tools=[pay], limits=Limits(rounds=own_rounds))
        return Runner(ScriptedProvider(call("transfer_to_billing")), handoffs=[billing], **options)

    assert (await team(9, guardrails=[AskBefore({pay: "low"})]).run("go")).reason == "paused"
    assert not ledger
    assert (await team(9, limits=Limits(rounds=3)).run("go")).rounds == 3
    assert (await team(4).run("go")).rounds == 5


async def test_a_specialists_input_guard_reads_the_words_that_led_to_it():
    guards = [lambda text: Deny("No.") if "secret" in text else None]
    billing = Runner(ScriptedProvider(), name="billing", input_guards=guards)
    triage = Runner(
        ScriptedProvider(call("transfer_to_billing")), name="triage", handoffs=[billing]
    )
    result = await triage.run("my secret")
    assert (result.cause, result.agent, billing.provider.requests) == ("input_guard", "triage", [])


async def test_a_child_that_pauses_outside_a_run_is_denied(pay, ledger):
    model = ScriptedProvider(call("pay", amount=1))
    child = Runner(model, name="c", tools=[pay], guardrails=[AskBefore({pay: "low"})])
    output = await guarded(child.as_tool()).call("c", {"prompt": "Pay."})
    assert (output.outcome, ledger) == ("denied", [])


async def test_handoffs_need_distinct_names_and_a_run_can_choose_who_answers():
    with pytest.raises(ConfigError, match="needs a name"):
        Runner(ScriptedProvider(), handoffs=[Runner(ScriptedProvider())])
    a = Runner(ScriptedProvider("From a."), name="a")
    triage = Runner(ScriptedProvider(), handoffs=[a])
    assert (await triage.run("go", hand_to="a")).text == "From a."
    with pytest.raises(ConfigError, match="The agents are: a"):
        await triage.run("go", hand_to="b")
    triage.add_handoffs(Runner(a.provider, name="b", handoffs=[Runner(a.provider, name="a")]))
    with pytest.raises(ConfigError, match="two runners"):
        await triage.run("go")


async def test_a_runner_as_a_tool_gives_typed_output_and_shares_deps_and_budget():
    @dataclasses.dataclass
    class Fact:
        year: int

    child = Runner(ScriptedProvider(then='{"year": 1814}'), system=lambda ctx: ctx.deps)
    model = ScriptedProvider(then=lambda r: last_results(r) or call("history", prompt="When?"))
    parent = Runner(model, tools=[child.as_tool("history", output=Fact)])
    result = await parent.run("go", deps="Norway")
    assert (result.text, result.rounds) == ('{"year":1814}', 3)
    assert child.provider.requests[0].system == "Norway" and not result.conversation.state
    assert (await parent.run("go", deps="", limits=Limits(rounds=2))).cause == "rounds"


async def test_a_runner_without_a_model_borrows_one():
    desk = Runner(name="desk", tools=[Runner(name="helper").as_tool()])
    model = ScriptedProvider(
        call("transfer_to_desk"), call("helper", prompt="x"), "Hi.", last_results
    )
    assert (await Runner(model, handoffs=[desk]).run("go")).text == "Hi."
    assert "has no model" in (await desk.run("go")).error


async def test_a_child_that_is_blocked_is_a_failed_call():
    child = Runner(ScriptedProvider(), name="c", input_guards=[lambda text: Deny("Off topic.")])
    parent = Runner(ScriptedProvider(call("c", prompt="x"), last_results), tools=[child.as_tool()])
    assert (await parent.run("go")).text == "c stopped early (blocked): Off topic."


def relay(name, inner, *calls, **options):
    """A runner that makes `calls` and reports their results, in whichever process."""
    model = ScriptedProvider(then=lambda request: last_results(request) or list(calls))
    return Runner(model, name=name, tools=inner, **options)


async def test_a_grandchilds_approvals_pause_the_whole_run_and_nothing_is_redone(pay, ledger):
    def build():
        ask = [lambda c: Ask("Sure?") if c.input["amount"] > 1 else None]
        clerk = relay("clerk", [pay], *(call("pay", amount=n) for n in (1, 2, 3)), guardrails=ask)
        manager = relay("manager", [clerk.as_tool()], call("clerk", prompt="Pay."))
        after = call("pay", amount=9)
        return relay("boss", [manager.as_tool(), pay], call("manager", prompt="Go."), after)

    async with MemoryStore() as store:
        paused = await Checkpointed(build(), store).run("go", run_id="r")
        two, three = paused.pending
        assert (two.agent, two.run_id, two.checkpoint_id) == ("clerk", "r", paused.checkpoint.id)
        again = await Checkpointed(build(), store).resume("r", reviews=[two.approve()])
        assert (again.pending, ledger) == ([three], [1, 2])
        done = await Checkpointed(build(), store).resume("r", reviews=[three.deny("No.")])
    assert (done.text, done.rounds) == ("Paid 1. Paid 2. Denied: No. Paid 9.", 6)


async def test_a_crash_at_any_step_of_a_child_repeats_no_call(pay, ledger):
    child = relay("clerk", [pay], call("pay", amount=1))
    parent = relay("boss", [child.as_tool()], call("clerk", prompt="Pay."))
    async with MemoryStore() as store:
        await Checkpointed(parent, store).run("go", run_id="r")
        endings = []
        for checkpoint in await store.history("r"):
            ledger.clear()
            fork = await store.fork("r", checkpoint.id)
            text = (await Checkpointed(parent, store).resume(fork.run_id)).text
            endings.append((text[:7], len(ledger)))
    assert list(dict.fromkeys(endings)) == [("Paid 1.", 1), ("Interru", 0), ("Paid 1.", 0)]


async def test_children_that_run_together_all_pause(pay):
    both = asyncio.Barrier(2)

    async def turn(request):
        if not request.messages[-1].results:
            await both.wait()
        return last_results(request) or call("pay", amount=int(request.messages[0].text))

    child = Runner(ScriptedProvider(then=turn), tools=[pay], guardrails=[AskBefore({pay: "low"})])
    tools = [child.as_tool("c", read_only=True)]
    parent = relay("boss", tools, call("c", prompt="1"), call("c", prompt="2"))
    paused = await parent.run("go")
    reviews = [request.approve() for request in paused.pending]
    done = await parent.run(conversation=paused.conversation, reviews=reviews)
    assert done.text == "Paid 1. Paid 2."
