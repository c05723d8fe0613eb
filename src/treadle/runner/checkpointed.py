"""A runner whose runs outlive their process."""

from collections.abc import AsyncGenerator
from typing import Any, Generic, Unpack

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.checkpoint import Checkpoint, Lease, Store, holding
from treadle.checkpoint.leases import LEASE_SECONDS, load_answered, require_new
from treadle.errors import ConfigError
from treadle.llm import Conversation, Event, Usage
from treadle.llm.messages import new_id
from treadle.runner.events import WRITTEN_AHEAD, Done, RunEvent
from treadle.runner.options import Prompt, RunOptions, also_heard_by
from treadle.runner.result import Result
from treadle.runner.runner import Runner
from treadle.runner.seams import Sink
from treadle.runner.stream import stream_events
from treadle.tools import Budget, Limits
from treadle.tools.generics import NO_OUTPUT, Deps, Output, TypeForm

__all__ = ["KIND", "WRITTEN_AHEAD", "CheckpointSink", "Checkpointed", "restore", "run_stored"]

KIND = "runner"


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
    """Writes a run ahead to a store, adding only the messages that are new since `latest`."""

    def __init__(
        self,
        store: Store,
        lease: Lease,
        budget: Budget,
        kind: str = KIND,
        latest: Checkpoint | None = None,
    ) -> None:
        self.latest = latest
        self._store = store
        self._lease = lease
        self._budget = budget
        self._kind = kind
        self._newest = latest  # unlike `latest`, it may still be on its way to the store
        # A context, and how many of its messages are in the store.
        self._stored = (-1, 0)
        if latest:
            self._stored = (latest.state["conversation"].get("context", 0), len(latest.log))

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if not event.agent and event.type in WRITTEN_AHEAD:
            await self.save(conversation, event.result if isinstance(event, Done) else None)

    async def save(self, conversation: Conversation, done: Result[Any] | None = None) -> None:
        """Store the conversation now. A result that is `done` learns where it was stored."""
        state = _State(replace(conversation, messages=[]), self._budget.usage, self._budget.rounds)
        status = done.reason if done else "running"
        pending = done.pending if done else []
        if done:
            state.cause = done.cause
            state.error = done.error
            if conversation.open_calls and not pending and self.latest and self.latest.pending:
                # It was not admitted, so what waited for a person still does.
                status = "paused"
                pending = self.latest.pending
        self._newest = checkpoint = Checkpoint(
            run_id=self._lease.run_id,
            kind=self._kind,
            status=status,
            state=msgspec.to_builtins(state),
            log=list(conversation.messages),
            pending=pending,
        ).after(self._newest)
        context, count = self._stored
        unchanged = count if context == conversation.context else 0
        stored = (conversation.context, len(checkpoint.log))
        await self._store.save(checkpoint, self._lease, unchanged=unchanged)
        self.latest = checkpoint
        self._stored = stored
        if done:
            done.checkpoint = checkpoint
            done.pending = checkpoint.pending if done.pending else []
            done.usage = self._budget.usage
            done.rounds = self._budget.rounds


class Checkpointed(Generic[Deps]):
    """Runs a runner with every step written ahead to a store, so that any process can resume it.

    Limits on rounds, tokens and cost span all the processes; a limit on time is for each.
    """

    def __init__(
        self, runner: Runner[Deps], store: Store, lease_seconds: float = LEASE_SECONDS
    ) -> None:
        self.runner = runner
        self.store = store
        self._lease_seconds = lease_seconds

    async def run(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output]:
        """Begin a run that is stored as `run_id`, which must be new."""
        async with holding(self.store, run_id or new_id("run"), self._lease_seconds) as lease:
            await require_new(self.store, lease.run_id)
            return await run_stored(self.runner, self.store, lease, None, prompt, output, options)

    async def resume(
        self,
        run_id: str,
        *,
        force: bool = False,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> Result[Output]:
        """Go on, with `reviews` and the answers in the store. `force` does not wait for a lease."""
        async with holding(self.store, run_id, self._lease_seconds, force=force) as lease:
            given = options.get("reviews", ())
            latest, options["reviews"] = await load_answered(self.store, run_id, KIND, given)
            return await run_stored(self.runner, self.store, lease, latest, None, output, options)

    def stream(
        self,
        prompt: Prompt,
        *,
        run_id: str | None = None,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> AsyncGenerator[RunEvent[Output], None]:
        """`run`, as its events. Leaving early cancels it."""
        return stream_events(
            lambda reader: self.run(
                prompt, run_id=run_id, output=output, **also_heard_by(reader, options)
            )
        )

    def resume_stream(
        self,
        run_id: str,
        *,
        force: bool = False,
        output: TypeForm[Output] = NO_OUTPUT,
        **options: Unpack[RunOptions[Deps]],
    ) -> AsyncGenerator[RunEvent[Output], None]:
        """`resume`, as its events."""
        return stream_events(
            lambda reader: self.resume(
                run_id, force=force, output=output, **also_heard_by(reader, options)
            )
        )


async def run_stored(
    runner: Runner,
    store: Store,
    lease: Lease,
    latest: Checkpoint | None,
    prompt: Prompt,
    output: Any,
    options: RunOptions,
) -> Result[Any]:
    """Run under a lease, from `latest` if there is one. A new prompt has a new budget."""
    budget = Budget(options.get("limits") or runner.limits, options.get("budget"))
    own = options.copy()
    if latest:
        if options.get("conversation"):
            raise ConfigError(f"run {lease.run_id} has a stored conversation: give no other")
        own["conversation"] = restore(latest, budget if prompt is None else Budget(Limits()))
    sink = CheckpointSink(store, lease, budget, latest=latest)
    own["sinks"] = [sink, *options.get("sinks", ())]
    own["budget"] = budget
    own["limits"] = Limits(rounds=None)
    result = await runner._run_as(lease.run_id, prompt, output, own)
    result.usage = budget.usage
    result.rounds = budget.rounds
    result.checkpoint = sink.latest
    return result
