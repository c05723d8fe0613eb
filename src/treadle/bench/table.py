"""The summaries in words and figures, for the terminal and the page."""

import math

from rich.cells import cell_len

from treadle.bench.plan import Plan
from treadle.bench.summary import Summary
from treadle.llm.text import escape_controls

_MEASURES = ("Cost", "Time", "Tokens in", "Tokens out", "Peak context")


def rows(plan: Plan, summaries: list[Summary]) -> list[list[str]]:
    """The headings, and then a row for each model."""
    graded = not plan.source.swe_bench
    scores = ["Passed", "Rate", "95% interval"] if graded else ["Patches"]
    lines = [["Model", *scores, "Errors", *_MEASURES]]
    for summary in summaries:
        counted = f"{summary.passed if graded else summary.unchecked}/{summary.finished}"
        scores = [counted, *(_rates(summary) if graded else ())]
        lines.append(
            [escape_controls(summary.model), *scores, str(summary.errors), *_measures(summary)]
        )
    return lines


def legend(plan: Plan) -> str:
    measures = "Cost and tokens are means for a trial, and time is the median."
    if plan.source.swe_bench:
        return f"{measures} Patches are not graded here: give the predictions to the harness."
    return f"{measures} The interval is Wilson's, over tasks. Errors are left out of every figure."


def as_text(plan: Plan, summaries: list[Summary]) -> str:
    table = rows(plan, summaries)
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]))
    return "\n".join([*lines, "", legend(plan)])


def dollars(cost: float | None) -> str:
    if not cost:
        return "unknown" if cost is None else "$0"
    return f"${cost:,.{max(2, 1 - math.floor(math.log10(cost)))}f}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:,.0f} s"


def _rates(summary: Summary) -> list[str]:
    if summary.pass_rate is None or summary.interval is None:
        return ["-", "-"]
    low, high = summary.interval
    return [f"{summary.pass_rate:.0%}", f"{low:.0%} to {high:.0%}"]


def _measures(summary: Summary) -> list[str]:
    if summary.median_seconds is None:
        return ["-"] * len(_MEASURES)
    tokens = (summary.mean_input_tokens, summary.mean_output_tokens, summary.peak_context)
    counts = [f"{count:,.0f}" if count else "unknown" for count in tokens]
    return [dollars(summary.mean_cost), duration(summary.median_seconds), *counts]
