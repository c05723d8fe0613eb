"""A session's background work, commands and children alike, and who may reach it."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar

from treadle.spawn import Task, find_task, list_tasks, task_tools
from treadle.tools import Tool

MAX_FINISHED = 100

#: The child that is at work and its ancestors. Empty for the main agent.
_lineage: ContextVar[tuple[str, ...]] = ContextVar("lineage", default=())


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
        self.spared: list[Task] = []  #: those that `stop_all` leaves running

    def new_id(self, prefix: str) -> str:
        """The next id of this kind, such as `job-1`."""
        self._counts[prefix] += 1
        return f"{prefix}-{self._counts[prefix]}"

    def add(self, task: Task) -> None:
        """Track a task, as belonging to the agent that is at work."""
        finished = [other for other in self if other.state != "running"]
        for old in finished[:-MAX_FINISHED]:
            del self._tasks[old.id], self._owners[old.id]
        self._tasks[task.id] = task
        self._owners[task.id] = _lineage.get()

    def __iter__(self) -> Iterator[Task]:
        return iter(list(self._tasks.values()))

    def __getitem__(self, task_id: str) -> Task:
        return find_task(task_id, self)

    @property
    def running(self) -> list[Task]:
        """Those that have not ended."""
        return [task for task in self if task.state == "running"]

    def listing(self, agent: str | None = None) -> str:
        """A row for each task that an agent can reach."""
        return list_tasks(self._reach(agent))

    async def stop_all(self) -> None:
        """Stop every task but the `spared`, and return when they have ended."""
        stopping = [task.stop() for task in self.running if task not in self.spared]
        await asyncio.gather(*stopping, return_exceptions=True)

    def tools(self) -> list[Tool]:
        """The tools with which a model looks after its tasks."""
        return task_tools(lambda ctx: self._reach(ctx.deps.agent))

    def _reach(self, agent: str | None) -> list[Task]:
        return [task for task in self if agent is None or agent in self._owners[task.id]]
