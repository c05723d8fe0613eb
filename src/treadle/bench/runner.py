"""Running a plan's trials, several at once, and trying the tasks themselves."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import get_args

from treadle.bench.plan import Key, Suite
from treadle.bench.results import Results
from treadle.bench.task import Task
from treadle.bench.trial import Job, Outcome, run_trial
from treadle.llm import ErrorKind

#: Carries out a trial, here or elsewhere. If it raises, the whole run ends.
Execute = Callable[[Key, Job], Awaitable[Outcome]]
#: A model whose server fails this many trials in a row is not asked again.
PATIENCE = 3
_SERVER_FAULTS = (*get_args(ErrorKind), "stream_idle", "no_answer")


async def run_locally(key: Key, job: Job) -> Outcome:
    """Carry out a trial on this machine."""
    return await run_trial(job)


async def run_pending(
    results: Results,
    suite: Suite,
    *,
    hidden: list[str],
    execute: Execute,
    jobs: int,
    on_end: Callable[[Key, Outcome], None],
) -> None:
    """Run the trials that have no result, `jobs` at once, storing each as it ends."""
    plan = results.plan
    tasks = {task.name: task for task in suite.tasks}
    queue = iter(results.pending)
    faults: Counter[str] = Counter()

    async def work() -> None:
        for key in queue:
            if faults[key.model] >= PATIENCE:
                continue
            task = tasks[key.task]
            limits = plan.limits
            job = Job(task=task, model=key.model, limits=limits, effort=plan.effort, hidden=hidden)
            outcome = await execute(key, job)
            results.add(key, outcome)
            if outcome.trial.status != "error":
                faults[key.model] = 0
            elif outcome.trial.cause in _SERVER_FAULTS:
                faults[key.model] += 1
            on_end(key, outcome)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(jobs):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def flaw_in(task: Task, solution: Task | None) -> str:
    """Empty if the task fails untouched, and passes as `solution`, its solved form."""
    if task.check is None:
        return "pytest does not run its tests, so it has no check"
    if solution is None:
        return "it has no reference solution"
    untouched = (await run_trial(Job(task=task, model=None))).trial
    if untouched.status != "failed":
        return untouched.detail or "it passes untouched"
    solved = await run_trial(Job(task=solution, model=None))
    if solved.trial.status != "passed":
        return f"with its solution, {solved.trial.detail}\n{solved.check_output}".strip()
    return ""
