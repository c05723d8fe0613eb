"""A task's conversation, budget and files, written ahead so that another worker can go on."""

import asyncio
import base64
import time
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.checkpoint import Checkpoint, Lease, Store
from treadle.coder import Proceed, Turn
from treadle.coder.until import AttemptEnd
from treadle.durable.job import FILES
from treadle.durable.kinds import stored_run
from treadle.durable.tasks.checkout import Checkout
from treadle.durable.tasks.task import KIND
from treadle.llm import Conversation, Event
from treadle.llm.text import escape_surrogates
from treadle.runner import Result, Sink
from treadle.runner.checkpointed import WRITTEN_AHEAD, CheckpointSink, restore
from treadle.runner.events import Done, ToolEnd, UsageReport
from treadle.tools import Budget, Limits

#: The section of the conversation's state that holds `Progress`.
SECTION = "durable_task"


class Changes(Struct, frozen=True):
    base: str
    patch: bytes = b""
    files: list[str] = []

    @property
    def patch_base64(self) -> str:
        return base64.b64encode(self.patch).decode()


class Progress(Struct):
    seconds: float = 0  # of work, on all workers
    attempts: int = 0  # whose check has run
    passed: bool | None = None
    feedback: str = ""
    text: str = ""  # the agent's last words, once it has stopped


async def stored_changes(store: Store, job_id: str) -> Changes | None:
    stored = await stored_run(store, FILES + job_id)
    return msgspec.convert(stored.log[0], Changes) if stored else None


class Journal(Sink):
    """The session's first sink, and through `wrap_turn` its outermost turn wrapper."""

    def __init__(
        self, store: Store, run: Lease, files: Lease, checkout: Checkout, stored: Checkpoint | None
    ) -> None:
        self._budget = Budget(Limits(rounds=None))
        self.conversation = restore(stored, self._budget) if stored else None
        state = self.conversation.state.get(SECTION, {}) if self.conversation else {}
        self.progress = msgspec.convert(state, Progress)
        self.changes = Changes(checkout.base)
        self._store = store
        self._files = files
        self._checkout = checkout
        self._sink = CheckpointSink(store, run, self._budget, KIND, stored)
        self._began = time.monotonic() - self.progress.seconds
        self._writing = asyncio.Lock()
        self._tree = ""
        self._stale = True

    async def wrap_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """Start the turn's budget from what earlier workers spent."""
        budget = turn.budget
        limits = turn.budget.limits
        budget.usage = self._budget.usage
        budget.rounds = self._budget.rounds
        budget.parent = self._budget
        self._began = time.monotonic() - self.progress.seconds
        if limits.seconds is not None:
            left = max(limits.seconds - self.progress.seconds, 1e-6)
            budget.limits = replace(limits, seconds=left)
        result = await proceed(turn)
        if result.cause == "time" and limits.seconds is not None:
            result.error = f"reached the limit of {limits.seconds:g} seconds"
        return result

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if isinstance(event, AttemptEnd) and event.passed is not None and not event.agent:
            progress = self.progress
            progress.attempts += 1
            progress.passed = event.passed
            progress.feedback = event.feedback
        # Any call may change files, if only through a hook. So may a check, and a child's call.
        self._stale |= isinstance(event, ToolEnd | AttemptEnd)
        own = event.type in WRITTEN_AHEAD and not event.agent and not isinstance(event, Done)
        if own or isinstance(event, UsageReport):
            await self._save(conversation)

    async def close(self, result: Result[Any]) -> None:
        self._stale = True
        self.progress.text = result.text
        await self._save(result.conversation, result)

    async def _save(self, conversation: Conversation, done: Result[Any] | None = None) -> None:
        async with self._writing:
            # Copied first, so that it holds no result whose files are not stored.
            conversation = conversation.copy()
            if self._stale:
                self._stale = False
                try:
                    await self._save_files()
                except BaseException:
                    self._stale = True
                    raise
            self.progress.seconds = time.monotonic() - self._began
            conversation.state[SECTION] = msgspec.to_builtins(self.progress)
            await self._sink.save(conversation, done)

    async def _save_files(self) -> None:
        if (tree := await self._checkout.snapshot()) == self._tree:
            return
        patch, names = await self._checkout.diff(tree)
        changes = Changes(self._checkout.base, patch, [*map(escape_surrogates, names)])
        files = Checkpoint(run_id=self._files.run_id, kind="files", log=[changes])
        self._tree = ""  # a write that is cancelled may still land
        await self._store.save(files, self._files)
        self.changes = changes
        self._tree = tree
