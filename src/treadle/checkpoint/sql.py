"""The store's logic, in the SQL that SQLite and PostgreSQL share."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from treadle.checkpoint.leases import holding, require_new
from treadle.checkpoint.types import (
    NEWEST_VERSION,
    Checkpoint,
    CheckpointError,
    HistoryStore,
    Lease,
    LeaseLostError,
    RunClaimedError,
    RunNotFoundError,
    Status,
)
from treadle.errors import ConfigError
from treadle.llm.messages import new_id
from treadle.llm.text import to_json
from treadle.review.types import Review
from treadle.storage import require_format

T = TypeVar("T")
#: Runs a statement with `?` parameters, and returns its rows.
Execute = Callable[[str, Sequence[Any]], list[Any]]

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS treadle_runs (run_id TEXT PRIMARY KEY, token TEXT, "
    "expires DOUBLE PRECISION NOT NULL, status TEXT, saved_at DOUBLE PRECISION, head TEXT)",
    "CREATE TABLE IF NOT EXISTS treadle_run_log (run_id TEXT, position INTEGER, "
    "entry TEXT NOT NULL, PRIMARY KEY (run_id, position))",
    "CREATE TABLE IF NOT EXISTS treadle_run_answers (run_id TEXT, request_id TEXT, "
    "review TEXT NOT NULL, PRIMARY KEY (run_id, request_id))",
    "CREATE TABLE IF NOT EXISTS treadle_run_history (run_id TEXT, step INTEGER, id TEXT NOT NULL, "
    "status TEXT NOT NULL, log_length INTEGER NOT NULL, head TEXT NOT NULL, "
    "PRIMARY KEY (run_id, step))",
    # Entries that were cut from the log, as by a compaction, and that earlier steps still need.
    "CREATE TABLE IF NOT EXISTS treadle_run_old_log (run_id TEXT, last_step INTEGER, "
    "position INTEGER, entry TEXT NOT NULL, PRIMARY KEY (run_id, last_step, position))",
)
_TABLES = ("runs", "run_log", "run_answers", "run_history", "run_old_log")
#: How many of its latest steps a run's history keeps, beside those at which it stopped.
KEEP_STEPS = 100


class SqlStore(HistoryStore):
    #: The database's own clock in seconds, so that machines need not agree on the time.
    _NOW: str

    def __init__(self, keep_steps: int | None = KEEP_STEPS) -> None:
        if keep_steps is not None and keep_steps < 1:
            raise ConfigError(f"keep_steps must be at least 1, or None for all, not {keep_steps}")
        self._keep_steps = keep_steps
        # One thread keeps writes in their order, even when a caller is cancelled.
        self._thread = ThreadPoolExecutor(1, "treadle-checkpoint")

    @abstractmethod
    def _transaction(self) -> AbstractContextManager[Execute]: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    async def claim(self, run_id: str, seconds: float = 30, *, force: bool = False) -> Lease:
        if not run_id or not run_id.isprintable():
            raise ConfigError(f"{run_id!r} cannot name a run: use printable text")
        lease = Lease(run_id, new_id("lease"), seconds)
        claim = (
            f"INSERT INTO treadle_runs (run_id, token, expires) VALUES (?, ?, {self._NOW} + ?) "
            "ON CONFLICT (run_id) DO UPDATE SET token = excluded.token, expires = excluded.expires "
            f"WHERE ? OR treadle_runs.expires <= {self._NOW} RETURNING 1"
        )
        if not await self._do(
            lambda execute: execute(claim, (run_id, lease.token, seconds, force))
        ):
            raise RunClaimedError(f"run {run_id} is held by another process, until its lease ends")
        return lease

    async def renew(self, lease: Lease) -> None:
        await self._do(lambda execute: self._hold(execute, lease))

    async def release(self, lease: Lease) -> None:
        def work(execute: Execute) -> None:
            mine = "run_id = ? AND token = ?"
            key = (lease.run_id, lease.token)
            execute(f"DELETE FROM treadle_runs WHERE {mine} AND head IS NULL", key)
            execute(f"UPDATE treadle_runs SET token = NULL, expires = 0 WHERE {mine}", key)

        await self._do(work)

    async def save(self, checkpoint: Checkpoint, lease: Lease, *, unchanged: int = 0) -> None:
        run_id = lease.run_id
        if checkpoint.run_id != run_id:
            raise ValueError(f"the lease is for run {run_id}, not {checkpoint.run_id}")
        try:
            head = to_json(replace(checkpoint, log=())).decode()
            entries = [to_json(entry).decode() for entry in checkpoint.log[unchanged:]]
        except TypeError as error:
            raise CheckpointError(f"the state of run {run_id} is not JSON: {error}") from error

        def work(execute: Execute) -> None:
            self._hold(execute, lease)
            update = "UPDATE treadle_runs SET status = ?, saved_at = ?, head = ? WHERE run_id = ?"
            execute(update, (checkpoint.status, checkpoint.saved_at, head, run_id))
            _cut_log(execute, run_id, unchanged)
            for position, entry in enumerate(entries, unchanged):
                execute("INSERT INTO treadle_run_log VALUES (?, ?, ?)", (run_id, position, entry))
            if checkpoint.id:
                self._add_to_history(execute, checkpoint, head)

        await self._do(work)

    async def load(self, run_id: str) -> Checkpoint:
        # One statement, so that the head and the log are of one moment.
        select = (
            "SELECT -1 AS position, head FROM treadle_runs WHERE run_id = ? AND head IS NOT NULL "
            "UNION ALL SELECT position, entry FROM treadle_run_log WHERE run_id = ? ORDER BY 1"
        )
        rows = await self._do(lambda execute: execute(select, (run_id, run_id)))
        if not rows:
            raise RunNotFoundError(f"there is no run {run_id}")
        return _decode(run_id, rows[0][1], [entry for _, entry in rows[1:]])

    async def history(self, run_id: str) -> list[Checkpoint]:
        select = "SELECT head FROM treadle_run_history WHERE run_id = ? ORDER BY step"
        rows = await self._do(lambda execute: execute(select, (run_id,)))
        kept = [_decode(run_id, head, []) for (head,) in rows]
        return kept or [replace(await self.load(run_id), log=())]  # written with no history

    async def load_at(self, run_id: str, checkpoint_id: str) -> Checkpoint:
        find = "SELECT step, log_length, head FROM treadle_run_history WHERE run_id = ? AND id = ?"
        # Each position gets the first entry that was cut after this step, or else today's.
        select = (
            "SELECT position, entry, last_step FROM treadle_run_old_log "
            "WHERE run_id = ? AND last_step >= ? UNION ALL "
            "SELECT position, entry, 2147483647 FROM treadle_run_log WHERE run_id = ? "
            "ORDER BY 3 DESC"
        )

        def work(execute: Execute) -> Checkpoint:
            for step, length, head in execute(find, (run_id, checkpoint_id)):
                entries = {row[0]: row[1] for row in execute(select, (run_id, step, run_id))}
                return _decode(run_id, head, [entries[position] for position in range(length)])
            raise RunNotFoundError(f"run {run_id} has no checkpoint {checkpoint_id}")

        return await self._do(work)

    async def fork(
        self, run_id: str, checkpoint_id: str | None = None, *, new_run_id: str | None = None
    ) -> Checkpoint:
        source = await (self.load_at(run_id, checkpoint_id) if checkpoint_id else self.load(run_id))
        async with holding(self, new_run_id or new_id("run")) as lease:
            await require_new(self, lease.run_id)
            copy = replace(source, run_id=lease.run_id, saved_at=time.time()).after(source)
            await self.save(copy, lease)
        return copy

    async def runs(self, status: Status | None = None, *, prefix: str = "") -> list[Checkpoint]:
        select = (
            "SELECT run_id, head FROM treadle_runs WHERE status = COALESCE(?, status) "
            "AND substr(run_id, 1, CAST(? AS INTEGER)) = ? ORDER BY saved_at"
        )
        rows = await self._do(lambda execute: execute(select, (status, len(prefix), prefix)))
        return [_decode(run_id, head, []) for run_id, head in rows]

    async def delete(self, run_id: str) -> None:
        def work(execute: Execute) -> None:
            for table in _TABLES:
                execute(f"DELETE FROM treadle_{table} WHERE run_id = ?", (run_id,))

        await self._do(work)

    async def answer(self, run_id: str, review: Review) -> None:
        try:
            stored = to_json(review)
        except TypeError as error:
            raise CheckpointError(f"the answer is not JSON: {error}") from None
        if stored in map(to_json, await self.answers(run_id)):
            return
        if all(asked.id != review.request_id for asked in (await self.load(run_id)).pending):
            raise CheckpointError(f"run {run_id} is not waiting for {review.request_id}")
        insert = (
            "INSERT INTO treadle_run_answers VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        )
        row = (run_id, review.request_id, stored.decode())
        if not await self._do(lambda execute: execute(insert, row)):
            raise CheckpointError(f"{review.request_id} has been answered already")

    async def answers(self, run_id: str) -> list[Review]:
        select = "SELECT review FROM treadle_run_answers WHERE run_id = ?"
        rows = await self._do(lambda execute: execute(select, (run_id,)))
        return [msgspec.json.decode(review, type=Review) for (review,) in rows]

    async def aclose(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _add_to_history(self, execute: Execute, checkpoint: Checkpoint, head: str) -> None:
        run_id = checkpoint.run_id
        step = checkpoint.step
        execute("DELETE FROM treadle_run_history WHERE run_id = ? AND step >= ?", (run_id, step))
        row = (run_id, step, checkpoint.id, checkpoint.status, len(checkpoint.log), head)
        execute("INSERT INTO treadle_run_history VALUES (?, ?, ?, ?, ?, ?)", row)
        if self._keep_steps is not None and step > self._keep_steps:
            prune = (
                "DELETE FROM treadle_run_history WHERE run_id = ? AND step <= ? "
                "AND status = 'running'"
            )
            execute(prune, (run_id, step - self._keep_steps))

    def _hold(self, execute: Execute, lease: Lease) -> None:
        """Extend the lease. This also locks the run's row until the transaction ends."""
        extend = (
            f"UPDATE treadle_runs SET expires = {self._NOW} + ? "
            "WHERE run_id = ? AND token = ? RETURNING 1"
        )
        if not execute(extend, (lease.seconds, lease.run_id, lease.token)):
            raise LeaseLostError(f"run {lease.run_id} is no longer held by this process")

    async def _do(self, work: Callable[[Execute], T]) -> T:
        def in_transaction() -> T:
            with self._transaction() as execute:
                return work(execute)

        return await asyncio.wrap_future(self._thread.submit(in_transaction))


def _cut_log(execute: Execute, run_id: str, start: int) -> None:
    """Remove the log's entries from `start` on, keeping them for the run's history."""
    cut = "DELETE FROM treadle_run_log WHERE run_id = ? AND position >= ? RETURNING position, entry"
    if not (rows := execute(cut, (run_id, start))):
        return
    latest = "SELECT MAX(step) FROM treadle_run_history WHERE run_id = ?"
    [(step,)] = execute(latest, (run_id,))
    keep = "INSERT INTO treadle_run_old_log VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    for position, entry in rows if step is not None else ():
        execute(keep, (run_id, step, position, entry))


def _decode(run_id: str, head: str, entries: list[str]) -> Checkpoint:
    try:
        fields = msgspec.json.decode(head, type=dict)
        require_format(f"run {run_id}", fields.get("version", 0), NEWEST_VERSION, CheckpointError)
        return replace(
            msgspec.convert(fields, Checkpoint), log=[*map(msgspec.json.decode, entries)]
        )
    except msgspec.DecodeError as error:
        raise CheckpointError(f"the checkpoint of run {run_id} is damaged: {error}") from error
