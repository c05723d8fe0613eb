"""Running the trials of an evaluation."""

import asyncio
import inspect
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from treadle.errors import ConfigError, describe_error
from treadle.evals.cases import Case, Score, Scorer, Trial
from treadle.evals.report import Report
from treadle.llm import Event, ToolUse
from treadle.runner import Result, Runner
from treadle.runner.events import ToolEnd, ToolStart, UsageReport
from treadle.tools import Budget
from treadle.tools.threads import in_thread

#: What is evaluated: a runner, or a plain or async function from a case's input to an output.
Subject = Runner[Any] | Callable[[Any], Any]
NAME_CHARACTERS = 48
#: The causes of an `error` that are the agent's own doing, and so count as failures.
_OWN_FAULTS = ("invalid_output", "overflow")

_log = logging.getLogger(__name__)


async def evaluate(
    runners: Subject | Mapping[str, Subject],
    cases: Iterable[Case],
    scorers: Sequence[Scorer] = (),
    *,
    output: Any = None,
    repeats: int = 1,
    concurrency: int = 4,
    pass_mark: float = 0.5,
    budget: Budget | None = None,
    on_trial: Callable[[Trial], object] | None = None,
) -> Report:
    """Try every case on each runner, score the answers, and add them up.

    Args:
        runners: One, or several by name. The report compares each later one with the first.
            A function from a case's input to an output will do too.
        cases: What to try.
        scorers: They judge every case. A trial passes if each score reaches `pass_mark`.
        output: The type of a runner's answer. By default it is text.
        repeats: How often each case is tried.
        concurrency: How many trials run at once.
        pass_mark: The lowest score that passes.
        budget: What the runners may spend together. Trials that it cuts short are errors.
        on_trial: Called with each trial as it ends.
    """
    subjects = dict(runners) if isinstance(runners, Mapping) else {_name_of(runners): runners}
    named = _named(list(cases))
    if not subjects or not named:
        raise ConfigError("an evaluation needs a runner and a case")
    if repeats < 1 or concurrency < 1 or not 0 < pass_mark <= 1:
        raise ConfigError("repeats and concurrency must be at least 1, and pass_mark in (0, 1]")
    if unscored := [case.name for case in named if not (scorers or case.scorers)]:
        raise ConfigError(f"the case {unscored[0]!r} has no scorer, so it could not fail")
    # Runners take turns, so that a budget or a slow hour falls on all alike.
    trials = [
        Trial(runner=name, case=case, repeat=repeat)
        for repeat in range(1, repeats + 1)
        for case in named
        for name in subjects
    ]
    waiting = iter(trials)

    async def work() -> None:
        for trial in waiting:
            if await _attempt(subjects[trial.runner], trial, output, budget):
                await _score(trial, [*scorers, *trial.case.scorers], pass_mark)
            if on_trial and inspect.isawaitable(told := on_trial(trial)):
                await told

    async with asyncio.TaskGroup() as group:
        for _ in trials[:concurrency]:
            group.create_task(work())
    return Report(trials)


async def _attempt(subject: Subject, trial: Trial, output: Any, budget: Budget | None) -> bool:
    """Get the trial's output. False, with its status set, if there is none to score."""
    began = time.monotonic()
    try:
        if not isinstance(subject, Runner):
            value = await in_thread(subject, trial.case.input)
            trial.output = await value if inspect.isawaitable(value) else value
            return True
        trial.result = result = await _run(subject, trial, output, budget)
        if result.reason == "completed":
            trial.output = result.unwrap()
            return True
        set_up = result.reason == "error" and result.cause not in _OWN_FAULTS
        cut_short = result.reason == "limit" and budget is not None and budget.spent()
        trial.status = "error" if set_up or cut_short else "failed"
        trial.detail = f"the run ended as {result.reason}: {result.error}"
    except Exception as error:
        _log.error("%s raised on the case %r", trial.runner, trial.case.name, exc_info=error)
        trial.status = "error" if isinstance(subject, Runner) else "failed"
        trial.detail = describe_error(error)
    finally:
        trial.seconds = time.monotonic() - began
    return False


async def _run(runner: Runner, trial: Trial, output: Any, budget: Budget | None) -> Result[Any]:
    started: dict[str, ToolUse] = {}

    def watch(event: Event) -> None:
        if isinstance(event, ToolStart):
            started[event.id] = ToolUse(event.id, event.name, event.input)
        elif isinstance(event, ToolEnd) and not event.is_error:
            trial.calls.append(started[event.id])
        elif isinstance(event, UsageReport):
            trial.peak_context = max(trial.peak_context, event.context_tokens)

    case = trial.case
    result = await runner.run(
        case.input, output=output, deps=case.deps, budget=budget, sinks=[watch]
    )
    trial.usage = result.usage
    return result


async def _score(trial: Trial, scorers: Sequence[Scorer], pass_mark: float) -> None:
    for name, scorer in zip(_numbered(map(_name_of, scorers)), scorers, strict=True):
        try:
            value = scorer(trial)
            value = await value if inspect.isawaitable(value) else value
            trial.scores[name] = value if isinstance(value, Score) else Score(value)
        except Exception as error:
            _log.error("%s raised on the case %r", name, trial.case.name, exc_info=error)
            trial.detail = f"{name} could not score it: {describe_error(error)}"
            return
    low = {name: score for name, score in trial.scores.items() if score.value < pass_mark}
    trial.status = "failed" if low else "passed"
    trial.detail = "; ".join(f"{n}: {s.reason or f'scored {s.value:g}'}" for n, s in low.items())


def _named(cases: list[Case]) -> list[Case]:
    """Each with a name of its own."""
    if strays := [case for case in cases if not isinstance(case, Case)]:
        raise TypeError(f"each case must be a Case, not {strays[0]!r}")
    names = (case.name or " ".join(str(case.input).split())[:NAME_CHARACTERS] for case in cases)
    return [replace(case, name=name) for case, name in zip(cases, _numbered(names), strict=True)]


def _numbered(names: Iterable[str]) -> list[str]:
    """The names, with a number after any that has been taken."""
    unique: dict[str, None] = {}
    counts = Counter[str]()
    for name in names:
        candidate = name
        while candidate in unique:
            counts[name] += 1
            candidate = f"{name} ({counts[name] + 1})"
        unique[candidate] = None
    return list(unique)


def _name_of(thing: object) -> str:
    if isinstance(thing, Runner):
        return thing.name or thing.provider.name
    return getattr(thing, "__name__", type(thing).__name__).strip("<>")
