"""What an evaluation found."""

from statistics import fmean
from typing import Any

import msgspec

from treadle.errors import ConfigError
from treadle.evals.cases import Trial
from treadle.evals.page import scoreboard_page
from treadle.evals.statistics import Comparison, Scoreboard, Summary
from treadle.evals.table import aligned, comparisons, dollars, summary_table
from treadle.llm import Usage
from treadle.llm.text import clip, escape_controls, to_json
from treadle.tools.shape import as_text

FORMAT_VERSION = 1
MAX_FAILURES_SHOWN = 20


class Report:
    """The trials of an evaluation, added up. `print(report)` shows a table and what failed."""

    def __init__(self, trials: list[Trial]) -> None:
        self.trials = trials
        self._board = Scoreboard(
            models=list(dict.fromkeys(trial.runner for trial in trials)),
            tasks=list(dict.fromkeys(trial.case.name for trial in trials)),
            repeats=max(trial.repeat for trial in trials),
            trials={(t.runner, t.case.name, t.repeat): t for t in trials},
            model_word="runner",
            task_word="case",
        )

    @property
    def passed(self) -> bool:
        """Whether every trial passed, with no errors. For a test to assert."""
        return all(trial.status == "passed" for trial in self.trials)

    @property
    def scoring_usage(self) -> Usage:
        """What judges consumed, which is in no runner's figures."""
        return sum((s.usage for trial in self.trials for s in trial.scores.values()), Usage())

    def summary(self, runner: str | None = None) -> Summary:
        """A runner's pass rate, interval, cost and time. By default the first one's."""
        return self._board.summary(self._known(runner))

    def mean_scores(self, runner: str | None = None) -> dict[str, float]:
        """Each scorer's mean over the trials of a runner that it scored."""
        name = self._known(runner)
        values: dict[str, list[float]] = {}
        for trial in self.trials:
            if trial.runner == name and trial.status != "error":
                for scorer, score in trial.scores.items():
                    values.setdefault(scorer, []).append(score.value)
        return {scorer: fmean(scores) for scorer, scores in values.items()}

    def compare(self, baseline: str, candidate: str) -> Comparison:
        """How much higher the candidate's pass rate is than the baseline's, case by case."""
        comparison = self._board.compare(self._known(baseline), self._known(candidate))
        if comparison is None:
            raise ConfigError(f"{baseline} and {candidate} finished no case in common")
        return comparison

    def to_html(self) -> str:
        """One page with no scripts, as `treadle bench` writes."""
        facts = [f"Cases: {len(self._board.tasks):,}", f"Repeats: {self._board.repeats:,}"]
        return scoreboard_page(
            self._board, "Evaluation", facts, {"Mean scores": self._score_rows()}
        )

    def to_json(self) -> bytes:
        """The summaries and every trial, with a `version`."""
        summaries = self._board.summaries()
        trials = [_as_record(trial) for trial in self.trials]
        document = {"version": FORMAT_VERSION, "runners": summaries, "trials": trials}
        return msgspec.json.format(to_json(document))

    def __str__(self) -> str:
        parts = [summary_table(self._board, self._board.summaries()), aligned(self._score_rows())]
        if (usage := self.scoring_usage).total_tokens:
            parts.append(f"Judges used {usage.total_tokens:,} tokens. Cost: {dollars(usage.cost)}.")
        failures = [
            f"{t.status}: {t.runner}, {t.case.name}, repeat {t.repeat}: {t.detail}"
            for t in self.trials
            if t.status != "passed"
        ]
        if more := failures[MAX_FAILURES_SHOWN:]:
            failures[MAX_FAILURES_SHOWN:] = [f"And {len(more):,} more, in report.trials."]
        for lines in (comparisons(self._board), failures):
            parts.append("\n".join(escape_controls(" ".join(clip(x, 400).split())) for x in lines))
        return "\n\n".join(filter(None, parts))

    def _score_rows(self) -> list[list[str]]:
        means = [self.mean_scores(runner) for runner in self._board.models]
        scorers = dict.fromkeys(scorer for each in means for scorer in each)
        rows = [[s, *(f"{m[s]:.2f}" if s in m else "-" for m in means)] for s in scorers]
        return [["Mean score", *self._board.models], *rows]

    def _known(self, runner: str | None) -> str:
        if runner is not None and runner not in self._board.models:
            names = ", ".join(self._board.models)
            raise ConfigError(f"no runner is named {runner!r}. They are: {names}")
        return self._board.models[0] if runner is None else runner


def _as_record(trial: Trial) -> dict[str, Any]:
    kept = ("runner", "repeat", "status", "detail", "scores", "seconds", "usage")
    record = {name: getattr(trial, name) for name in kept}
    return {"case": trial.case.name, **record, "output": as_text(trial.output)}
