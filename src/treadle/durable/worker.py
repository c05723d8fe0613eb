"""A process that takes jobs from a queue."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from treadle.checkpoint import RunNotFoundError, Store
from treadle.coder.places import data_dir
from treadle.durable import flow
from treadle.durable.attempt import log, work_on
from treadle.durable.cluster import Cluster
from treadle.durable.connection import ClusterError
from treadle.durable.kinds import Function, Kind, Outcome, Registered, as_kind
from treadle.errors import ConfigError, TreadleError, describe_error, needs_extra
from treadle.runner import Runner
from treadle.workflow import Workflow

with needs_extra("temporal"):
    from temporalio import activity
    from temporalio import worker as temporal
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

DEFAULT_SLOTS = 4
HEARTBEAT = timedelta(seconds=1)


class Worker:
    """Runs up to `slots` jobs at once: `kinds` by name, coding tasks and benchmark trials.

    Coding tasks are cloned into `scratch`. Where no sandbox works they fail, unless `unsandboxed`.
    """

    def __init__(
        self,
        cluster: Cluster,
        kinds: Mapping[str, Registered | Runner | Workflow | Function] | None = None,
        *,
        slots: int = DEFAULT_SLOTS,
        scratch: str | os.PathLike[str] | None = None,
        unsandboxed: bool = False,
    ) -> None:
        if slots < 1:
            raise ConfigError(f"a worker needs at least 1 slot, not {slots}")
        self.name = cluster.client.identity
        self._cluster = cluster
        self._slots = slots
        self._unsandboxed = unsandboxed
        self._scratch = Path(scratch or data_dir() / "scratch").expanduser().resolve()
        self._stopping = asyncio.Event()
        self._kinds: dict[str, Kind] = {
            "task": self._run_task,
            "bench": as_kind("bench", _run_bench_trial),
        }
        for name, work in (kinds or {}).items():
            if name in self._kinds:
                raise ConfigError(f"{name} is a built-in kind of job: choose another name")
            self._kinds[name] = as_kind(name, work)

    async def run(self) -> None:
        """Work until `stop`. Jobs in hand then go to other workers, as they would after a crash."""
        worker = temporal.Worker(
            self._cluster.client,
            task_queue=self._cluster.queue,
            workflows=[flow.JobFlow],
            activities=[self._work],
            max_concurrent_activities=self._slots,
            # Histories are short, and a cached workflow would wait for its dead worker first.
            max_cached_workflows=0,
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=HEARTBEAT,
        )
        polling = asyncio.create_task(worker.run())
        polling.add_done_callback(lambda _: self.stop())
        try:
            await self._stopping.wait()
        finally:
            if not polling.done():
                await worker.shutdown()
        try:
            await polling
        except RuntimeError as error:
            raise ClusterError(f"the worker failed: {' '.join(str(error).split())}") from error

    def stop(self) -> None:
        """Ask the worker to stop, which makes `run` return."""
        self._stopping.set()

    async def _run_task(self, job_id: str, input: Any, store: Store) -> Outcome:
        from treadle.durable.tasks.run import run_task

        return await run_task(job_id, input, store, self._scratch, self._unsandboxed)

    @activity.defn(name=flow.ACTIVITY)
    async def _work(self, job_id: str) -> str:
        """All that it returns or raises enters the history, so that is only ever a fixed word."""
        beating = asyncio.create_task(_beat())
        try:
            job = await work_on(job_id, self._cluster.store, self._kinds, self.name)
        except RunNotFoundError:
            log.error("%s: not in this worker's store. Is it the submitter's?", job_id)
            failure = "not in the store"
        except asyncio.CancelledError:
            if (why := activity.cancellation_details()) and why.cancel_requested:
                with contextlib.suppress(TreadleError):
                    await self._cluster.cancel(job_id)  # it was cancelled in Temporal itself
                raise
            log.info("%s: handed on", job_id)
            failure = "handed on"
        except Exception as error:
            log.warning("%s: dropped: %s", job_id, describe_error(error))
            failure = "dropped"
        else:
            return flow.ENDED if job.ended else flow.PAUSED
        finally:
            beating.cancel()
        raise ApplicationError(
            failure,
            non_retryable=failure == "not in the store",
            category=ApplicationErrorCategory.BENIGN,
        )


async def _run_bench_trial(input: Any) -> Any:
    from treadle.bench.trial import run_job

    return await run_job(input)


async def _beat() -> None:
    limit = activity.info().heartbeat_timeout or HEARTBEAT
    while True:
        activity.heartbeat()
        await asyncio.sleep(min(limit / 5, HEARTBEAT).total_seconds())
