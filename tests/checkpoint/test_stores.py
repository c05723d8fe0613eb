"""One contract, for every store."""

import asyncio
import random
import sqlite3
import traceback

import psycopg
import pytest
from msgspec.structs import replace

from treadle.checkpoint import (
    Checkpoint,
    CheckpointError,
    LeaseLostError,
    MemoryStore,
    PostgresStore,
    RunClaimedError,
    RunNotFoundError,
    SQLiteStore,
    holding,
)
from treadle.errors import ConfigError
from treadle.review import ReviewRequest

RUN = "it's 100% a ?run"
ASKED = ReviewRequest.about("step", "pay", {"amount": 5}, "Sure?")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
async def connect(request, tmp_path):
    """Each call is another client of the same store."""
    memory, opened = MemoryStore(), []

    def connect():
        if request.param == "postgres":
            opened.append(PostgresStore(request.getfixturevalue("postgres_url")))
        else:
            opened.append(
                SQLiteStore(tmp_path / "new/runs.db") if request.param == "sqlite" else memory
            )
        return opened[-1]

    yield connect
    for store in opened:
        await store.aclose()


async def test_a_checkpoint_comes_back_whole_and_its_log_grows_or_is_replaced(connect):
    store = connect()
    first = Checkpoint(
        run_id=RUN, state={"text": "\0é'", "n": [1.5]}, log=[{"a": 1}, "b"], pending=[ASKED]
    )
    async with holding(store, RUN) as lease:
        for checkpoint, unchanged in [
            (first, 0),
            (replace(first, log=[*first.log, 3]), 2),
            (replace(first, log=["new"]), 0),
        ]:
            await store.save(checkpoint, lease, unchanged=unchanged)
            assert await connect().load(RUN) == checkpoint


async def test_listing_and_deleting(connect):
    store = connect()
    for run_id, status in [("a", "paused"), ("b", "completed"), ("c", "paused")]:
        async with holding(store, run_id) as lease:
            await store.save(Checkpoint(run_id=run_id, status=status, log=[1]), lease)
    await store.claim("never saved")
    assert [c.run_id for c in await store.runs()] == ["a", "b", "c"]
    await store.delete("a")
    assert [c.run_id for c in await store.runs("paused")] == ["c"]
    for missing in ("a", "never saved"):
        with pytest.raises(RunNotFoundError):
            await store.load(missing)


async def test_listing_by_prefix_takes_no_character_for_a_wildcard(connect):
    store = connect()
    for run_id in ("é%/1", "éa/1", "É%/1"):
        await store.save(Checkpoint(run_id=run_id), await store.claim(run_id))
    assert [run.run_id for run in await store.runs(prefix="é%")] == ["é%/1"]


async def test_one_of_many_claims_wins(connect):
    claims = await asyncio.gather(*(connect().claim(RUN) for _ in range(8)), return_exceptions=True)
    assert sum(isinstance(claim, RunClaimedError) for claim in claims) == 7


@pytest.mark.parametrize("how", ["expiry", "force", "release"])
async def test_a_former_holders_writes_are_refused(connect, how):
    old, new = connect(), connect()
    former = await old.claim(RUN, 0.01 if how == "expiry" else 600)
    await (old.release(former) if how == "release" else asyncio.sleep(0.02))
    lease = await new.claim(RUN, force=how == "force")
    await new.save(Checkpoint(run_id=RUN, log=["new"]), lease)
    for write in (old.save(Checkpoint(run_id=RUN, log=["old"]), former), old.renew(former)):
        with pytest.raises(LeaseLostError):
            await write
    await old.release(former)
    with pytest.raises(RunClaimedError):
        await old.claim(RUN)
    assert (await new.load(RUN)).log == ["new"]


async def test_holding_renews_its_lease():
    class Counting(MemoryStore):
        renewed = asyncio.Semaphore(0)

        async def renew(self, lease):
            await super().renew(lease)
            self.renewed.release()

    async with Counting() as store, holding(store, RUN, 0.03), asyncio.timeout(60):
        for _ in range(3):
            await store.renewed.acquire()


async def test_the_first_answer_to_a_pending_request_stands(connect):
    store = connect()
    async with holding(store, RUN) as lease:
        await store.save(Checkpoint(run_id=RUN, pending=[ASKED]), lease)
    for _ in range(2):
        await connect().answer(RUN, ASKED.edit({"amount": 4}, "less"))
    with pytest.raises(CheckpointError, match="answered already"):
        await store.answer(RUN, ASKED.deny())
    with pytest.raises(CheckpointError, match="not waiting"):
        await store.answer(RUN, replace(ASKED, id="other").approve())
    assert await store.answers(RUN) == [ASKED.edit({"amount": 4}, "less")]


async def test_a_newer_format_and_a_state_that_is_not_json_are_refused(connect):
    store = connect()
    async with holding(store, RUN) as lease:
        await store.save(Checkpoint(run_id=RUN, version=99), lease)
        with pytest.raises(CheckpointError, match="not JSON"):
            await store.save(Checkpoint(run_id=RUN, state={"x": object()}), lease)
    with pytest.raises(CheckpointError, match="upgrade"):
        await store.load(RUN)


async def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes " * 100)
    with pytest.raises(CheckpointError, match=r"notes\.txt") as caught:
        await SQLiteStore(path).claim(RUN)
    assert isinstance(caught.value.__cause__, sqlite3.DatabaseError)
    assert path.read_text() == "my notes " * 100


async def test_postgres_reconnects(postgres_url):
    async with PostgresStore(postgres_url) as store:
        lease = await store.claim(RUN)
        with psycopg.connect(postgres_url) as admin:
            admin.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )
        await store.save(Checkpoint(run_id=RUN), lease)
        assert len(await store.runs()) == 1


@pytest.mark.parametrize("url", ["postgresql:/me:SECRET@db/x", "postgresql://me:SECRET%@db/x"])
def test_a_mistyped_postgres_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="should look like") as caught:
        PostgresStore(url)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


async def test_history_gives_back_each_log_as_it_was_whatever_was_cut_later(connect):
    store = connect()
    rng = random.Random(3)
    saved = []
    log = []
    async with holding(store, RUN) as lease:
        for number in range(25):
            unchanged = rng.choice([len(log), len(log), rng.randint(0, len(log))])
            log = log[:unchanged] + [f"{number}.{n}" for n in range(rng.randint(0, 3))]
            saved.append(Checkpoint(run_id=RUN, log=log).after(saved[-1] if saved else None))
            await store.save(saved[-1], lease, unchanged=unchanged)
    history = await store.history(RUN)
    assert [c.step for c in history] == list(range(1, 26))
    assert [c.parent_id for c in history] == [None, *(c.id for c in saved[:-1])]
    assert [await store.load_at(RUN, c.id) for c in history] == saved
    await store.delete(RUN)
    for gone in (store.history(RUN), store.load_at(RUN, saved[0].id)):
        with pytest.raises(RunNotFoundError):
            await gone


async def test_a_fork_is_a_new_run_whose_requests_name_it(connect):
    store = connect()
    paused = Checkpoint(run_id="a", status="paused", log=[1], pending=[ASKED]).after(None)
    async with holding(store, "a") as lease:
        await store.save(paused, lease)
        await store.answer("a", ASKED.approve())
        await store.save(Checkpoint(run_id="a", log=[2]).after(paused), lease)
    fork = await store.fork("a", paused.pending[0].checkpoint_id, new_run_id="b")
    assert (fork.parent_id, fork.log, await store.load("b")) == (paused.id, [1], fork)
    assert (fork.pending[0].run_id, fork.pending[0].checkpoint_id) == ("b", fork.id)
    assert (await store.answers("b"), (await store.load("a")).log) == ([], [2])
    with pytest.raises(CheckpointError, match="exists already"):
        await store.fork("a", new_run_id="b")


async def test_history_keeps_the_latest_steps_and_every_stop():
    async with MemoryStore(keep_steps=2) as store, holding(store, RUN) as lease:
        latest = None
        for status in ("running", "paused", "running", "running", "running", "completed"):
            latest = Checkpoint(run_id=RUN, status=status).after(latest)
            await store.save(latest, lease)
        assert [c.step for c in await store.history(RUN)] == [2, 5, 6]
