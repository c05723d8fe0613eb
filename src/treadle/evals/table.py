"""The summaries in words and figures, for the terminal and the page."""

import math

from treadle.evals.statistics import Scoreboard, Summary
from treadle.llm.text import escape_controls

_MEASURES = ("Cost", "Time", "Tokens in", "Tokens out", "Peak context")


def summary_table(board: Scoreboard, summaries: list[Summary]) -> str:
    """The summaries as a table for a terminal, with its legend."""
    return f"{aligned(rows(board, summaries))}\n\n{legend(board)}"


def rows(board: Scoreboard, summaries: list[Summary]) -> list[list[str]]:
    """The headings, and then a row for each model."""
    scores = ["Passed", "Rate", "95% interval"] if board.graded else ["Patches"]
    lines = [[board.model_word.title(), *scores, "Errors", *_MEASURES]]
    for summary in summaries:
        counted = f"{summary.passed if board.graded else summary.unchecked}/{summary.finished}"
        scores = [counted, *(_rates(summary) if board.graded else ())]
        lines.append([summary.model, *scores, str(summary.errors), *_measures(summary)])
    return lines


def legend(board: Scoreboard) -> str:
    """How to read the rows."""
    measures = "Cost and tokens are means for a trial, and time is the median."
    if not board.graded:
        return f"{measures} Patches are not graded here: give the predictions to the harness."
    interval = f"The interval is Wilson's, over {board.task_word}s."
    return f"{measures} {interval} Errors are left out of every figure."


def comparisons(board: Scoreboard) -> list[str]:
    """A sentence for each model after the first, on how it differs from the first."""
    lines = []
    for model in board.models[1:]:
        if found := board.compare(board.models[0], model):
            low, high = (round(100 * end) for end in found.interval)
            verdict = "a clear difference" if found.is_clear else "which may be chance"
            lines.append(
                f"{model} against {found.baseline}: {round(100 * found.difference):+d} points "
                f"(95% interval {low:+d} to {high:+d}), {verdict}. Better on "
                f"{len(found.better)} and worse on {len(found.worse)} of the {board.task_word}s."
            )
    return lines


def aligned(table: list[list[str]]) -> str:
    """Rows in columns: the first to the left, the others to the right."""
    from rich.cells import cell_len

    table = [[escape_controls(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    lines = []
    for row in table:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]))
    return "\n".join(lines)


def dollars(cost: float | None) -> str:
    """A cost to two digits or to the cent, or `unknown` for None."""
    if not cost:
        return "unknown" if cost is None else "$0"
    return f"${cost:,.{max(2, 1 - math.floor(math.log10(cost)))}f}"


def duration(seconds: float) -> str:
    """A time in seconds, to a tenth if it is short."""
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
