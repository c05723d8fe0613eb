"""One worker's time with one job: take it over, run it, record how it stopped."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from treadle.checkpoint import CheckpointError, Lease, LeaseLostError, Store, holding
from treadle.durable.job import RECORD, Job, load_job, save_job
from treadle.durable.kinds import Kind, Outcome
from treadle.durable.leased_store import LeasedStore
from treadle.errors import ConfigError, describe_error
from treadle.llm import Usage

MAX_FAILOVERS = 5
#: How often progress is written, which is also when a cancel or a takeover is noticed.
REPORT_SECONDS = 1.0
log = logging.getLogger("treadle.durable")


async def work_on(job_id: str, store: Store, kinds: Mapping[str, Kind], worker: str) -> Job:
    """The job as it was left. If this raises or is cancelled, the job is another worker's to do."""
    async with holding(store, RECORD + job_id, force=True) as lease:
        job, input = await load_job(store, job_id)
        if job.ended:
            return job
        attempt = _Attempt(store, lease, job, input)
        if job.status == "running" and job.failovers >= MAX_FAILOVERS:
            why = f"gave up after losing {job.failovers + 1} workers"
            await attempt.finish(
                Outcome("error", "failovers", f"{why}: {job.error or 'they died'}")
            )
        else:
            await attempt.run(kinds, worker)
        return attempt.job


class _Attempt:
    def __init__(self, store: Store, lease: Lease, job: Job, input: Any) -> None:
        self.job = job
        self._store = store
        self._lease = lease
        self._input = input
        self._leased = LeasedStore(store, lease)

    async def run(self, kinds: Mapping[str, Kind], worker: str) -> None:
        failovers = self.job.failovers + (self.job.status == "running")
        await self._record(
            status="running", worker=worker, failovers=failovers, cause=None, error=None, pending=[]
        )
        log.info("%s: started", self.job.id)
        work = asyncio.create_task(self._do(kinds))
        try:
            while not (await asyncio.wait([work], timeout=REPORT_SECONDS))[0]:
                await self._report()
            if self._leased.fault:
                raise self._leased.fault
        except asyncio.CancelledError:
            await self._drop(work, status="queued")
            raise
        except CheckpointError as error:
            await self._drop(work, error=describe_error(error))
            raise
        await self.finish(work.result())

    async def finish(self, outcome: Outcome) -> None:
        await self._record(**asdict(outcome), **self._progress())
        log.info("%s: %s", self.job.id, ": ".join(filter(None, [outcome.status, outcome.error])))

    async def _do(self, kinds: Mapping[str, Kind]) -> Outcome:
        job = self.job
        if job.kind not in kinds:
            known = ", ".join(sorted(kinds))
            return Outcome(
                "error", "config", f"worker {job.worker} has no {job.kind}, only {known}"
            )
        try:
            return await kinds[job.kind](job.id, self._input, self._leased)
        # One job's `sys.exit`, or stray cancellation, must not end the worker or loop for ever.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            cause = "config" if isinstance(error, ConfigError) else "exception"
            return Outcome("error", cause, describe_error(error))

    async def _report(self) -> None:
        progress = self._progress()
        try:
            if replace(self.job, **progress) != self.job:
                await self._record(**progress)
            else:
                await self._store.renew(self._lease)
        except LeaseLostError:
            raise
        except CheckpointError:
            pass  # the store may be back before the run next needs it

    async def _drop(self, work: asyncio.Task[Outcome], **changes: Any) -> None:
        """Stop the run where it stands, and let it store nothing more."""
        self._leased.close()
        work.cancel()
        await asyncio.wait([work])
        with suppress(CheckpointError):
            await self._record(**changes, **self._progress())

    def _progress(self) -> dict[str, Any]:
        if (run := self._leased.latest) is None:
            return {}
        usage = msgspec.convert(run.state["usage"], Usage)
        return {"usage": usage, "rounds": run.state.get("rounds", 0)}

    async def _record(self, **changes: Any) -> None:
        job = replace(self.job, **changes)
        unchanged = 1 if "output" in changes else 2
        await save_job(self._store, self._lease, job, self._input, unchanged=unchanged)
        self.job = job
