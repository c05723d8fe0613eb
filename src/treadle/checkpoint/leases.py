"""Holding a run while working on it."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from treadle.checkpoint.types import (
    Checkpoint,
    CheckpointError,
    Lease,
    LeaseLostError,
    RunNotFoundError,
    Store,
)
from treadle.review.types import Review

LEASE_SECONDS = 30.0


@asynccontextmanager
async def holding(
    store: Store, run_id: str, seconds: float = LEASE_SECONDS, *, force: bool = False
) -> AsyncIterator[Lease]:
    """Claim a run, keep its lease alive, and release it afterwards.

    If it is taken over meanwhile, the next `save` raises. Since every step is written ahead, the
    former holder then starts nothing more.
    """
    lease = await store.claim(run_id, seconds, force=force)
    renewing = asyncio.create_task(_keep_alive(store, lease))
    try:
        yield lease
    finally:
        renewing.cancel()
        with suppress(CheckpointError):  # it will expire by itself
            await store.release(lease)


async def require_new(store: Store, run_id: str) -> None:
    """Raise `CheckpointError` if the store has this run already."""
    with suppress(RunNotFoundError):
        await store.load(run_id)
        raise CheckpointError(f"run {run_id} exists already: resume it, or choose another id")


async def load_answered(
    store: Store, run_id: str, kind: str, reviews: Iterable[Review]
) -> tuple[Checkpoint, list[Review]]:
    """A run's checkpoint, and all the answers that it has been given, these included."""
    checkpoint = await store.load(run_id)
    if checkpoint.kind != kind:
        raise CheckpointError(f"run {run_id} belongs to {checkpoint.kind}, not to {kind}")
    for review in reviews:
        await store.answer(run_id, review)
    return checkpoint, await store.answers(run_id)


async def _keep_alive(store: Store, lease: Lease) -> None:
    while True:
        await asyncio.sleep(lease.seconds / 3)
        try:
            await store.renew(lease)
        except LeaseLostError:
            return
        except CheckpointError:
            continue  # the store may be back before the lease ends
