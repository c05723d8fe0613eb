"""Running a tool so that what it does with cancellation stays its own affair."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

GRACE_SECONDS = 30.0


async def run_in_own_task(work: Coroutine[Any, Any, None]) -> None:
    """Await `work` in a task of its own. Being cancelled always propagates, and nothing else does.

    In the caller's task it could swallow a cancel, or raise one that nobody asked for. Once
    cancelled it has `GRACE_SECONDS` to clean up, and is then left behind.
    """
    task = asyncio.create_task(work)
    ended = asyncio.Event()
    task.add_done_callback(lambda _: ended.set())
    try:
        await ended.wait()
    except asyncio.CancelledError:
        deadline = (clock := asyncio.get_running_loop().time)() + GRACE_SECONDS
        while clock() < deadline and task.cancel():
            with contextlib.suppress(asyncio.CancelledError):  # a second cancel is passed on too
                await asyncio.wait([task], timeout=deadline - clock())
        raise
    if not task.cancelled():
        task.result()
