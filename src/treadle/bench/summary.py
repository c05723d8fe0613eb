"""What a run's trials add up to, for each model. The statistics are those of `treadle.evals`."""

from typing import Any

import msgspec

from treadle.bench.plan import FORMAT_VERSION, Key, Plan, keys_of
from treadle.bench.trial import Trial
from treadle.evals import Scoreboard, Summary, wilson

__all__ = ["as_document", "scoreboard", "summarise", "wilson"]


def scoreboard(plan: Plan, trials: dict[Key, Trial]) -> Scoreboard:
    """The run as the shared statistics and reports take it."""
    return Scoreboard(
        models=plan.models,
        tasks=list(plan.tasks),
        repeats=plan.repeats,
        trials={(key.model, key.task, key.repeat): trial for key, trial in trials.items()},
        graded=not plan.source.swe_bench or bool(plan.source.grading),
    )


def summarise(plan: Plan, trials: dict[Key, Trial]) -> list[Summary]:
    """A summary for each model."""
    return scoreboard(plan, trials).summaries()


def as_document(plan: Plan, trials: dict[Key, Trial]) -> dict[str, Any]:
    """The content of results.json."""
    ran = [key for key in keys_of(plan) if key in trials]
    return {
        "version": FORMAT_VERSION,
        "plan": plan,
        "models": summarise(plan, trials),
        "trials": [msgspec.to_builtins(key) | msgspec.to_builtins(trials[key]) for key in ran],
    }
