"""One process's work on one run of a workflow."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypedDict

from treadle.errors import describe_error
from treadle.llm import Conversation, Event, Notice
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.runner import CancelHandle, Sink
from treadle.runner.functions import Function, as_reviewer, as_sink
from treadle.tools import Budget, Ending, Limits, Reason
from treadle.tools.shape import Shape
from treadle.tools.signature import require_deps
from treadle.workflow.approvals import Approvals, DeniedError
from treadle.workflow.layout import START, Layout
from treadle.workflow.node import MapNode, Node, NodeContext, Waiting
from treadle.workflow.routing import hand_on, send
from treadle.workflow.state import NodeEnd, NodeStart, State, Step

MAX_RETRY_DELAY = 60

_log = logging.getLogger(__name__)


class WorkflowOptions(TypedDict, total=False):
    """The keyword arguments that every way to run a workflow takes."""

    deps: Any  #: reaches nodes and agents as `ctx.deps`
    reviewer: Reviewer | Function | None
    sinks: Sequence[Sink | Function]
    cancel: CancelHandle | None
    budget: Budget | None  #: what its agents may spend together


class Execution:
    """Runs the steps that are ready until none is left, saving the state ahead of each."""

    def __init__(
        self,
        layout: Layout,
        max_steps: int,
        run_id: str,
        state: State,
        answers: Sequence[Review],
        save: Callable[[], Awaitable[None]],
        options: WorkflowOptions,
    ) -> None:
        if unknown := options.keys() - WorkflowOptions.__optional_keys__:
            raise TypeError(f"unknown workflow option: {', '.join(sorted(unknown))}")
        for node in layout.nodes.values():
            require_deps(node.name, node.deps_type, options.get("deps"))
        self.pending: list[ReviewRequest] = []
        self.exception: BaseException | None = None
        self.budget = Budget(Limits(rounds=None), options.get("budget"))
        self.budget.usage = state.usage
        self._layout = layout
        self._max_steps = max_steps
        self._run_id = run_id
        self._state = state
        self._save = save
        self._options = options
        self._approvals = Approvals(
            run_id, state.origin, answers, as_reviewer(options.get("reviewer")), self.emit
        )
        self._conversation = Conversation(id=run_id)  # sinks expect one
        self._sinks = [as_sink(sink) for sink in options.get("sinks", ())]
        self._cancel = options.get("cancel") or CancelHandle()
        self._ending: Ending | None = None

    async def run(self, start: Event) -> Ending:
        cancel = self._cancel
        try:
            await self.emit(start)
            async with cancel.scope(self.budget.seconds_left) as scope:
                if not cancel.cancelled:
                    await self._run_steps()
                    await self._warn_of_earlier_ends()
            if cancel.cancelled:
                self._stop("cancelled")
            elif scope.expired():
                self._stop("limit", "time", "reached the time limit")
        except Exception as error:
            self._fail("exception", error)
        if self.pending:
            self._stop("paused", "review", self.pending[0].summary)
        for join, arrived in self._state.arrived.items():
            missing = ", ".join(s for s in self._layout.joined(join) if not arrived.get(s))
            how = "did not run again" if join in self._state.values else "never ran"
            self._stop("error", "join", f"{join} waits for {missing}, which {how}")
        return self._ending or Ending("completed")

    async def emit(self, event: Event) -> None:
        """Every sink hears every event. One that raises is dropped, and ends the run."""
        failure = None
        for sink in self._sinks:
            try:
                await sink.emit(event, self._conversation)
            except Exception as error:
                self._sinks = [other for other in self._sinks if other is not sink]
                self._fail("sink", failure := error)
        if failure:
            raise failure

    async def _run_steps(self) -> None:
        """Run all steps that are ready. After a failure, those that are running may finish."""
        state = self._state
        taken = set[str]()
        if not state.count and not state.ended:
            hand_on(self._layout, state, START, state.input)
            await self._save()
        running: set[asyncio.Task[None]] = set()
        try:
            while True:
                for step in state.steps:
                    if step.id not in taken and self._may_start(step):
                        taken.add(step.id)
                        running.add(asyncio.create_task(self._take(step), name=step.node))
                if not running:
                    return
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    if task.cancelled() and not self._cancel.cancelled:
                        self._stop("error", "node", f"{task.get_name()}: it cancelled itself")
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _warn_of_earlier_ends(self) -> None:
        for name, values in self._state.ended_earlier.items():
            if any(value != self._state.ended[name] for value in values):
                text = (
                    f"{name} reached END {len(values) + 1} times, and only the last is the output. "
                    "The others are in result.state.ended_earlier. A join or a map collects them."
                )
                _log.warning(text)
                await self.emit(Notice(text, "warning"))

    def _may_start(self, step: Step) -> bool:
        if int(step.id.rpartition("#")[2]) > self._max_steps:
            self._stop("limit", "steps", f"reached the limit of {self._max_steps} steps")
        return self._ending is None

    async def _take(self, step: Step) -> None:
        node = self._layout.nodes[step.node]
        with self._recording_failure(step.node):
            if isinstance(node, MapNode):
                await self._map(step, node)
            else:
                await self._finish(step, node)
            if step.status == "finished":
                hand_on(self._layout, self._state, step.node, step.output)
                self._state.steps.remove(step)
                await self._save()

    @contextlib.contextmanager
    def _recording_failure(self, label: str) -> Iterator[None]:
        """Turn whatever holds up a step into the run's pending requests, or its ending."""
        try:
            yield
        except Waiting as waiting:
            self.pending += waiting.requests
        except DeniedError as denial:
            self._stop("blocked", "denied", f"{label} was denied: {denial}".rstrip(": "))
        except Exception as error:
            self._fail("node", error, f"{label}: ")

    async def _finish(self, step: Step, node: Node) -> None:
        """Take a step from where it stands to `finished`, unless it goes the way for a denial."""
        if step.status == "started" and not node.repeatable:
            await self._approvals.settle_unknown(step, node)
        elif step.status == "pending" and not await self._admit(step, node):
            return
        if step.status != "finished":
            await self._attempt(step, node)

    async def _map(self, step: Step, node: MapNode) -> None:
        """Each item is a step of its own. One that waits for a person holds up no other."""
        node.parse(step.arguments)
        values = step.arguments[node.parameter]
        indexes = iter([index for index in range(len(values)) if index not in step.outputs])

        async def work() -> None:
            while self._ending is None and (index := next(indexes, None)) is not None:
                fresh = Step(f"{step.id}[{index}]", step.node, {node.parameter: values[index]})
                item = step.items.setdefault(index, fresh)
                with self._recording_failure(f"{step.node}[{index}]"):
                    await self._finish(item, node.item)
                    step.outputs[index] = item.output
                    del step.items[index]
                    await self._save()

        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(work()) for _ in values[: node.concurrency]]
        if any(worker.cancelled() for worker in workers):
            raise asyncio.CancelledError  # an item cancelled itself, which must not pass unseen
        if len(step.outputs) == len(values):
            step.output = [step.outputs[index] for index in range(len(values))]
            step.status = "finished"

    async def _admit(self, step: Step, node: Node) -> bool:
        """False if the step was denied, and its input went the way made for that."""
        try:
            await self._approvals.approve(step, node)
        except DeniedError:
            if not (targets := self._layout.targets(node.name, "denied")):
                raise
            for target in targets:
                send(self._layout, self._state, node.name, target, list(step.arguments.values()))
            self._state.steps.remove(step)
            await self._save()
            return False
        return True

    async def _attempt(self, step: Step, node: Node) -> None:
        node.parse(step.arguments)  # retrying cannot mend these
        for retry in range(node.retries + 1):
            await self._write_ahead(step, node)
            try:
                await self._call(step, node)
                break
            except Exception as error:
                if (
                    step.status != "pending"
                    or retry == node.retries
                    or isinstance(error, DeniedError)
                ):
                    raise
            await self._save()
            await asyncio.sleep(min(node.retry_delay * 2**retry, MAX_RETRY_DELAY))

    async def _write_ahead(self, step: Step, node: Node) -> None:
        """If this is interrupted the node has not run, so its outcome is not unknown."""
        step.status = "started"
        step.attempts = step.attempts + 1
        announced = False
        try:
            await self._save()
            announced = True
            await self.emit(NodeStart(step.id, node.name, step.attempts))
            if self._cancel.cancelled:  # asyncio would deliver it only once the node had begun
                raise asyncio.CancelledError
        except BaseException as error:
            step.status = "pending"
            if announced:
                with contextlib.suppress(Exception):
                    await self.emit(NodeEnd(step.id, node.name, describe_error(error)))
            raise

    async def _call(self, step: Step, node: Node) -> None:
        failure = None
        try:
            output = await self._call_in_time(step, node)
            step.output = node.checked_output(output)
            step.status = "finished"
        except BaseException as error:
            failure = None if isinstance(error, Waiting) else describe_error(error)
            raise
        finally:
            await self.emit(NodeEnd(step.id, node.name, failure, step.output))

    async def _call_in_time(self, step: Step, node: Node) -> Any:
        deadline = asyncio.timeout(node.timeout)
        unanswered: list[ReviewRequest] = []
        try:
            async with deadline:
                output = await node.call(step.arguments, self._context(step, node, unanswered))
            if unanswered:  # it caught the pause, as `gather(return_exceptions=True)` does
                raise Waiting(unanswered)
            return output
        except Exception:
            # An exception is a known outcome. Work that was cut short may have had its effect.
            if node.repeatable or not deadline.expired():
                step.status = "pending"
            if deadline.expired():
                raise TimeoutError(f"it did not finish in {node.timeout:g} s") from None
            raise
        except (Waiting, BaseExceptionGroup):  # a node may ask from the tasks of a group
            if not unanswered:
                raise
            step.status = "asking"
            raise Waiting(unanswered) from None

    def _context(self, step: Step, node: Node, unanswered: list[ReviewRequest]) -> NodeContext:
        asked: list[str] = []

        async def ask(question: str, output: Any) -> Any:
            repeat = asked.count(question)
            asked.append(question)
            try:
                return await self._approvals.ask_for_value(
                    step, node, question, repeat, Shape(output)
                )
            except Waiting as waiting:
                unanswered.extend(waiting.requests)
                raise

        return NodeContext(
            run_id=self._run_id,
            step=step.id,
            attempt=step.attempts,
            deps=self._options.get("deps"),
            input=self._state.input,
            values=self._state.values,
            memory=step.memory,
            save=self._save,
            emit=self.emit,
            reviewer=self._approvals,
            budget=self.budget,
            asker=ask,
        )

    def _stop(self, reason: Reason, cause: str | None = None, detail: str | None = None) -> None:
        self._ending = self._ending or Ending(reason, cause, detail)

    def _fail(self, cause: str, error: Exception, prefix: str = "") -> None:
        self.exception = self.exception or error
        self._stop("error", cause, prefix + describe_error(error))
