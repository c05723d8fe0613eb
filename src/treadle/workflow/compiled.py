"""A checked graph, ready to run."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any, Unpack

import msgspec

from treadle.checkpoint import Checkpoint, CheckpointError, Lease, Store, holding
from treadle.checkpoint.leases import LEASE_SECONDS, load_answered, require_new
from treadle.checkpoint.types import Status
from treadle.errors import TreadleError, describe_error
from treadle.llm import Conversation, Emit, Event, Json
from treadle.llm.messages import new_id
from treadle.review import Review, ReviewRequest
from treadle.runner import Sink
from treadle.runner.agents import as_childs
from treadle.runner.stream import stream_events
from treadle.tools import Ending, RunContext, Tool, ToolError
from treadle.tools.shape import as_json
from treadle.workflow.approvals import DeniedError
from treadle.workflow.execution import Execution, WorkflowOptions
from treadle.workflow.layout import END, START, Layout
from treadle.workflow.node import Node, NodeContext, Waiting
from treadle.workflow.packing import NESTED, Packer, unpack
from treadle.workflow.state import State, WorkflowEnd, WorkflowEvent, WorkflowResult, WorkflowStart

#: Stores a run's state as it now is, and returns its checkpoint if it has one of its own.
Write = Callable[[Status, list[ReviewRequest]], Awaitable[Checkpoint | None]]


class Workflow:
    """A graph that can run, from `Graph.compile`. Any number of runs can share it."""

    def __init__(self, name: str, layout: Layout, max_steps: int) -> None:
        self.name = name
        self.lease_seconds = LEASE_SECONDS
        self._layout = layout
        self._max_steps = max_steps
        self._kind = f"workflow:{name}"

    async def run(
        self,
        input: Any = None,
        *,
        store: Store | None = None,
        run_id: str | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> WorkflowResult:
        """Run from `START`. A failure is a result with a reason.

        With a `store`, every step is written ahead, and any process can `resume` the run.
        """
        run_id = run_id or new_id("run")
        state = State(as_json(input), origin=run_id)
        if store is None:
            return await self._execute(run_id, state, [], _write_nowhere, options)
        async with holding(store, run_id, self.lease_seconds) as lease:
            await require_new(store, run_id)
            writer = _Writer(store, lease, self._kind, state, None)
            return await self._execute(run_id, state, [], writer.write, options)

    async def resume(
        self,
        run_id: str,
        *,
        store: Store,
        reviews: Sequence[Review] = (),
        force: bool = False,
        **options: Unpack[WorkflowOptions],
    ) -> WorkflowResult:
        """Go on, with `reviews` and the answers in the store. `force` does not wait for a lease."""
        async with holding(store, run_id, self.lease_seconds, force=force) as lease:
            checkpoint, answers = await load_answered(store, run_id, self._kind, reviews)
            state = self._restore(run_id, unpack(checkpoint))
            writer = _Writer(store, lease, self._kind, state, checkpoint)
            return await self._execute(run_id, state, answers, writer.write, options)

    def stream(
        self,
        input: Any = None,
        *,
        store: Store | None = None,
        run_id: str | None = None,
        **options: Unpack[WorkflowOptions],
    ) -> AsyncGenerator[WorkflowEvent, None]:
        """`run`, as its events and those of its agents. Leaving early cancels it.

        The last event is a `workflow_end` with no `agent`, and has the `result`.
        """
        return stream_events(
            lambda reader: self.run(input, store=store, run_id=run_id, **_heard(options, reader))
        )

    def resume_stream(
        self,
        run_id: str,
        *,
        store: Store,
        reviews: Sequence[Review] = (),
        force: bool = False,
        **options: Unpack[WorkflowOptions],
    ) -> AsyncGenerator[WorkflowEvent, None]:
        """`resume`, as its events."""
        return stream_events(
            lambda reader: self.resume(
                run_id, store=store, reviews=reviews, force=force, **_heard(options, reader)
            )
        )

    def mermaid(self) -> str:
        """The graph as a Mermaid flowchart."""
        return self._layout.mermaid()

    def as_tool(self, description: str, *, read_only: bool = False) -> Tool:
        """The workflow for a model to call. Its reviews go to the runner's reviewer."""
        first = next((node for node in self._layout.after(START) if node.shapes), None)
        shapes = dict([*first.shapes.items()][:1]) if first else {}
        properties = {name: dict(shape.schema) for name, shape in shapes.items()}
        parameters: Json = {"type": "object", "properties": properties, "required": [*shapes]}
        for schema in properties.values():
            if "$defs" in schema:
                parameters["$defs"] = schema.pop("$defs")

        async def handler(arguments: Json, ctx: RunContext) -> Any:
            result = await self.run(
                next(iter(arguments.values()), None),
                deps=ctx.deps,
                reviewer=ctx.reviewer,
                budget=ctx.budget,
                sinks=[_Forward(ctx.emit, self.name)],
            )
            if result.reason != "completed":
                finished = ", ".join(result.state.path) or "none"
                raise ToolError(
                    f"It stopped ({result.reason}): {result.error}\nFinished: {finished}."
                )
            return result.output

        made = _WorkflowTool(
            self.name, description, parameters, handler, read_only=read_only, timeout=None
        )
        made.first = first
        return made

    def _as_function(self) -> Callable[..., Any]:
        """For a node of another workflow, whose checkpoints then hold this one's state."""

        async def nested(input: Any, ctx: NodeContext) -> Any:
            run_id = ctx.idempotency_key
            stored = ctx.memory.get(NESTED)
            state = (
                self._restore(run_id, stored) if stored else State(as_json(input), origin=run_id)
            )

            async def write(status: Status, pending: list[ReviewRequest]) -> None:
                # While it runs, whoever stores the state copies just the part that it needs.
                ctx.memory[NESTED] = state if status == "running" else msgspec.to_builtins(state)
                await ctx.save()

            options = WorkflowOptions(
                deps=ctx.deps,
                reviewer=ctx.reviewer,
                budget=ctx.budget,
                sinks=[_Forward(ctx.emit, ctx.step)],
            )
            result = await self._execute(run_id, state, [], write, options)
            if result.reason == "paused":
                raise Waiting(result.pending)
            if result.reason == "blocked":
                raise DeniedError(result.error)
            if result.reason != "completed":
                raise TreadleError(result.error or result.reason) from result.exception
            return result.output

        # Where one node begins it or ends it, its type lets the outer graph be checked.
        first = self._layout.after(START)
        last = [edge for edge in self._layout.edges if edge.target == END]
        if len(first) == 1 and first[0].takes and START not in self._layout.routers:
            nested.__annotations__["input"] = next(iter(first[0].takes.values()))
        if len(last) == 1 and last[0].source != START and last[0].kind == "always":
            nested.__annotations__["return"] = self._layout.nodes[last[0].source].gives
        return nested

    def _restore(self, run_id: str, stored: Json) -> State:
        state = msgspec.convert(stored, State, str_keys=True)
        if gone := {step.node for step in state.steps} - self._layout.nodes.keys():
            raise CheckpointError(f"run {run_id} is at {gone.pop()}, which {self.name} lacks")
        state.origin = state.origin or run_id
        return state

    async def _execute(
        self,
        run_id: str,
        state: State,
        answers: Sequence[Review],
        write: Write,
        options: WorkflowOptions,
    ) -> WorkflowResult:
        result = WorkflowResult(run_id=run_id, reason="cancelled", state=state)

        async def save(status: Status = "running") -> None:
            state.usage = execution.budget.usage
            result.checkpoint = await write(status, execution.pending)

        execution = Execution(self._layout, self._max_steps, run_id, state, answers, save, options)
        ending = Ending("cancelled")
        try:
            ending = await execution.run(WorkflowStart(run_id, self.name))
        finally:
            try:
                await save(ending.reason)
            except CheckpointError as error:
                ending = Ending("error", "checkpoint", describe_error(error))
            self._conclude(result, ending, execution)
            try:
                await execution.emit(WorkflowEnd.of(result))
            except Exception as error:
                self._conclude(result, Ending("error", "sink", describe_error(error)), execution)
        return result

    def _conclude(self, result: WorkflowResult, ending: Ending, execution: Execution) -> None:
        result.reason = ending.reason
        result.cause = ending.cause
        result.error = ending.detail
        result.exception = execution.exception
        stored = result.checkpoint if ending.cause != "checkpoint" else None
        result.pending = stored.pending if stored else execution.pending
        result.output = self._output(result.state) if ending.reason == "completed" else None

    def _output(self, state: State) -> Any:
        """What reached END. If several branches did, each one's by its last node's name."""
        outputs = dict(sorted(state.ended.items()))
        for name, value in outputs.items():
            if name in state.values and state.values[name] == value:  # else it is some input
                outputs[name] = self._layout.nodes[name].output.parse(value)
        return outputs if len(outputs) > 1 else next(iter(outputs.values()), None)


class _WorkflowTool(Tool):
    """Its one argument is checked by the node that takes it, which knows more than the schema."""

    first: Node | None = None

    def _check_arguments(self, arguments: Json) -> None:
        names = self.parameters["required"]
        if list(arguments) != names:
            raise ToolError(f"Call it as {self.name}({', '.join(names)}).")
        try:
            if self.first:
                self.first.parse(arguments)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {error}.") from None


class _Writer:
    """Writes a run to a store. Steps that ask while a write is under way share the next one."""

    def __init__(
        self, store: Store, lease: Lease, kind: str, state: State, latest: Checkpoint | None
    ) -> None:
        self._store = store
        self._lease = lease
        self._kind = kind
        self._packer = Packer(state, latest)
        self._latest = latest
        self._writing = asyncio.Lock()
        self._asked = 0
        self._written = 0

    async def write(self, status: Status, pending: list[ReviewRequest]) -> Checkpoint | None:
        self._asked += 1
        turn = self._asked
        async with self._writing:
            if self._written < turn or status != "running":
                covered = self._asked
                empty = Checkpoint(
                    run_id=self._lease.run_id, kind=self._kind, status=status, pending=pending
                )
                checkpoint = self._packer.pack(empty).after(self._latest)
                await self._store.save(checkpoint, self._lease, unchanged=self._packer.unchanged)
                self._packer.unchanged = len(checkpoint.log)
                self._latest = checkpoint
                self._written = covered
        return self._latest


async def _write_nowhere(status: Status, pending: list[ReviewRequest]) -> None:
    return None


def _heard(options: WorkflowOptions, reader: Sink) -> WorkflowOptions:
    return options | WorkflowOptions(sinks=[*options.get("sinks", ()), reader])


class _Forward(Sink):
    """Passes a nested run's events on, marked as its own."""

    def __init__(self, emit: Emit, agent: str) -> None:
        self._emit = emit
        self._agent = agent

    async def emit(self, event: Event, conversation: Conversation) -> None:
        await self._emit(as_childs(event, self._agent))
