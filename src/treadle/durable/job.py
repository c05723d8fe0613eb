"""A job, and its record in the store.

The record is a checkpoint named `job:ID`. Its log holds the input and then the output, so that a
list of jobs stays light. The run that does the work has a checkpoint of its own, named `ID`.
"""

import time
from typing import Any, Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from treadle.checkpoint import Checkpoint, CheckpointError, Lease, RunNotFoundError, Store
from treadle.errors import ConfigError
from treadle.llm import Usage
from treadle.review import ReviewRequest
from treadle.storage import require_format

FORMAT_VERSION = 1
RECORD = "job:"
FILES = "files:"
MAX_ID_BYTES = 200
Status = Literal[
    "queued", "running", "paused", "completed", "limit", "blocked", "cancelled", "error"
]


class Job(Struct, frozen=True, kw_only=True):
    """One piece of work for a worker, and how it stands."""

    version: int = FORMAT_VERSION
    id: str
    kind: str  # the name that workers know it by
    queue: str
    status: Status = "queued"
    cause: str | None = None
    error: str | None = None  # one line on why it did not complete
    output: Any = None  # JSON; lists of jobs leave it out
    pending: list[ReviewRequest] = []
    rounds: int = 0
    usage: Usage = Usage()
    worker: str | None = None  # the latest to take it
    failovers: int = 0  # how often a worker was lost while it held the job
    failover_seconds: float
    submitted_at: float = field(default_factory=time.time)

    @property
    def ended(self) -> bool:
        """Whether it has finished, in whatever way."""
        return self.status not in ("queued", "running", "paused")


def check_id(job_id: str) -> None:
    if not job_id.strip() or not job_id.isprintable() or len(job_id.encode()) > MAX_ID_BYTES:
        raise ConfigError(f"{job_id!r} cannot name a job: use 1 to {MAX_ID_BYTES} printable bytes")
    if job_id.startswith((RECORD, FILES)):
        raise ConfigError(f"a job's id cannot start with {RECORD} or {FILES}")


async def load_job(store: Store, job_id: str) -> tuple[Job, Any]:
    """The job with its output, and its input."""
    try:
        record = await store.load(RECORD + job_id)
    except RunNotFoundError:
        raise RunNotFoundError(f"there is no job {job_id}") from None
    input, output = record.log
    return replace(_decode(record), output=output), input


async def list_jobs(store: Store, prefix: str) -> list[Job]:
    jobs = map(_decode, await store.runs(prefix=RECORD + prefix))
    return sorted(jobs, key=lambda job: (job.submitted_at, job.id))


async def save_job(store: Store, lease: Lease, job: Job, input: Any, *, unchanged: int = 1) -> None:
    """`unchanged` is 0 for a new job, and 2 if its output has not changed either."""
    record = Checkpoint(
        run_id=lease.run_id,
        kind="job",
        # Never `paused`: the run's own checkpoint is the one that takes answers.
        status=job.status if job.ended and job.status != "queued" else "running",
        state=msgspec.to_builtins(replace(job, output=None)),
        log=[input, job.output],
    )
    await store.save(record, lease, unchanged=unchanged)


def _decode(record: Checkpoint) -> Job:
    require_format(record.run_id, record.state.get("version", 0), FORMAT_VERSION, CheckpointError)
    try:
        return msgspec.convert(record.state, Job)
    except msgspec.ValidationError as error:
        raise CheckpointError(f"the record {record.run_id} is damaged: {error}") from error
