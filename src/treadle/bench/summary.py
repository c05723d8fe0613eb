"""What a run's trials add up to, for each model."""

import math
from statistics import fmean, median
from typing import Any

import msgspec
from msgspec import Struct

from treadle.bench.plan import FORMAT_VERSION, Key, Plan, keys_of
from treadle.bench.trial import Trial
from treadle.llm import Usage

Z_95 = 1.959964


class Summary(Struct, frozen=True, kw_only=True):
    """Trials that met an error count only in `errors` and `total_cost`. None is unknown."""

    model: str
    passed: int
    failed: int
    unchecked: int
    errors: int
    not_run: int
    pass_rate: float | None
    interval: tuple[float, float] | None
    mean_cost: float | None  # US dollars
    total_cost: float | None
    median_seconds: float | None
    mean_input_tokens: float | None  # cached ones included
    mean_output_tokens: float | None
    peak_context: int | None

    @property
    def finished(self) -> int:
        return self.passed + self.failed + self.unchecked


def wilson(rate: float, count: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate that was seen in `count` independent cases."""
    pull = Z_95**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return (0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


def summarise(plan: Plan, trials: dict[Key, Trial]) -> list[Summary]:
    return [
        _summary(plan, model, {key: trial for key, trial in trials.items() if key.model == model})
        for model in plan.models
    ]


def as_document(plan: Plan, trials: dict[Key, Trial]) -> dict[str, Any]:
    """The content of results.json."""
    ran = [key for key in keys_of(plan) if key in trials]
    return {
        "version": FORMAT_VERSION,
        "plan": plan,
        "models": summarise(plan, trials),
        "trials": [msgspec.to_builtins(key) | msgspec.to_builtins(trials[key]) for key in ran],
    }


def _summary(plan: Plan, model: str, trials: dict[Key, Trial]) -> Summary:
    statuses = [trial.status for trial in trials.values()]
    finished = [trial for trial in trials.values() if trial.status != "error"]
    count = len(finished)
    usage = sum((trial.usage for trial in finished), Usage())
    by_task: dict[str, list[bool]] = {}
    for key, trial in trials.items():
        if trial.status != "error" and not plan.source.swe_bench:
            by_task.setdefault(key.task, []).append(trial.status == "passed")
    # Repeats of a task are far from independent, so the sample is the tasks, not the trials.
    rate = fmean(map(fmean, by_task.values())) if by_task else None
    return Summary(
        model=model,
        passed=statuses.count("passed"),
        failed=statuses.count("failed"),
        unchecked=statuses.count("unchecked"),
        errors=statuses.count("error"),
        not_run=len(plan.tasks) * plan.repeats - len(trials),
        pass_rate=rate,
        interval=None if rate is None else wilson(rate, len(by_task)),
        mean_cost=usage.cost / count if count and usage.cost is not None else None,
        total_cost=sum((trial.usage for trial in trials.values()), Usage()).cost,
        median_seconds=median(trial.seconds for trial in finished) if count else None,
        mean_input_tokens=usage.prompt_tokens / count if count else None,
        mean_output_tokens=usage.output_tokens / count if count else None,
        peak_context=max((trial.peak_context for trial in finished), default=None),
    )
