"""A run as one HTML file, with no scripts and nothing to fetch."""

from treadle.bench.plan import Key, Plan, keys_of
from treadle.bench.summary import scoreboard
from treadle.bench.trial import Trial
from treadle.evals import dollars, scoreboard_page


def page(plan: Plan, trials: dict[Key, Trial]) -> str:
    """The content of report.html."""
    return scoreboard_page(scoreboard(plan, trials), "Treadle bench", _facts(plan, trials))


def _facts(plan: Plan, trials: dict[Key, Trial]) -> list[str]:
    limits = plan.limits
    amounts = (
        limits.rounds and f"{limits.rounds:,} rounds",
        limits.seconds and f"{limits.seconds:,g} s",
        limits.cost and dollars(limits.cost),
        limits.tokens and f"{limits.tokens:,} tokens",
    )
    facts = (
        plan.started[:10],
        f"Treadle {plan.treadle}",
        f"Tasks: {len(plan.tasks):,}",
        f"Repeats: {plan.repeats:,}",
        f"Trials run: {len(trials):,} of {len(keys_of(plan)):,}",
        f"Limits: {', '.join(str(amount) for amount in amounts if amount)}",
        plan.effort and f"Effort: {plan.effort}",
    )
    return [fact for fact in facts if fact]
