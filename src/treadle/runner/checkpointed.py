"""A runner whose runs outlive their process."""

from typing import Any, TypeVar, Unpack

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.checkpoint import Checkpoint, Lease, Store, holding
from treadle.checkpoint.leases import LEASE_SECONDS, load_answered, require_new
from treadle.llm import Conversation, Event, Usage
from treadle.llm.messages import new_id
from treadle.runner.events import Done
from treadle.runner.result import Result
from treadle.runner.run import Prompt, RunOptions
from treadle.runner.runner import Runner
from treadle.runner.seams import Sink
from treadle.tools import Budget, Limits

T = TypeVar("T")
KIND = "runner"
#: The events after which the conversation holds something that must not be lost.
WRITTEN_AHEAD = ("user_message", "assistant_message", "tool_start", "tool_end", "compacted", "done")


class _State(Struct, omit_defaults=True):
    conversation: Conversation
    usage: Usage
    rounds: int
    cause: str | None = None  # these two are set once the run has stopped
    error: str | None = None


def restore(checkpoint: Checkpoint, budget: Budget) -> Conversation:
    """The conversation that a `CheckpointSink` stored. What it had spent is put on `budget`."""
    conversation = checkpoint.state["conversation"] | {"messages": list(checkpoint.log)}
    state = msgspec.convert(checkpoint.state | {"conversation": conversation}, _State)
    budget.usage = state.usage
    budget.rounds = state.rounds
    return state.conversation


class CheckpointSink(Sink):
    """Writes a run ahead to a store, adding only the messages that are new."""

    def __init__(self, store: Store, lease: Lease, budget: Budget, kind: str = KIND) -> None:
        self.latest: Checkpoint | None = None
        self._store = store
        self._lease = lease
        self._budget = budget
        self._kind = kind
        self._stored = (-1, 0)  # a context, and how many of its messages are in the store

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if not event.agent and event.type in WRITTEN_AHEAD:
            await self.save(conversation, event.result if isinstance(event, Done) else None)

    async def save(self, conversation: Conversation, done: Result[Any] | None = None) -> None:
        state = _State(replace(conversation, messages=[]), self._budget.usage, self._budget.rounds)
        if done:
            state.cause = done.cause
            state.error = done.error
        checkpoint = Checkpoint(
            run_id=self._lease.run_id,
            kind=self._kind,
            status=done.reason if done else "running",
            state=msgspec.to_builtins(state),
            log=list(conversation.messages),
            pending=done.pending if done else [],
        )
        context, count = self._stored
        unchanged = count if context == conversation.context else 0
        await self._store.save(checkpoint, self._lease, unchanged=unchanged)
        self.latest = checkpoint
        self._stored = (conversation.context, len(checkpoint.log))


class Checkpointed:
    """Runs a runner with every step written ahead to a store, so that any process can resume it.

    Limits on rounds, tokens and cost span all the processes; a limit on time is for each.
    """

    def __init__(self, runner: Runner, store: Store, lease_seconds: float = LEASE_SECONDS) -> None:
        self.runner = runner
        self.store = store
        self._lease_seconds = lease_seconds

    async def run(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        output: type[T] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[T]:
        async with holding(self.store, run_id or new_id("run"), self._lease_seconds) as lease:
            await require_new(self.store, lease.run_id)
            return await self._run(prompt, output, lease, self._budget(options), options)

    async def resume(
        self,
        run_id: str,
        *,
        force: bool = False,
        output: type[T] | None = None,
        **options: Unpack[RunOptions],
    ) -> Result[T]:
        """Go on, with `reviews` and the answers in the store. `force` does not wait for a lease."""
        async with holding(self.store, run_id, self._lease_seconds, force=force) as lease:
            given = options.get("reviews", ())
            checkpoint, options["reviews"] = await load_answered(self.store, run_id, KIND, given)
            budget = self._budget(options)
            options["conversation"] = restore(checkpoint, budget)
            return await self._run(None, output, lease, budget, options)

    def _budget(self, options: RunOptions) -> Budget:
        return Budget(options.get("limits") or self.runner.limits, options.get("budget"))

    async def _run(
        self, prompt: Prompt, output: Any, lease: Lease, budget: Budget, options: RunOptions
    ) -> Result[Any]:
        sink = CheckpointSink(self.store, lease, budget)
        options["sinks"] = [sink, *options.get("sinks", ())]
        options["budget"] = budget
        options["limits"] = Limits(rounds=None)
        result = await self.runner.run(prompt, output=output, **options)
        result.usage = budget.usage
        result.rounds = budget.rounds
        result.checkpoint = sink.latest
        return result
