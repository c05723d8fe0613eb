"""A map's checkpoints: each is small, and each can be resumed."""

import msgspec
import pytest

from treadle.checkpoint import Checkpoint, MemoryStore
from treadle.workflow import END, START, Graph, NodeContext


class Weighing(MemoryStore):
    written = 0

    async def save(self, checkpoint, lease, *, unchanged=0):
        self.written += len(msgspec.json.encode([checkpoint.state, checkpoint.log[unchanged:]]))
        await super().save(checkpoint, lease, unchanged=unchanged)


def doubling(seen, nested=False):
    """A map beside a branch that goes on meanwhile, and a join of the two."""
    graph = Graph("doubling")

    @graph.node(repeatable=True)
    async def wrap(numbers: list[int]) -> list[dict]:
        return [{"value": n, "logged": []} for n in numbers]

    @graph.map(concurrency=3, repeatable=True)
    async def double(item: dict) -> int:
        seen.append(item["value"])
        return 2 * item["value"]

    @graph.node(repeatable=True)
    async def flip(items: list[dict]) -> list[dict]:
        return items[::-1]

    @graph.node(repeatable=True)
    async def both(doubled: list[int], flipped: list[dict], ctx: NodeContext) -> list:
        return [doubled, flipped[0]["value"], len(ctx.input), len(ctx.values["wrap"])]

    graph.edge(START, wrap, double)
    graph.edge(wrap, flip)
    graph.join([double, flip], both)
    graph.edge(both, END)
    if not nested:
        return graph.compile()
    outer = Graph("outer")
    outer.edge(START, outer.workflow(graph.compile()), END)
    return outer.compile()


@pytest.mark.parametrize("nested", [False, True])
async def test_what_a_map_writes_grows_in_step_with_its_list(nested):
    written = []
    for size in (100, 400):
        async with Weighing() as store:
            result = await doubling([], nested).run([*range(size)], store=store)
            assert result.unwrap()[0] == [*range(0, 2 * size, 2)]
            written.append(store.written)
    assert written[1] < 4.5 * written[0]


@pytest.mark.parametrize("nested", [False, True])
async def test_every_checkpoint_of_a_map_resumes_and_repeats_no_finished_item(nested):
    seen = []
    workflow = doubling(seen, nested)
    async with MemoryStore(keep_steps=None) as store:
        whole = await workflow.run([*range(7)], store=store, run_id="r")
        assert whole.unwrap() == [[0, 2, 4, 6, 8, 10, 12], 6, 7, 7]
        history = await store.history("r")
        assert {checkpoint.version for checkpoint in history} == {1, 2}
        left = []
        for checkpoint in history:
            seen.clear()
            fork = await store.fork("r", checkpoint.id)
            result = await workflow.resume(fork.run_id, store=store)
            assert result.unwrap() == whole.output
            last = await store.load(fork.run_id)
            assert last.version == 1 and sorted(last.log) == sorted(whole.state.path)
            left.append(len(seen))
    assert left == sorted(left, reverse=True) and len(set(left)) > 3


async def test_a_map_that_was_stored_whole_in_format_1_resumes():
    seen = []
    workflow = doubling(seen)
    items = [{"value": n} for n in range(3)]
    step = {"id": "double#2", "node": "double", "arguments": {"item": items}, "outputs": {"1": 2}}
    state = {"input": [0, 1, 2], "steps": [step], "values": {"wrap": items}, "count": 3}
    state["arrived"] = {"both": {"flip": [items[::-1]]}}
    stored = Checkpoint(run_id="r", kind="workflow:doubling", state=state, log=["wrap", "flip"])
    async with MemoryStore() as store:
        await store.save(stored, await store.claim("r"))
        result = await workflow.resume("r", store=store, force=True)
    assert (result.unwrap(), seen) == ([[0, 2, 4], 2, 3, 3], [0, 2])
    assert result.state.path == ["wrap", "flip", "double", "both"]
