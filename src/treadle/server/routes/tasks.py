"""Background commands and subagents."""

from msgspec import Struct

from treadle.coder.shell import Job
from treadle.server import bodies
from treadle.server.operation import SESSION, Call, Operations
from treadle.server.refusal import RefusedError
from treadle.server.tracker import addresses_of
from treadle.spawn import Task
from treadle.tools import ToolError

operations = Operations()


class TaskOutput(Struct):
    """`output` is the end of what a command has printed. It is empty for a subagent."""

    task: bodies.Task
    output: str


def describe_task(task: Task) -> bodies.Task:
    """A task as the routes report it."""
    return bodies.Task(task.id, task.kind, task.description, task.state, addresses_of(task))


@operations.add("GET", f"{SESSION}/tasks", {200: bodies.Tasks})
async def list_tasks(call: Call) -> bodies.Tasks:
    """Background commands and subagents."""
    return bodies.Tasks([describe_task(task) for task in call.loaded.session.tasks])


@operations.add("GET", f"{SESSION}/tasks/{{task_id}}", {200: TaskOutput})
async def get_task(call: Call) -> TaskOutput:
    """A background task, with its latest output. What the model is told is not affected."""
    task = _task(call)
    return TaskOutput(describe_task(task), task.tail() if isinstance(task, Job) else "")


@operations.add("DELETE", f"{SESSION}/tasks/{{task_id}}", {204: None})
async def stop_task(call: Call) -> None:
    """Stop a background task, and answer when it has ended."""
    await _task(call).stop()


def _task(call: Call) -> Task:
    try:
        return call.loaded.session.tasks[call.request.path_params["task_id"]]
    except ToolError as error:
        raise RefusedError("not_found", str(error)) from error
