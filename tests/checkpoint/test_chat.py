import asyncio
import json

import pytest

from treadle import AskBefore, Chat, Deny, Limits, Runner
from treadle.checkpoint import MemoryStore, PostgresStore, SQLiteStore
from treadle.runner import server_sent_events
from treadle.testing import ScriptedProvider, call


def pay() -> str:
    return "Paid."


def answer(request):
    last = request.messages[-1]
    if last.results:
        return last.results[0].output
    return call("pay") if "pay" in last.text else f"You said {last.text}"


def build(**options):
    guardrails = [AskBefore({pay: "high"})]
    return Runner(ScriptedProvider(then=answer), tools=[pay], guardrails=guardrails, **options)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_turns_streams_and_approvals_across_clients(database, request, tmp_path):
    def connect():
        if database == "sqlite":
            return SQLiteStore(tmp_path / "chats.db")
        return PostgresStore(request.getfixturevalue("postgres_url"))

    async with connect() as store:
        chat = Chat(build(limits=Limits(rounds=9)), store, "c")
        assert (await chat.load()).status is None
        await chat.send("one")
        *_, done = [event async for event in chat.stream("pay")]
        assert (done.result.rounds, done.result.pending[0].run_id) == (1, "c")
    async with connect() as store:
        chat = Chat(build(), store, "c")
        [waiting] = (await chat.load()).pending
        for _ in range(2):  # the button is clicked twice
            *_, done = [event async for event in chat.stream(reviews=[waiting.approve()])]
            assert done.text == "Paid."
        await chat.send("two")
        shown = json.loads((await chat.load()).to_json())
        said = ["one", "You said one", "pay", "Paid.", "two", "You said two"]
        assert ([m["text"] for m in shown["messages"]], shown["pending"]) == (said, [])
        fork = await store.fork("c", waiting.checkpoint_id)
        other = await Chat(build(), store, fork.run_id).send(reviews=[waiting.deny("No.")])
        assert other.text == "Denied: No."


async def test_a_turn_outlives_its_reader_and_a_second_is_refused_meanwhile():
    release = asyncio.Event()
    finished = asyncio.Event()

    async def slow(request):
        await release.wait()
        return "Late."

    async with MemoryStore() as store:
        chat = Chat(Runner(ScriptedProvider(slow)), store, "c")
        events = chat.stream("one", sinks=[lambda e: e.type == "done" and finished.set()])
        await anext(events)
        await events.aclose()
        [line] = [line async for line in server_sent_events(chat.stream("two"))]
        assert json.loads(line.removeprefix(b"data: "))["cause"] == "refused"
        release.set()
        await finished.wait()
        assert [m["text"] for m in (await chat.load()).messages] == ["one", "Late."]


async def test_a_blocked_prompt_leaves_the_approval_waiting():
    runner = build(input_guards=[lambda text: Deny("No.") if "bad" in text else None])
    async with MemoryStore() as store:
        chat = Chat(runner, store, "c")
        paused = await chat.send("pay")
        assert (await chat.send("bad")).cause == "input_guard"
        assert (await chat.load()).pending == paused.pending
        assert (await chat.send(reviews=[paused.pending[0].approve()])).text == "Paid."
