"""What a worker can run: runners, workflows and functions, each made into a `Kind`."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from treadle.checkpoint import Checkpoint, RunNotFoundError, Store
from treadle.durable.job import Status
from treadle.errors import ConfigError
from treadle.llm.text import to_json
from treadle.review import ReviewRequest
from treadle.runner import Checkpointed, Runner
from treadle.tools import as_json
from treadle.workflow import Workflow

Function = Callable[[Any], Awaitable[Any]]


class Outcome(Struct, frozen=True):
    status: Status
    cause: str | None = None
    error: str | None = None
    output: Any = None
    pending: list[ReviewRequest] = []


#: Does a job, given its id, its input and the store, from wherever an earlier worker stopped.
Kind = Callable[[str, Any, Store], Awaitable[Outcome]]


class Registered(Struct, frozen=True):
    """A runner or workflow, with what its runs need that cannot travel as JSON."""

    target: Runner | Workflow
    deps: Any = None
    output: Any = str  # the type of a runner's answer


def as_kind(name: str, work: Registered | Runner | Workflow | Function) -> Kind:
    if isinstance(work, Runner | Workflow):
        work = Registered(work)
    if isinstance(work, Registered):
        if isinstance(work.target, Runner):
            return functools.partial(_run_agent, work.target, work)
        if isinstance(work.target, Workflow):
            return functools.partial(_run_workflow, work.target, work)
    elif inspect.iscoroutinefunction(work):
        return functools.partial(_run_function, work)
    raise ConfigError(f"{name} must be a Runner, a compiled Workflow or an async function")


async def stored_run(store: Store, run_id: str) -> Checkpoint | None:
    try:
        return await store.load(run_id)
    except RunNotFoundError:
        return None


async def _run_function(function: Function, job_id: str, input: Any, store: Store) -> Outcome:
    return Outcome("completed", output=as_json(await function(input)))


async def _run_agent(
    runner: Runner, given: Registered, job_id: str, input: Any, store: Store
) -> Outcome:
    durable = Checkpointed(runner, store)
    stored = await stored_run(store, job_id)
    if stored is None:
        prompt = input if isinstance(input, str) else to_json(input).decode()
        result = await durable.run(prompt, run_id=job_id, output=given.output, deps=given.deps)
    elif stored.status in ("limit", "blocked"):
        # Its worker died on the finishing line. Resumed, a refusal would pass for an answer.
        return Outcome(stored.status, stored.state.get("cause"), stored.state.get("error"))
    else:
        result = await durable.resume(job_id, output=given.output, deps=given.deps)
    output = as_json(result.output)
    return Outcome(result.reason, result.cause, result.error, output, result.pending)


async def _run_workflow(
    workflow: Workflow, given: Registered, job_id: str, input: Any, store: Store
) -> Outcome:
    if await stored_run(store, job_id):
        result = await workflow.resume(job_id, store=store, deps=given.deps)
    else:
        result = await workflow.run(input, store=store, run_id=job_id, deps=given.deps)
    output = as_json(result.output)
    return Outcome(result.reason, result.cause, result.error, output, result.pending)
