"""The store, as one worker's run of one job sees it."""

from collections.abc import Awaitable
from typing import TypeVar

from treadle.checkpoint import (
    Checkpoint,
    CheckpointError,
    Lease,
    LeaseLostError,
    RunNotFoundError,
    Status,
    Store,
)
from treadle.review import Review

T = TypeVar("T")


class LeasedStore(Store):
    """Lets the job's holder take its runs over at once, and stops all writes after a `fault`.

    A run that is cancelled or fails tidies up: it tells the model that its pending calls were not
    run. With those writes refused, the store stays as a crash would leave it, and the next worker
    carries the calls out.
    """

    def __init__(self, store: Store, job: Lease) -> None:
        self.fault: CheckpointError | None = None
        self.latest: Checkpoint | None = None  #: of the job's own run
        self._store = store
        self._job = job

    def close(self) -> None:
        self.fault = self.fault or LeaseLostError("the job has left this worker")

    async def claim(self, run_id: str, seconds: float = 30, *, force: bool = False) -> Lease:
        # Before, so that a former holder takes nothing back. After, for one that was just deposed.
        await self._watch(self._store.renew(self._job))
        lease = await self._watch(self._store.claim(run_id, seconds, force=True))
        await self._watch(self._store.renew(self._job))
        return lease

    async def renew(self, lease: Lease) -> None:
        try:
            await self._store.renew(lease)
        except LeaseLostError as error:
            self.fault = self.fault or error
            raise

    async def release(self, lease: Lease) -> None:
        await self._store.release(lease)

    async def save(self, checkpoint: Checkpoint, lease: Lease, *, unchanged: int = 0) -> None:
        if self.fault:
            raise LeaseLostError(str(self.fault))
        await self._watch(self._store.save(checkpoint, lease, unchanged=unchanged))
        if "usage" in checkpoint.state:
            self.latest = checkpoint

    async def load(self, run_id: str) -> Checkpoint:
        return await self._watch(self._store.load(run_id))

    async def runs(self, status: Status | None = None, *, prefix: str = "") -> list[Checkpoint]:
        return await self._watch(self._store.runs(status, prefix=prefix))

    async def delete(self, run_id: str) -> None:
        await self._watch(self._store.delete(run_id))

    async def answer(self, run_id: str, review: Review) -> None:
        await self._store.answer(run_id, review)

    async def answers(self, run_id: str) -> list[Review]:
        return await self._watch(self._store.answers(run_id))

    async def aclose(self) -> None:
        """The store is the worker's to close."""

    async def _watch(self, operation: Awaitable[T]) -> T:
        try:
            return await operation
        except RunNotFoundError:
            raise
        except CheckpointError as error:
            self.fault = self.fault or error
            raise
