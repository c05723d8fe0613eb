"""Maps, streams, nested workflows and questions."""

import asyncio
import dataclasses

import pytest

from treadle import Ask, Runner
from treadle.checkpoint import MemoryStore
from treadle.testing import ScriptedProvider
from treadle.workflow import END, START, Graph, GraphError, NodeContext


@dataclasses.dataclass
class Word:
    text: str


@pytest.fixture
async def store():
    async with MemoryStore() as store:
        yield store


def alone(add, work, name="flow", **options):
    graph = Graph(name)
    graph.edge(START, getattr(graph, add)(work, **options), END)
    return graph.compile()


async def test_a_map_keeps_the_order_and_its_concurrency_and_is_one_step():
    running = []
    most = 0

    async def shout(word: Word) -> Word:
        nonlocal most
        running.append(word)
        most = max(most, len(running))
        for _ in range(int(word.text) % 7):
            await asyncio.sleep(0)
        running.remove(word)
        return Word(word.text + "!")

    workflow = alone("map", shout, concurrency=3)
    result = await workflow.run([Word(str(n)) for n in range(200)])
    assert (result.unwrap(), most) == ([Word(f"{n}!") for n in range(200)], 3)
    assert (await workflow.run([])).output == []
    assert "bad value for shout(word)" in (await workflow.run("abc")).error


async def test_a_failed_item_is_named_and_only_unfinished_ones_run_again(store):
    seen = []

    def halve(n: int) -> int:
        seen.append(n)
        return n // (seen != [2, 4]) // 2

    workflow = alone("map", halve, concurrency=1)
    failed = await workflow.run([2, 4, 6], store=store, run_id="r")
    assert failed.error.startswith("halve[1]: ZeroDivisionError")
    assert ((await workflow.resume("r", store=store)).output, seen) == ([1, 2, 3], [2, 4, 4, 6])


async def test_a_crash_at_any_step_of_a_map_repeats_no_item_unasked(store):
    seen = []

    def note(n: int) -> int:
        seen.append(n)
        return n

    workflow = alone("map", note, concurrency=1)
    await workflow.run([1, 2], store=store, run_id="r")
    endings = []
    for checkpoint in await store.history("r"):
        seen.clear()
        result = await workflow.resume((await store.fork("r", checkpoint.id)).run_id, store=store)
        endings.append((*seen, *(f"ask {asked.payload['n']}" for asked in result.pending)))
    assert list(dict.fromkeys(endings)) == [(1, 2), (2, "ask 1"), (2,), ("ask 2",), ()]


async def test_equal_items_ask_apart_and_each_gets_its_own_answer(store):
    async def price(item: str, ctx: NodeContext) -> int:
        try:
            return await ctx.ask(f"Price of {item}?", int)
        except Exception:
            return -1

    workflow = alone("map", price, concurrency=1)
    first, second = (await workflow.run(["tea", "tea"], store=store, run_id="r")).pending
    assert (first.summary, first.details) == ("Price of tea?", {"schema": {"type": "integer"}})
    result = await workflow.resume("r", store=store, reviews=[second.answer(2), first.answer("x")])
    [again] = result.pending
    assert "Answer 1 was not valid" in again.summary
    [again] = (await workflow.resume("r", store=store, reviews=[again.approve()])).pending
    assert (await workflow.resume("r", store=store, reviews=[again.answer(1)])).output == [1, 2]


async def test_questions_keep_their_answers_and_a_fork_may_answer_otherwise(store):
    async def form(ctx: NodeContext) -> list[str]:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(ctx.ask("Name?")) for _ in range(2)]
        return [*(task.result() for task in tasks), (await ctx.ask("Word?", Word)).text]

    workflow = alone("node", form, review=Ask("Begin?", "low"))
    approving = {"reviewer": lambda asked: asked.approve() if asked.risk == "low" else None}
    a, b = (await workflow.run(store=store, run_id="r", **approving)).pending
    [c] = (await workflow.resume("r", store=store, reviews=[b.answer("B"), a.answer("A")])).pending
    done = await workflow.resume("r", store=store, reviews=[c.answer(Word("C"))])
    assert done.output == ["A", "B", "C"]
    fork = await store.fork(c.run_id, c.checkpoint_id)
    assert (await workflow.resume(fork.run_id, store=store, reviews=[c.deny()])).reason == "blocked"


async def test_nested_workflows_pause_and_resume_with_the_outer_one(store):
    seen = []
    inner = Graph("check")

    @inner.node
    def prepare(n: int) -> int:
        seen.append(n)
        return n

    @inner.node(review=lambda n: Ask("Large?") if n > 1 else None)
    def label(n: int) -> Word:
        return Word(f"#{n}")

    inner.edge(START, prepare, label, END)
    workflow = alone("workflow", alone("map", inner.compile(), name="each"))
    paused = await workflow.run([1, 2, 3], store=store, run_id="r")
    reviews = [request.approve() for request in paused.pending]
    *events, end = [e async for e in workflow.resume_stream("r", store=store, reviews=reviews)]
    assert (end.result.output, sorted(seen)) == ([Word("#1"), Word("#2"), Word("#3")], [1, 2, 3])
    assert {e.agent for e in events if e.type == "node_start" and e.node == "label"} == {
        "check#1[1]",
        "check#1[2]",
    }
    outer = Graph()
    outer.edge(START, outer.workflow(inner.compile()), outer.node(prepare), END)
    with pytest.raises(GraphError, match="check gives Word, but prepare takes int"):
        outer.compile()


async def test_a_stream_has_outputs_and_agents_words_and_leaving_stops_it():
    model = ScriptedProvider(then=lambda request: request.messages[0].text.upper())
    workflow = alone("map", Runner(model, name="loud"), concurrency=1)
    events = [event async for event in workflow.stream(["a", "b"])]
    assert [(e.agent, e.text) for e in events if e.type == "text_delta"] == [
        ("loud#1[0]", "A"),
        ("loud#1[1]", "B"),
    ]
    assert [e.output for e in events if e.type == "node_end"] == events[-1].result.output
    stream = workflow.stream(["c"])
    while (await anext(stream)).type != "node_start":
        pass
    await stream.aclose()
    assert len(model.requests) == 2


async def test_no_output_is_dropped_in_silence(caplog):
    graph = Graph()
    for name in "abc":
        graph.node(lambda value, name=name: value + name, name=name)
    graph.route(START, lambda text: ["a", "b"] if text else ["a"] * 3, to=["a", "b"])
    graph.edge("a", "c", END)
    graph.edge("b", "c")
    assert "chose a 3 times" in (await graph.compile().run("")).error
    result = await graph.compile().run(">")
    assert {result.output, *result.state.ended_earlier["c"]} == {">ac", ">bc"}
    assert "c reached END 2 times" in caplog.text
