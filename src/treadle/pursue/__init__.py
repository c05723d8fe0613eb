"""Run an agent again and again, until a goal holds."""

from treadle.pursue.command import CommandGoal, judge_exit
from treadle.pursue.goal import Done, Goal, Judgement, PredicateGoal, Retry
from treadle.pursue.outcome import Attempt, Outcome, Report, Status
from treadle.pursue.pursuit import pursue

__all__ = [
    "Attempt",
    "CommandGoal",
    "Done",
    "Goal",
    "Judgement",
    "Outcome",
    "PredicateGoal",
    "Report",
    "Retry",
    "Status",
    "judge_exit",
    "pursue",
]
