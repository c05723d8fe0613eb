"""Background work, commands and children alike, and the tools that look after it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Literal, Protocol

from treadle.tools import RunContext, Tool, ToolError, tool

MAX_WAIT = 3600
MAX_FINISHED = 100

TaskState = Literal["running", "completed", "failed", "cancelled"]

#: The child that is at work and its ancestors. Empty for the main agent.
_lineage: ContextVar[tuple[str, ...]] = ContextVar("lineage", default=())


class Task(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def kind(self) -> Literal["command", "agent"]: ...
    @property
    def description(self) -> str: ...
    @property
    def state(self) -> TaskState: ...

    def report(self) -> str:
        """For the model: its state, and its result or the output since the last report."""

    async def wait(self) -> None:
        """Return when it has ended. Cancelling the wait leaves it running."""

    async def stop(self) -> None:
        """End it, and return when it has ended."""


@contextlib.contextmanager
def on_behalf_of(agent: str) -> Iterator[None]:
    """Tasks that are added within, by whatever tool or seam, belong to this child."""
    token = _lineage.set((*_lineage.get(), agent))
    try:
        yield
    finally:
        _lineage.reset(token)


class Tasks:
    """The main agent reaches them all; a child, those that it or its descendants started."""

    def __init__(self) -> None:
        self._tasks: dict[str, Task] = {}
        self._owners: dict[str, tuple[str, ...]] = {}
        self._counts: Counter[str] = Counter()

    def new_id(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}-{self._counts[prefix]}"

    def add(self, task: Task) -> None:
        finished = [other for other in self if other.state != "running"]
        for old in finished[:-MAX_FINISHED]:
            del self._tasks[old.id], self._owners[old.id]
        self._tasks[task.id] = task
        self._owners[task.id] = _lineage.get()

    def __iter__(self) -> Iterator[Task]:
        return iter(list(self._tasks.values()))

    def __getitem__(self, task_id: str) -> Task:
        return self._find(task_id, None)

    @property
    def running(self) -> list[Task]:
        return [task for task in self if task.state == "running"]

    def listing(self, agent: str | None = None) -> str:
        # Without the dash, the first row would pass for a child's report, which is told only once.
        rows = [f"- {t.id} ({t.state}): {t.description}" for t in self._reach(agent).values()]
        return "\n".join(rows) or "There are no background tasks."

    async def stop_all(self) -> None:
        await asyncio.gather(*(task.stop() for task in self.running), return_exceptions=True)

    def tools(self) -> list[Tool]:
        @tool(read_only=True, shows="id")
        async def task_status(ctx: RunContext, id: str | None = None) -> str:
            """A background task's state and new output. With no id, list all tasks."""
            agent = ctx.deps.agent
            return self._find(id, agent).report() if id else self.listing(agent)

        @tool(read_only=True, shows="id", timeout=None)
        async def task_wait(ctx: RunContext, id: str, timeout: float = 600) -> str:
            """Wait up to `timeout` seconds for a background task to end."""
            task = self._find(id, ctx.deps.agent)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(task.wait(), min(timeout, MAX_WAIT))
            return task.report()

        # It ends only what the agent itself started, so it needs no permission.
        @tool(read_only=True, shows="id", parallel=False)
        async def task_stop(ctx: RunContext, id: str) -> str:
            """Stop a background task."""
            task = self._find(id, ctx.deps.agent)
            await task.stop()
            return task.report()

        return [task_status, task_wait, task_stop]

    def _reach(self, agent: str | None) -> dict[str, Task]:
        return {t.id: t for t in self if agent is None or agent in self._owners[t.id]}

    def _find(self, task_id: str, agent: str | None) -> Task:
        if task_id not in (tasks := self._reach(agent)):
            known = ", ".join(tasks) or "none"
            raise ToolError(f"There is no task {task_id!r}. Known tasks: {known}.")
        return tasks[task_id]
