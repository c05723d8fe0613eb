"""Plain functions as seams, settings, and set-ups that must not pass in silence."""

from pathlib import Path

import pytest

from treadle import (
    Ask,
    AskBefore,
    ConfigError,
    Conversation,
    Deny,
    Guardrail,
    ModelSettings,
    RunContext,
    Runner,
    Steering,
    guarded,
    tool,
)
from treadle.testing import Recorder, ScriptedProvider, call


@tool(name="pay")
def send_money(amount: int = 1) -> str:
    return "Paid."


def look() -> str:
    return "Seen."


async def test_plain_functions_serve_as_seams():
    async def greeting(ctx: RunContext[str]):
        return f"The user is {ctx.deps}."

    heard = []
    model = ScriptedProvider(call("pay", amount=9), "Long answer.", "Ok.")
    runner = Runner(
        model,
        system=["Be brief.", greeting, lambda: None],
        tools=[send_money],
        guardrails=[lambda call: Ask("Sure?") if call.input["amount"] > 5 else None],
        reviewer=lambda request: request.deny("No."),
        gates=[lambda reply, ctx: "Shorter." if len(reply.text) > len(ctx.deps) else None],
        sinks=[heard.append],
    )
    result = await runner.run("go", deps="Kim")
    assert (result.text, heard[-1].type) == ("Ok.", "done")
    assert model.requests[0].system == "Be brief.\n\nThe user is Kim."
    assert model.requests[1].messages[-1].results[0].output == "Denied: No."


@pytest.mark.parametrize("role", ["gates", "input_guards", "output_guards", "system"])
@pytest.mark.parametrize("returned", [True, False])
async def test_a_function_that_returns_a_bool_is_an_error(role, returned):
    runner = Runner(ScriptedProvider("Hi."), **{role: [lambda value: returned]})
    assert f"returned {returned}" in (await runner.run("go")).error


@pytest.mark.parametrize(
    "options",
    [
        {"gates": [lambda: None]},
        {"sinks": [Recorder]},
        {"system": 3},
        {"limits": 5},
        {"model_settings": {"temperature": 0}},
    ],
)
def test_a_part_that_cannot_work_is_refused_when_the_runner_is_made(options):
    with pytest.raises(TypeError):
        Runner(ScriptedProvider(), **options)


@pytest.mark.parametrize("prompt", [{"role": "user"}, b"%PDF", ["Read", Path("a.pdf")]])
async def test_what_is_no_prompt_is_refused(prompt):
    with pytest.raises(TypeError, match="a prompt is text"):
        await Runner(ScriptedProvider("Hi.")).run(prompt)


def no_secrets(text):
    return Deny("It has a secret.") if "secret" in text else None


def test_a_guardrail_that_overrides_nothing_is_named(caplog):
    class Misspelt(Guardrail):
        async def befor(self, call, ctx): ...

    Runner(ScriptedProvider(), guardrails=[Misspelt(), AskBefore({})])
    assert [message[:23] for message in caplog.messages] == ["Misspelt guards nothing"]


async def test_blocked_input_reaches_neither_the_model_nor_the_history():
    steering = Steering()

    def steer():
        steering.send("a secret")

    model = ScriptedProvider(call("steer"), "Hi.")
    runner = Runner(model, tools=[steer], input_guards=[no_secrets])
    for prompt, requests in (("my secret", 0), ("go", 1)):
        result = await runner.run(prompt, inboxes=[steering])
        assert (result.reason, result.cause) == ("blocked", "input_guard")
        assert len(model.requests) == requests and b"secret" not in result.conversation.to_json()


async def test_blocked_output_is_in_no_event_and_is_still_paid_for():
    guard = [lambda text: Deny("No.") if "42" in text else None]
    runner = Runner(ScriptedProvider("The code is <42>.", "All is well."), output_guards=guard)
    *events, done = [event async for event in runner.stream("go")]
    assert (done.cause, done.text) == ("output_guard", "") and done.result.usage.output_tokens
    assert "<42>" not in repr(events) + repr(done.result.conversation)
    passed = [e.text async for e in runner.stream("go") if e.type == "text_delta"]
    assert passed == ["All is well."]


@pytest.mark.parametrize(("key", "name"), [(send_money, "pay"), (look, "look"), ("pay", "pay")])
async def test_ask_before_takes_a_tool_a_function_or_a_name(key, name):
    guardrails = [AskBefore({key: "high"})]
    runner = Runner(ScriptedProvider(call(name)), tools=[send_money, look], guardrails=guardrails)
    assert (await runner.run("go")).reason == "paused"


async def test_ask_before_stops_a_run_for_a_name_that_matches_nothing():
    model = ScriptedProvider(call("pay"), "Paid.")
    misspelt = AskBefore({"pya": "high"})
    for runner in (
        Runner(model, tools=[send_money], guardrails=[misspelt]),
        Runner(model, tools=guarded([send_money], misspelt)),
    ):
        result = await runner.run("go")
        assert (result.cause, model.requests) == ("config", []) and "'pya'" in result.error
    shared = [AskBefore({"pya": "high"}, missing_ok=True)]
    assert (await Runner(model, tools=[send_money], guardrails=shared).run("go")).text == "Paid."


async def test_reviews_beside_a_new_prompt_are_not_dropped():
    guardrails = [AskBefore({"pay": "low"})]
    runner = Runner(ScriptedProvider(call("pay")), tools=[send_money], guardrails=guardrails)
    paused = await runner.run("go")
    with pytest.raises(ConfigError, match="would be lost"):
        await runner.run(
            "and", conversation=paused.conversation, reviews=[paused.pending[0].approve()]
        )


async def test_a_run_overrides_the_model_and_some_settings():
    own, other = ScriptedProvider(), ScriptedProvider("Hi.")
    runner = Runner(own, model_settings=ModelSettings(temperature=1, seed=7), max_output_tokens=9)
    await runner.run("go", model=other, model_settings=ModelSettings(temperature=0))
    [request] = other.requests
    assert request.settings == ModelSettings(temperature=0, seed=7)
    assert (request.max_output_tokens, own.requests) == (9, [])


async def test_tool_choice_forces_one_call_even_across_a_pause():
    model = ScriptedProvider(then=lambda r: call("pay") if r.settings.forces_a_call else "Done.")
    runner = Runner(
        model,
        tools=[send_money],
        guardrails=[AskBefore({"pay": "low"})],
        model_settings=ModelSettings(tool_choice="required"),
    )
    paused = await runner.run("go")
    done = await runner.run(conversation=paused.conversation, reviews=[paused.pending[0].approve()])
    assert (done.text, len(model.requests)) == ("Done.", 2)
    wrong = await runner.run("go", model_settings=ModelSettings(tool_choice="pya"))
    assert wrong.error == "tool_choice is 'pya', but the tools are: pay"


@pytest.mark.parametrize(
    ("refresh", "system", "warned"), [("warn", "Old.", 1), ("never", "Old.", 0), ("run", "New.", 0)]
)
async def test_a_stored_chat_with_a_new_prompt_and_tools(refresh, system, warned, caplog):
    model = ScriptedProvider(then="Hi.")
    first = await Runner(model, system="Old.", tools=[look]).run("one")
    stored = Conversation.from_json(first.conversation.to_json())
    same = await Runner(model, system="Old.", tools=[look], refresh=refresh).run(
        "two", conversation=stored
    )
    assert (same.warnings, same.conversation.context) == ([], 0)
    changed = Runner(model, system=lambda: "New.", tools=[look, send_money], refresh=refresh)
    result = await changed.run("two", conversation=stored)
    request = model.requests[-1]
    assert (request.system, len(request.tools)) == (system, 1 + (system == "New."))
    assert len(request.messages) == 3 and len(result.warnings) == warned
    assert ("the system prompt, the tool pay" in caplog.text) == warned


async def test_a_change_between_rounds_takes_effect_if_asked():
    def unlock():
        runner.tools.add(send_money)

    model = ScriptedProvider(call("unlock"), call("pay"), "Done.")
    runner = Runner(model, tools=[unlock], refresh="round")
    result = await runner.run("go")
    assert [len(request.tools) for request in model.requests] == [1, 2, 2]
    assert result.conversation.context == 1
