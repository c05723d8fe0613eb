"""Submitting jobs, following them, and answering them, from any machine."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Any, Self

from msgspec.structs import replace

from treadle.checkpoint import (
    CheckpointError,
    LeaseLostError,
    RunNotFoundError,
    Store,
    holding,
    require_new,
)
from treadle.durable import flow
from treadle.durable.connection import TIMEOUT, asking, connect_client, open_store
from treadle.durable.job import FILES, RECORD, Job, check_id, list_jobs, load_job, save_job
from treadle.errors import ConfigError, needs_extra
from treadle.llm import new_id
from treadle.review import Review
from treadle.tools import as_json

with needs_extra("temporal"):
    from temporalio.api.enums.v1 import TaskQueueType
    from temporalio.api.taskqueue.v1 import TaskQueue
    from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
    from temporalio.client import Client, WorkflowExecutionStatus
    from temporalio.common import WorkflowIDConflictPolicy
    from temporalio.service import RPCError, RPCStatusCode

DEFAULT_QUEUE = "treadle"
FAILOVER_SECONDS = 30.0
POLL_SECONDS = 0.2
#: How often `watch` asks Temporal about the jobs that have not ended, and about how many.
AUDIT_SECONDS = 3.0
AUDIT_JOBS = 25
_LOST = "its worker has another store: give workers and clients the same one"


class Cluster:
    """A Temporal server and a store. `queue` names the workers that its jobs go to."""

    def __init__(self, client: Client, store: Store, queue: str = DEFAULT_QUEUE) -> None:
        self.client = client
        self.store = store
        self.queue = queue
        self._owns_store = False

    @classmethod
    async def connect(
        cls,
        address: str | None = None,
        *,
        namespace: str | None = None,
        store: Store | str | None = None,
        queue: str | None = None,
    ) -> Self:
        """What is not given comes from the environment. Raises unless server and store answer."""
        shared = open_store(store) if store is None or isinstance(store, str) else store
        queue = queue or os.environ.get("TREADLE_QUEUE") or DEFAULT_QUEUE
        cluster = cls(await connect_client(address, namespace), shared, queue)
        cluster._owns_store = shared is not store
        await shared.answers("")  # stores connect on first use
        return cluster

    async def submit(
        self,
        kind: str,
        input: Any = None,
        *,
        id: str | None = None,
        failover_seconds: float = FAILOVER_SECONDS,
    ) -> str:
        """Queue a job and return its id. Submitting the same job under the same id does nothing.

        A worker that is silent for `failover_seconds` loses the job to another.
        """
        check_id(job_id := new_id("job") if id is None else id)
        if not 1 <= failover_seconds <= 86_400:
            raise ConfigError(f"failover_seconds must be from 1 to 86400, not {failover_seconds}")
        input = as_json(input)
        try:
            job, earlier = await load_job(self.store, job_id)
        except RunNotFoundError:
            job = Job(id=job_id, kind=kind, queue=self.queue, failover_seconds=failover_seconds)
            async with holding(self.store, RECORD + job_id) as lease:
                for name in (job_id, lease.run_id):
                    await require_new(self.store, name)
                await save_job(self.store, lease, job, input, unchanged=0)
        else:
            if (job.kind, earlier) != (kind, input):
                raise ConfigError(f"job {job_id} exists already, with another input")
        if job.status == "queued":
            await self._start(job)
        return job_id

    async def job(self, job_id: str) -> Job:
        """With its output. Raises `RunNotFoundError`."""
        return await self._less_answered((await load_job(self.store, job_id))[0])

    async def jobs(self, prefix: str = "") -> list[Job]:
        """Those whose ids start with `prefix`, oldest first, without their outputs."""
        return [await self._less_answered(job) for job in await list_jobs(self.store, prefix)]

    async def watch(self, job_ids: Iterable[str]) -> AsyncIterator[Job]:
        """Each job as it is, and again when it changes, until all have ended.

        A job that has ended comes exactly once, with its output. Leaving early cancels nothing.
        """
        seen: dict[str, Job | None] = dict.fromkeys(job_ids)
        audited: dict[str, float] = {}
        last_audit = time.monotonic()
        while seen:
            started = time.monotonic()
            prefix = os.path.commonprefix(list(seen))  # noqa: RUF071 (ids are not paths)
            listed = {job.id: job for job in await self.jobs(prefix)}
            pause = max(POLL_SECONDS, 10 * (time.monotonic() - started))  # spare a large store
            for job_id, before in list(seen.items()):
                job = listed.get(job_id)
                if job is None or job.ended:
                    job = await self.job(job_id)
                seen[job_id] = job
                if job.ended:
                    del seen[job_id]
                if job != before:
                    yield job
            if time.monotonic() - last_audit > AUDIT_SECONDS:
                due = sorted(seen, key=lambda job_id: audited.get(job_id, 0))[:AUDIT_JOBS]
                for job_id in due:
                    await self._audit(job_id)
                audited |= dict.fromkeys(due, last_audit := time.monotonic())
            if seen:
                await asyncio.sleep(min(pause, AUDIT_SECONDS))

    async def wait(self, job_id: str) -> Job:
        """The job, once it has ended or waits for a review."""
        async for job in self.watch([job_id]):
            if job.status == "paused":
                break
        return job

    async def answer(self, job_id: str, review: Review) -> None:
        """Answer one of a job's pending requests. No worker need be alive."""
        job = await self.job(job_id)
        await self.store.answer(job_id, review)
        if not job.ended:
            await self._start(job, wake=True)

    async def cancel(self, job_id: str) -> Job:
        """End a job. Once this returns it starts no further step, and its worker drops it."""
        job = await self._end(job_id, "cancelled")
        if job.status == "cancelled":
            await self._start(job, wake=True)  # so that Temporal sees the end too
        return job

    async def retry(self, job_id: str) -> Job:
        """Queue a job that failed or was cancelled again. It goes on from its last step."""

        def requeue(job: Job) -> Job:
            return replace(job, status="queued", cause=None, error=None, output=None, failovers=0)

        job = await self._change(job_id, lambda job: job.status in ("error", "cancelled"), requeue)
        if job.status == "queued":
            await self._start(job, wake=True)
        return job

    async def delete(self, job_id: str) -> None:
        """Remove all that the store holds of a job that has ended."""
        if not (await self.job(job_id)).ended:
            raise ConfigError(f"job {job_id} has not ended: cancel it first")
        for prefix in ("", FILES, RECORD):
            await self.store.delete(prefix + job_id)

    async def workers(self) -> list[str]:
        """Those that have asked the queue for work in the last few minutes."""
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace,
            task_queue=TaskQueue(name=self.queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with asking(self.client):
            queue = await self.client.workflow_service.describe_task_queue(request, timeout=TIMEOUT)
        return sorted(poller.identity for poller in queue.pollers)

    async def aclose(self) -> None:
        """Closes the store too, if `connect` opened it."""
        if self._owns_store:
            await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _start(self, job: Job, *, wake: bool = False) -> None:
        """The store holds all of a job, so a workflow that Temporal lacks is simply begun anew."""
        with asking(self.client):
            await self.client.start_workflow(
                flow.WORKFLOW,
                job.failover_seconds,
                id=job.id,
                task_queue=job.queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal=flow.WAKE if wake else None,
                rpc_timeout=TIMEOUT,
            )

    async def _less_answered(self, job: Job) -> Job:
        """A job with a new answer only waits for a worker."""
        if job.status != "paused":
            return job
        answered = {review.request_id for review in await self.store.answers(job.id)}
        left = [request for request in job.pending if request.id not in answered]
        return job if left == job.pending else replace(job, status="queued", pending=left)

    async def _audit(self, job_id: str) -> None:
        """Notice a job that no worker will ever report on."""
        handle = self.client.get_workflow_handle(job_id)
        try:
            status = (await handle.describe(rpc_timeout=TIMEOUT)).status
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                return  # jobs outlast a server that is away
            status = WorkflowExecutionStatus.COMPLETED
        if status == WorkflowExecutionStatus.FAILED:
            await self._end(job_id, "error", cause="store", error=_LOST)
        elif status in (WorkflowExecutionStatus.CANCELED, WorkflowExecutionStatus.TERMINATED):
            await self._end(job_id, "cancelled", error="it was stopped in Temporal")
        elif status == WorkflowExecutionStatus.COMPLETED:
            job = await self.job(job_id)
            if not job.ended:
                await self._start(job)

    async def _end(self, job_id: str, status: Any, **why: str) -> Job:
        def end(job: Job) -> Job:
            return replace(job, status=status, pending=[], **{"cause": None, "error": None} | why)

        job = await self._change(job_id, lambda job: not job.ended, end)
        if job.status == status:
            # Taking the run's lease is what stops its worker from taking another step.
            with suppress(RunNotFoundError, LeaseLostError):
                async with holding(self.store, job_id, force=True) as lease:
                    run = replace(await self.store.load(job_id), status=status, pending=[])
                    await self.store.save(run, lease, unchanged=len(run.log))
        return job

    async def _change(
        self, job_id: str, applies: Callable[[Job], bool], change: Callable[[Job], Job]
    ) -> Job:
        """Rewrite a job's record if `applies` holds, taking it from any worker that has it."""
        for _ in range(10):
            if not applies(job := await self.job(job_id)):
                return job
            with suppress(LeaseLostError):  # a worker took the job just then
                async with holding(self.store, RECORD + job_id, force=True) as lease:
                    job, input = await load_job(self.store, job_id)
                    if applies(job):
                        await save_job(self.store, lease, job := change(job), input)
                    return job
        raise CheckpointError(f"job {job_id} keeps changing hands: try again")
