"""A run's summaries for the terminal."""

from treadle.bench.plan import Plan
from treadle.bench.summary import scoreboard
from treadle.evals import Summary, summary_table


def as_text(plan: Plan, summaries: list[Summary]) -> str:
    """A table with a row for each model, and its legend."""
    return summary_table(scoreboard(plan, {}), summaries)
