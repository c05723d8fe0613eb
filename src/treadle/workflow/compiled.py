"""A checked graph, ready to run."""

import asyncio
from collections.abc import Sequence
from typing import Any, Unpack

import msgspec
from msgspec.structs import replace

from treadle.checkpoint import Checkpoint, CheckpointError, Lease, Store, holding
from treadle.checkpoint.leases import LEASE_SECONDS, load_answered, require_new
from treadle.checkpoint.types import Status
from treadle.errors import describe_error
from treadle.llm import Conversation, Emit, Event, Json
from treadle.llm.messages import new_id
from treadle.review import Review
from treadle.runner import Sink
from treadle.tools import Ending, RunContext, Tool, ToolError
from treadle.tools.shape import as_json
from treadle.workflow.execution import Execution, WorkflowOptions
from treadle.workflow.layout import START, Layout
from treadle.workflow.state import State, WorkflowEnd, WorkflowResult, WorkflowStart


class Workflow:
    """From `Graph.compile`. It keeps nothing about a run, so runs can share it."""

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
        """With a `store`, every step is written ahead, and any process can `resume` the run."""
        run_id = run_id or new_id("run")
        state = State(as_json(input))
        if store is None:
            return await self._execute(run_id, state, [], None, options)
        async with holding(store, run_id, self.lease_seconds) as lease:
            await require_new(store, run_id)
            return await self._execute(run_id, state, [], (store, lease), options)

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
            state = msgspec.convert({**checkpoint.state, "path": checkpoint.log}, State)
            if gone := {step.node for step in state.steps} - self._layout.nodes.keys():
                raise CheckpointError(f"run {run_id} is at {gone.pop()}, which {self.name} lacks")
            return await self._execute(run_id, state, answers, (store, lease), options)

    def mermaid(self) -> str:
        return self._layout.mermaid()

    def as_tool(self, description: str, *, read_only: bool = False) -> Tool:
        """The workflow for a model to call. Its reviews go to the runner's reviewer."""
        following = [edge.target for edge in self._layout.edges if edge.source == START]
        first = [self._layout.nodes[name] for name in following if name in self._layout.nodes]
        inputs = [pair for node in first for pair in node.shapes.items()]
        shapes = dict(inputs[:1])
        properties = {name: dict(shape.schema) for name, shape in shapes.items()}
        parameters: Json = {"type": "object", "properties": properties, "required": [*shapes]}
        for schema in properties.values():
            if "$defs" in schema:
                parameters["$defs"] = schema.pop("$defs")

        async def handler(arguments: Json, ctx: RunContext) -> Any:
            if arguments.keys() != shapes.keys():
                raise ToolError(f"Call it as {self.name}({', '.join(shapes)}).")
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

        return Tool(self.name, description, parameters, handler, read_only=read_only, timeout=None)

    async def _execute(
        self,
        run_id: str,
        state: State,
        answers: Sequence[Review],
        held: tuple[Store, Lease] | None,
        options: WorkflowOptions,
    ) -> WorkflowResult:
        result = WorkflowResult(run_id=run_id, reason="cancelled", state=state)
        writing = asyncio.Lock()

        async def save(status: Status = "running") -> None:
            state.usage = execution.budget.usage
            if held is None:
                return
            async with writing:
                checkpoint = Checkpoint(
                    run_id=run_id,
                    kind=self._kind,
                    status=status,
                    state=msgspec.to_builtins(replace(state, path=[])),
                    log=list(state.path),
                    pending=list(execution.pending),
                )
                stored = len(result.checkpoint.log) if result.checkpoint else 0
                await held[0].save(checkpoint, held[1], unchanged=stored)
                result.checkpoint = checkpoint

        execution = Execution(self._layout, self._max_steps, run_id, state, answers, save, options)
        ending = Ending("cancelled")
        try:
            ending = await execution.run(WorkflowStart(run_id, self.name))
        finally:
            try:
                await save(ending.reason)
            except CheckpointError as error:
                ending = Ending("error", "checkpoint", describe_error(error))
            try:
                await execution.emit(WorkflowEnd(ending.reason, ending.cause, ending.detail))
            except Exception as error:
                ending = Ending("error", "sink", describe_error(error))
        result.reason = ending.reason
        result.cause = ending.cause
        result.error = ending.detail
        result.pending = execution.pending
        result.exception = execution.exception
        result.output = self._output(state) if ending.reason == "completed" else None
        return result

    def _output(self, state: State) -> Any:
        """What reached END. If several branches did, each one's by its last node's name."""
        outputs = dict(sorted(state.ended.items()))
        for name, value in outputs.items():
            if name in state.values and state.values[name] == value:  # else it is some input
                outputs[name] = self._layout.nodes[name].output.parse(value)
        return outputs if len(outputs) > 1 else next(iter(outputs.values()), None)


class _Forward(Sink):
    def __init__(self, emit: Emit, agent: str) -> None:
        self._emit = emit
        self._agent = agent

    async def emit(self, event: Event, conversation: Conversation) -> None:
        await self._emit(replace(event, agent=event.agent or self._agent))
