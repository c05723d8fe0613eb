"""Measuring agents on cases: scorers, repeats, intervals, and a report that compares them."""

from treadle.evals.cases import Case, Score, Scorer, Trial
from treadle.evals.evaluation import evaluate
from treadle.evals.page import scoreboard_page
from treadle.evals.report import Report
from treadle.evals.scorers import Judge, called, contains_expected, equals_expected
from treadle.evals.statistics import Comparison, Scoreboard, Summary, wilson
from treadle.evals.table import dollars, duration, summary_table

__all__ = [
    "Case",
    "Comparison",
    "Judge",
    "Report",
    "Score",
    "Scoreboard",
    "Scorer",
    "Summary",
    "Trial",
    "called",
    "contains_expected",
    "dollars",
    "duration",
    "equals_expected",
    "evaluate",
    "scoreboard_page",
    "summary_table",
    "wilson",
]
