"""What trials add up to: pass rates, their intervals, and the difference between two."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Protocol

from msgspec import Struct

from treadle.llm import Usage

Z_95 = 1.959964


class Summary(Struct, frozen=True, kw_only=True):
    """The figures of one model or runner. None is unknown.

    Trials that met an error count only in `errors` and `total_cost`.
    """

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
        """How many trials ended without an error."""
        return self.passed + self.failed + self.unchecked


def wilson(rate: float, count: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a rate that was seen in `count` independent cases."""
    pull = Z_95**2 / count
    centre = (rate + pull / 2) / (1 + pull)
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return (0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


class Comparison(Struct, frozen=True, kw_only=True):
    """A candidate's pass rate less a baseline's, on the tasks that both finished."""

    baseline: str
    candidate: str
    difference: float
    interval: tuple[float, float]  # 95%, by Newcombe's method for paired rates
    better: list[str]  # the tasks that the candidate passed more often
    worse: list[str]

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        low, high = self.interval
        return low > 0 or high < 0


class Measured(Protocol):
    """What is read of a trial, whether of an evaluation or of `treadle bench`."""

    @property
    def status(self) -> str: ...

    detail: str
    seconds: float
    usage: Usage
    peak_context: int


class Scoreboard(Struct, frozen=True, kw_only=True):
    """Trials of some models on some tasks. Evaluations and `treadle bench` both report one.

    Repeats of a task are far from independent, so each interval's sample is the tasks.
    """

    models: Sequence[str]
    tasks: Sequence[str]
    repeats: int
    trials: Mapping[tuple[str, str, int], Measured]  # by model, task and repeat
    graded: bool = True  # if not, trials only make patches, and there are no rates
    model_word: str = "model"  # what a report calls them
    task_word: str = "task"

    def summaries(self) -> list[Summary]:
        """A summary for each model."""
        return [self.summary(model) for model in self.models]

    def summary(self, model: str) -> Summary:
        """The figures of one model."""
        trials = [trial for key, trial in self.trials.items() if key[0] == model]
        statuses = [trial.status for trial in trials]
        finished = [trial for trial in trials if trial.status != "error"]
        count = len(finished)
        usage = sum((trial.usage for trial in finished), Usage())
        rates = self._rates(model)
        rate = fmean(rates.values()) if rates else None
        return Summary(
            model=model,
            passed=statuses.count("passed"),
            failed=statuses.count("failed"),
            unchecked=statuses.count("unchecked"),
            errors=statuses.count("error"),
            not_run=len(self.tasks) * self.repeats - len(trials),
            pass_rate=rate,
            interval=None if rate is None else wilson(rate, len(rates)),
            mean_cost=usage.cost / count if count and usage.cost is not None else None,
            total_cost=sum((trial.usage for trial in trials), Usage()).cost,
            median_seconds=median(trial.seconds for trial in finished) if count else None,
            mean_input_tokens=usage.prompt_tokens / count if count else None,
            mean_output_tokens=usage.output_tokens / count if count else None,
            peak_context=max((trial.peak_context for trial in finished), default=None),
        )

    def compare(self, baseline: str, candidate: str) -> Comparison | None:
        """None if the two finished no task in common."""
        old = self._rates(baseline)
        new = self._rates(candidate)
        if not (shared := [task for task in old if task in new]):
            return None
        difference, interval = _paired([new[t] for t in shared], [old[t] for t in shared])
        return Comparison(
            baseline=baseline,
            candidate=candidate,
            difference=difference,
            interval=interval,
            better=[task for task in shared if new[task] > old[task]],
            worse=[task for task in shared if new[task] < old[task]],
        )

    def _rates(self, model: str) -> dict[str, float]:
        """The share of its repeats that the model passed, for each task."""
        passes: dict[str, list[bool]] = {}
        for (owner, task, _), trial in self.trials.items():
            if owner == model and trial.status != "error" and self.graded:
                passes.setdefault(task, []).append(trial.status == "passed")
        return {task: fmean(each) for task, each in passes.items()}


def _paired(first: list[float], second: list[float]) -> tuple[float, tuple[float, float]]:
    """The difference of two rates on the same tasks, from their Wilson intervals."""
    count = len(first)
    a = fmean(first)
    b = fmean(second)
    covariance = fmean(x * y for x, y in zip(first, second, strict=True)) - a * b
    if covariance > 0:  # corrected for continuity, or full agreement would leave no interval
        covariance = max(covariance - 1 / (2 * count), 0)
    spread = math.sqrt(a * (1 - a) * b * (1 - b))
    correlation = covariance / spread if spread else 0

    def reach(x: float, y: float) -> float:
        return math.sqrt(max(x * x - 2 * correlation * x * y + y * y, 0))

    a_low, a_high = wilson(a, count)
    b_low, b_high = wilson(b, count)
    return a - b, (a - b - reach(a - a_low, b_high - b), a - b + reach(a_high - a, b - b_low))
