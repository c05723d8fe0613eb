"""Jobs on a worker in this process, and what Temporal gets to see of them."""

import asyncio
import sys
from pathlib import Path

import msgspec
import pytest

from treadle import Limits, Runner, tool
from treadle.checkpoint import Checkpoint, CheckpointError, MemoryStore, holding
from treadle.durable import Cluster, Registered, Worker
from treadle.durable.attempt import work_on
from treadle.durable.job import RECORD, Job, load_job, save_job
from treadle.durable.kinds import as_kind
from treadle.errors import ConfigError
from treadle.llm import Message, Reply
from treadle.runner import AskBefore
from treadle.testing import ScriptedProvider, call
from treadle.tools import RunContext


async def history(cluster, job_id):
    handle = cluster.client.get_workflow_handle(job_id)
    await handle.result()
    return [event.SerializeToString() for event in (await handle.fetch_history()).events]


async def double(number):
    return number * 2


async def test_200_rounds_and_megabytes_of_text_leave_a_tiny_history(cluster, hire):
    @tool
    def page() -> str:
        return "x" * 15_000

    model = ScriptedProvider(*[call("page")] * 199, "y" * 3_000_000)
    hire({"reader": Runner(model, tools=[page], limits=Limits(rounds=200))})
    job = await cluster.wait(await cluster.submit("reader", "z" * 3_000_000))

    assert (job.status, job.rounds, job.output) == ("completed", 200, "y" * 3_000_000)
    events = await history(cluster, job.id)
    assert len(events) < 20
    assert sum(map(len, events)) < 5000


async def test_no_prompt_result_review_or_error_enters_the_history(cluster, hire):
    @tool
    def pay(to: str, ctx: RunContext) -> str:
        return f"SECRET-result {ctx.deps}"

    async def broken(input):
        raise ValueError(input)

    model = ScriptedProvider(call("pay", to="SECRET-argument"), "SECRET-answer")
    runner = Runner(model, tools=[pay], guardrails=[AskBefore({"pay": "high"})])
    hire({"SECRET-kind": Registered(runner, deps="SECRET-key"), "broken": broken})
    paused = await cluster.wait(await cluster.submit("SECRET-kind", "SECRET-prompt"))
    await cluster.answer(paused.id, paused.pending[0].approve("SECRET-comment"))
    paid = await cluster.wait(paused.id)
    failed = await cluster.wait(await cluster.submit("broken", "SECRET-error"))

    assert (paid.output, failed.error) == ("SECRET-answer", "ValueError: SECRET-error")
    assert "SECRET-result SECRET-key" in str(model.requests[-1].messages)
    for job in (paid, failed):
        everything = b"".join(await history(cluster, job.id))
        assert job.id.encode() in everything
        assert b"SECRET" not in everything


async def test_jobs_fail_alone_and_a_second_submission_redoes_none(cluster, hire):
    calls = []

    async def moody(number):
        calls.append(number)
        return sys.exit("bye") if number == 1 else 6 // number

    hire({"moody": moody})
    for _ in range(2):
        ids = [await cluster.submit("moody", n, id=f"{cluster.queue}/{n}") for n in range(4)]
        ids.append(await cluster.submit("absent", id=f"{cluster.queue}/x"))
        ended = {job.id: job async for job in cluster.watch(ids) if job.ended}
        zero, leaver, two, three, absent = map(ended.get, ids)
        assert (two.output, three.output) == (3, 2)
        assert zero.error.startswith("ZeroDivisionError")
        assert leaver.error == "SystemExit: bye"
        assert "has no absent, only bench, moody, task" in absent.error
    assert sorted(calls) == [0, 1, 2, 3]
    with pytest.raises(ConfigError, match="exists already, with another input"):
        await cluster.submit("moody", 9, id=ids[0])


async def test_a_cancel_ends_a_run_and_a_retry_takes_it_up_again(cluster, hire):
    started, stopped, done = asyncio.Event(), asyncio.Event(), []

    @tool
    async def forever() -> str:
        started.set()
        try:
            return await asyncio.Future()
        finally:
            stopped.set()

    @tool
    def after() -> None:
        done.append("after")

    model = ScriptedProvider([call("forever"), call("after")], '{"n": 1}')
    hire({"agent": Registered(Runner(model, tools=[forever, after]), output=dict[str, int])})
    job_id = await cluster.submit("agent", "Go.")
    await started.wait()
    with pytest.raises(ConfigError, match="cancel it first"):
        await cluster.delete(job_id)
    assert (await cluster.cancel(job_id)).status == "cancelled"
    await stopped.wait()
    await history(cluster, job_id)
    assert (await cluster.job(job_id)).status == "cancelled"
    assert ((await cluster.store.load(job_id)).status, done) == ("cancelled", [])

    await cluster.retry(job_id)
    assert ((await cluster.wait(job_id)).output, done) == ({"n": 1}, ["after"])
    await cluster.delete(job_id)
    assert await cluster.store.runs() == []


async def test_a_cancel_in_temporal_itself_ends_the_job(cluster, hire):
    started = asyncio.Event()

    async def forever(input):
        started.set()
        await asyncio.Future()

    hire({"forever": forever})
    job_id = await cluster.submit("forever")
    await started.wait()
    await cluster.client.get_workflow_handle(job_id).cancel()
    assert (await cluster.wait(job_id)).status == "cancelled"


async def test_jobs_that_no_worker_will_report_on_still_end(cluster, hire, monkeypatch):
    monkeypatch.setattr("treadle.durable.cluster.AUDIT_SECONDS", 0.1)
    terminated = await cluster.submit("double", 1)
    await cluster.client.get_workflow_handle(terminated).terminate()
    assert (await cluster.wait(terminated)).status == "cancelled"

    hire({"double": double}, on=Cluster(cluster.client, MemoryStore(), cluster.queue))
    lost = await cluster.wait(await cluster.submit("double", 2))
    assert "its worker has another store" in lost.error


async def stored_job(store, **fields):
    job = Job(id="j", kind="kind", queue="q", failover_seconds=1, **fields)
    async with holding(store, RECORD + "j") as lease:
        await save_job(store, lease, job, "Go.", unchanged=0)


async def test_a_job_that_keeps_killing_its_workers_is_given_up():
    async with MemoryStore() as store:
        await stored_job(store, status="running", failovers=5)
        job = await work_on("j", store, {"kind": as_kind("kind", double)}, "w")
    assert (job.status, job.cause, job.output) == ("error", "failovers", None)


async def test_a_refusal_stays_one_if_its_worker_dies_before_reporting_it():
    model = ScriptedProvider(Reply(Message.assistant("No."), stop="refusal"))
    kinds = {"kind": as_kind("kind", Runner(model))}
    async with MemoryStore() as store:
        for _ in range(2):
            await stored_job(store, status="running")
            job = await work_on("j", store, kinds, "w")
            assert (job.status, job.cause) == ("blocked", "refusal")


async def test_a_store_that_fails_in_mid_run_costs_the_job_nothing():
    done, outages = [], [CheckpointError("the store is away")]

    class Flaky(MemoryStore):
        async def save(self, checkpoint, lease, *, unchanged=0):
            if outages and checkpoint.state.get("conversation", {}).get("progress"):
                raise outages.pop()
            await super().save(checkpoint, lease, unchanged=unchanged)

    @tool
    def act() -> None:
        done.append("act")

    kinds = {"kind": as_kind("kind", Runner(ScriptedProvider(call("act"), "Done."), tools=[act]))}
    async with Flaky() as store:
        await stored_job(store)
        with pytest.raises(CheckpointError, match="away"):
            await work_on("j", store, kinds, "w")
        assert ((await work_on("j", store, kinds, "w")).output, done) == ("Done.", ["act"])


async def test_a_record_of_format_1_loads_and_a_newer_one_is_refused():
    text = (Path(__file__).parent / "fixtures/job-1.json").read_bytes()
    record = msgspec.json.decode(text, type=Checkpoint)
    async with MemoryStore() as store, holding(store, record.run_id) as lease:
        await store.save(record, lease)
        job, input = await load_job(store, "sums/1")
        assert (job.status, job.failovers, input, job.output) == ("completed", 1, [1, 2], 3)
        record.state["version"] = 2
        await store.save(record, lease)
        with pytest.raises(CheckpointError, match="upgrade Treadle"):
            await work_on("sums/1", store, {}, "w")


async def test_what_cannot_be_a_kind_or_an_id_is_refused(cluster):
    with pytest.raises(ConfigError, match="must be a Runner, a compiled Workflow or an async"):
        Worker(cluster, {"plain": len})
    with pytest.raises(ConfigError, match="built-in"):
        Worker(cluster, {"task": double})
    for job_id in ("", "a\nb", "job:1", "é" * 101):
        with pytest.raises(ConfigError):
            await cluster.submit("double", id=job_id)
