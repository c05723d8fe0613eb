import asyncio
import dataclasses
from typing import Literal

import pydantic
import pytest

from treadle import Ask, CancelHandle, Deny, Runner, tool
from treadle.checkpoint import CheckpointError, MemoryStore
from treadle.llm import ProviderError
from treadle.review import ApproveLowRisk, Policy
from treadle.runner import AskBefore
from treadle.testing import Recorder, ScriptedProvider, call
from treadle.workflow import END, START, Graph, GraphError, NodeContext
from treadle.workflow.node import fits


@dataclasses.dataclass
class Order:
    amount: int


class Receipt(pydantic.BaseModel):
    lines: dict[int, str]


@pytest.fixture
async def store():
    async with MemoryStore() as store:
        yield store


def chain(*functions, **options):
    graph = Graph()
    graph.edge(START, *(graph.node(function, **options) for function in functions), END)
    return graph


async def test_typed_values_flow_and_events_tell():
    def parse(text: str) -> Order:
        return Order(int(text))

    async def bill(order: Order, ctx: NodeContext) -> Receipt:
        return Receipt(lines={order.amount: f"{ctx.deps} {ctx.input}"})

    heard = Recorder()
    result = await chain(parse, bill).compile().run("5", deps="for", sinks=[heard])
    assert result.output == Receipt(lines={5: "for 5"})
    assert (result.state.path, result.state.values["parse"]) == (["parse", "bill"], {"amount": 5})
    types = [event.type for event in heard.events]
    assert types == ["workflow_start", *["node_start", "node_end"] * 2, "workflow_end"]


@pytest.mark.parametrize(("limit", "ending"), [(5, ("completed", 32)), (4, ("limit", None))])
async def test_a_loop_and_its_step_limit(limit, ending):
    graph = Graph()

    @graph.node
    def double(n: int) -> int:
        return n * 2

    graph.edge(START, double)
    graph.route(double, lambda n: END if n > 20 else double, to=[double, END])
    result = await graph.compile(limit).run(1)
    assert (result.reason, result.output) == ending


def diamond(left, right):
    def both(a: str, b: int) -> str:
        return a * b

    graph = Graph()
    graph.join([graph.node(left), graph.node(right)], graph.node(both))
    graph.edge(both, END)
    return graph


async def test_branches_run_together_and_join_in_the_declared_order():
    barrier = asyncio.Barrier(2)

    async def left(n: int) -> str:
        await barrier.wait()
        return "ab"

    async def right(n: int) -> int:
        await barrier.wait()
        return n

    graph = diamond(left, right)
    graph.route(START, lambda n: [right, left] if n else left, to=[left, right])
    workflow = graph.compile()
    assert (await workflow.run(2)).output == "abab"
    assert workflow.mermaid().split("\n    ")[3:] == [
        'n0["left"]', 'n1["right"]', 'n2["both"]',
        "n0 ==> n2", "n1 ==> n2", "n2 --> finish", "start -.-> n0", "start -.-> n1",
    ]  # fmt: skip
    barrier = asyncio.Barrier(1)
    assert (await workflow.run(0)).error == "both waits for right, which never ran"


async def test_a_failed_branch_is_retried_on_resume_and_its_sibling_is_not(store):
    ran = []

    def left(n: int, ctx: NodeContext) -> str:
        ran.append("left")
        return "x" if ctx.attempt > 1 else 1 / 0

    def right(n: int) -> int:
        ran.append("right")
        return n

    graph = diamond(left, right)
    graph.edge(START, left)
    graph.edge(START, right)
    failed = await graph.compile().run(3, store=store, run_id="r")
    assert failed.error == "left: ZeroDivisionError: division by zero"
    for _ in range(2):
        assert (await graph.compile().resume("r", store=store)).output == "xxx"
    assert sorted(ran) == ["left", "left", "right"]
    with pytest.raises(CheckpointError, match="exists already"):
        await graph.compile().run(3, store=store, run_id="r")


def test_compile_reports_every_fault():
    def a(n: int) -> str: ...
    def b(n: int) -> int: ...
    def island(n: int) -> int: ...
    def trap(n: int) -> int: ...

    graph = chain(a, b)
    graph.edge(graph.node(island), END)
    graph.edge(b, graph.node(trap), trap)
    with pytest.raises(GraphError) as caught:
        graph.compile()
    assert caught.value.faults == [
        "island cannot be reached from START",
        "trap is a dead end: no way leads to END",
        "a gives str, but b takes int",
    ]
    graph.edge(a, "typo")
    with pytest.raises(GraphError, match="no node 'typo'"):
        graph.compile()


@pytest.mark.parametrize(
    ("given", "wanted", "fine"),
    [
        (int, float, True),
        (int | None, int, False),
        (list[int], list[int | str] | None, True),
        (list[str], list[int], False),
        (Literal["a"], str, True),
        (str, Literal["a"], False),
        (Order, Receipt, False),
    ],
)
def test_which_types_fit(given, wanted, fine):
    assert fits(given, wanted) == fine


async def test_retries_share_an_idempotency_key():
    keys = []

    def flaky(ctx: NodeContext) -> int:
        keys.append(ctx.idempotency_key)
        return 6 // (ctx.attempt == 3)

    assert (await chain(flaky, retries=2, retry_delay=0).compile().run(run_id="r")).output == 6
    assert keys == ["r/flaky#1"] * 3


async def test_a_failing_route_does_not_rerun_its_node(store):
    ran, choices = [], ["nowhere", END]
    graph = Graph()
    graph.edge(START, graph.node(lambda n: ran.append(n), name="work"))
    graph.route("work", lambda _: choices.pop(0), to=[END])
    assert "must choose among" in (await graph.compile().run(1, store=store, run_id="r")).error
    assert (await graph.compile().resume("r", store=store)).reason == "completed"
    assert ran == [1]


@pytest.mark.parametrize("how", ["cancel", "timeout"])
async def test_a_node_that_was_cut_short_is_unknown_and_a_person_can_give_its_output(store, how):
    cancel = CancelHandle()

    async def slow() -> int:
        if how == "cancel":
            cancel.cancel()
        await asyncio.Event().wait()

    workflow = chain(slow, retries=3, timeout=0.05 if how == "timeout" else None).compile()
    await workflow.run(store=store, run_id="r", cancel=cancel)
    [request] = (await workflow.resume("r", store=store, reviewer=ApproveLowRisk())).pending
    assert "outcome is unknown" in request.summary
    done = await workflow.resume("r", store=store, reviews=[request.edit({"output": 7})])
    assert done.output == 7


@pytest.mark.parametrize(
    ("amount", "answer", "output"),
    [
        (5, None, "paid 5"),
        (50, lambda asked: asked.approve(), "paid 50"),
        (50, lambda asked: asked.edit({"amount": 40}), "paid 40"),
        (50, lambda asked: asked.edit({"amount": 5000}), "refused 50"),
        (50, lambda asked: asked.deny("no"), "refused 50"),
    ],
)
async def test_review_of_a_node(store, amount, answer, output):
    def policy(amount):
        return Deny("never") if amount > 999 else Ask("Pay?", "high" if amount > 9 else "low")

    def pay(amount: int) -> str:
        return f"paid {amount}"

    graph = chain(pay, review=policy)
    graph.on_denial(pay, graph.node(lambda amount: f"refused {amount}", name="refuse"))
    graph.edge("refuse", END)
    result = await graph.compile().run(amount, store=store, run_id="r", reviewer=ApproveLowRisk())
    if answer:
        assert (result.reason, result.checkpoint.pending) == ("paused", result.pending)
        await store.answer("r", answer(result.pending[0]))
        result = await graph.compile().resume("r", store=store)
    assert result.output == output


async def test_a_runner_as_a_node_pauses_and_retries_without_redoing_its_work(store):
    paid = []

    @tool
    def pay(amount: int):
        paid.append(amount)

    model = ScriptedProvider(
        call("pay", amount=5), ProviderError("overload", "busy"), '{"amount": 5}'
    )
    graph = Graph()
    runner = Runner(model, tools=[pay], guardrails=[AskBefore({"pay": "high"})])
    graph.edge(START, graph.agent(runner, Order, name="clerk", retries=1, retry_delay=0), END)
    heard = Recorder()
    paused = await graph.compile().run("Pay.", store=store, run_id="r", sinks=[heard])
    assert [e.agent for e in heard.events if e.type in ("done", "task_done")] == ["clerk#1"]
    done = await graph.compile().resume("r", store=store, reviews=[paused.pending[0].approve()])
    assert (done.output, paid, len(model.requests)) == (Order(5), [5], 3)
    assert done.state.usage.total_tokens > paused.state.usage.total_tokens > 0


async def test_a_workflow_as_a_tool():
    def bill(order: Order) -> str:
        return f"billed {order.amount}"

    billing = chain(bill, review=Ask("Bill?")).compile().as_tool("Bill an order.")
    assert billing.parameters["properties"]["order"]["required"] == ["amount"]
    model = ScriptedProvider([call("workflow", order={"amount": n}) for n in (2, "x")], "ok")
    await Runner(model, tools=[billing], reviewer=Policy(lambda asked: asked.approve())).run("go")
    good, bad = model.requests[1].messages[-1].results
    assert good.output == "billed 2"
    assert bad.is_error and "bad value for bill(order)" in bad.output
