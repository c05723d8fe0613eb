"""Background work, such as a child agent or a command, and the tools that look after it."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from typing import Literal, Protocol

from treadle.tools import RunContext, Tool, ToolError, tool

MAX_WAIT = 3600
#: The section of a conversation's state that names the children whose results it is owed.
OWED = "children"

TaskState = Literal["running", "completed", "failed", "cancelled"]


class Task(Protocol):
    """Work that goes on in the background."""

    @property
    def id(self) -> str:
        """Its name for the model and the person, such as `agent-1`."""

    @property
    def kind(self) -> Literal["command", "agent"]:
        """Whether it is a command or a child agent."""

    @property
    def description(self) -> str:
        """A line on what it does."""

    @property
    def state(self) -> TaskState:
        """Whether it runs, or how it ended."""

    def report(self) -> str:
        """For the model: its state, and its result or the output since the last report."""

    async def wait(self) -> None:
        """Return when it has ended. Cancelling the wait leaves it running."""

    async def stop(self) -> None:
        """End it, and return when it has ended."""


def find_task(task_id: str, tasks: Iterable[Task], noun: str = "task") -> Task:
    """The one of `tasks` with this id. Raises `ToolError`, naming those that there are."""
    known = {task.id: task for task in tasks}
    if task_id not in known:
        raise ToolError(
            f"There is no {noun} {task_id!r}. Known tasks: {', '.join(known) or 'none'}."
        )
    return known[task_id]


def list_tasks(tasks: Iterable[Task]) -> str:
    """A row for each task, with its state."""
    rows = [f"- {task.id} ({task.state}): {task.description}" for task in tasks]
    return "\n".join(rows) or "There are no background tasks."


def task_tools(reach: Callable[[RunContext], Iterable[Task]], noun: str = "task") -> list[Tool]:
    """`task_status`, `task_wait` and `task_stop`. A run may use them on `reach(ctx)` alone."""

    @tool(read_only=True, shows="id", polls=True)
    async def task_status(ctx: RunContext, id: str | None = None) -> str:
        """A background task's state and new output. With no id, list all tasks."""
        return _report(find_task(id, reach(ctx), noun), ctx) if id else list_tasks(reach(ctx))

    @tool(read_only=True, shows="id", timeout=None, polls=True)
    async def task_wait(ctx: RunContext, id: str, timeout: float = 600) -> str:
        """Wait up to `timeout` seconds for a background task to end."""
        task = find_task(id, reach(ctx), noun)
        until_warning = ctx.budget.seconds_until_warning
        if until_warning is not None and until_warning > 0:  # leave the time to wrap up
            timeout = min(timeout, until_warning)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(task.wait(), min(timeout, MAX_WAIT))
        return _report(task, ctx)

    # It ends only what the agent itself started, so it needs no permission.
    @tool(read_only=True, shows="id", parallel=False)
    async def task_stop(ctx: RunContext, id: str) -> str:
        """Stop a background task."""
        task = find_task(id, reach(ctx), noun)
        await task.stop()
        return _report(task, ctx)

    return [task_status, task_wait, task_stop]


def _report(task: Task, ctx: RunContext) -> str:
    if task.state != "running":  # the model gets the result now, so the inbox need not bring it
        ctx.conversation.state.get(OWED, {}).pop(task.id, None)
    return task.report()
