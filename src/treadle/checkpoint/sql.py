"""The store's logic, in the SQL that SQLite and PostgreSQL share."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from treadle.checkpoint.types import (
    FORMAT_VERSION,
    Checkpoint,
    CheckpointError,
    Lease,
    LeaseLostError,
    RunClaimedError,
    RunNotFoundError,
    Status,
    Store,
)
from treadle.errors import ConfigError
from treadle.llm.messages import new_id
from treadle.llm.text import to_json
from treadle.review.types import Review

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
)


class SqlStore(Store):
    #: The database's own clock in seconds, so that machines need not agree on the time.
    _NOW: str

    def __init__(self) -> None:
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
            trim = "DELETE FROM treadle_run_log WHERE run_id = ? AND position >= ?"
            execute(trim, (run_id, unchanged))
            for position, entry in enumerate(entries, unchanged):
                execute("INSERT INTO treadle_run_log VALUES (?, ?, ?)", (run_id, position, entry))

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

    async def runs(self, status: Status | None = None, *, prefix: str = "") -> list[Checkpoint]:
        select = (
            "SELECT run_id, head FROM treadle_runs WHERE status = COALESCE(?, status) "
            "AND substr(run_id, 1, CAST(? AS INTEGER)) = ? ORDER BY saved_at"
        )
        rows = await self._do(lambda execute: execute(select, (status, len(prefix), prefix)))
        return [_decode(run_id, head, []) for run_id, head in rows]

    async def delete(self, run_id: str) -> None:
        def work(execute: Execute) -> None:
            for table in ("treadle_runs", "treadle_run_log", "treadle_run_answers"):
                execute(f"DELETE FROM {table} WHERE run_id = ?", (run_id,))

        await self._do(work)

    async def answer(self, run_id: str, review: Review) -> None:
        if review in await self.answers(run_id):
            return
        if all(asked.id != review.request_id for asked in (await self.load(run_id)).pending):
            raise CheckpointError(f"run {run_id} is not waiting for {review.request_id}")
        insert = (
            "INSERT INTO treadle_run_answers VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        )
        row = (run_id, review.request_id, to_json(review).decode())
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


def _decode(run_id: str, head: str, entries: list[str]) -> Checkpoint:
    try:
        fields = msgspec.json.decode(head, type=dict)
        if fields.get("version", 0) > FORMAT_VERSION:
            raise CheckpointError(
                f"run {run_id} has format {fields['version']}, but this Treadle reads up to "
                f"{FORMAT_VERSION}: upgrade Treadle"
            )
        return replace(
            msgspec.convert(fields, Checkpoint), log=[*map(msgspec.json.decode, entries)]
        )
    except msgspec.DecodeError as error:
        raise CheckpointError(f"the checkpoint of run {run_id} is damaged: {error}") from error
