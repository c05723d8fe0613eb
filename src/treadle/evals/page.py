"""A scoreboard as one HTML file, with no scripts and nothing to fetch."""

import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from treadle.evals import table
from treadle.evals.plot import colour, plot
from treadle.evals.statistics import Measured, Scoreboard
from treadle.llm.text import escape_controls

_MARKS = {"passed": "✓", "unchecked": "+", "failed": "✗", "error": "!"}
_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_BARS = (
    "Bars are 95% Wilson intervals. They take the {task}s as the sample, so repeats steady a rate "
    "but do not narrow its interval."
)


def scoreboard_page(
    board: Scoreboard,
    title: str,
    facts: Sequence[str],
    tables: Mapping[str, list[list[str]]] | None = None,
) -> str:
    """The whole page. `facts` go under the title, and further `tables` under the first."""
    summaries = board.summaries()
    badges = {
        model: f'<span class="model {colour(n)}"><b>{n}</b>{_escape(model)}</span>'
        for n, model in enumerate(board.models, 1)
    }
    headings, *rows = table.rows(board, summaries)
    cells = [[badges[name], *map(_escape, figures)] for name, *figures in rows]
    notes = "".join(map(_paragraph, [table.legend(board), *table.comparisons(board)]))
    sections = {f"{board.model_word.title()}s": _table(headings, cells) + notes}
    for name, (first, *others) in (tables or {}).items():
        sections[name] = _table([*map(_escape, first)], ([*map(_escape, row)] for row in others))
    if picture := plot(summaries):
        key = f'<div class="key">{"".join(badges.values())}</div>'
        bars = _paragraph(_BARS.format(task=board.task_word))
        sections["Pass rate against cost"] = picture + key + bars
    sections[f"{board.task_word.title()}s"] = _tasks(board, badges)
    if reasons := _reasons(board, badges):
        sections["Failures and errors"] = reasons
    style = Path(__file__).with_name("page.css").read_text()
    parts = [f"{_HEAD}<title>{_escape(title)}</title>", f"<style>\n{style}</style>"]
    parts += [f"<h1>{_escape(title)}</h1>", _paragraph(" · ".join(facts))]
    parts += [f"<section><h2>{_escape(h)}</h2>\n{body}</section>" for h, body in sections.items()]
    return "\n".join([*parts, "</html>\n"])


def _tasks(board: Scoreboard, badges: dict[str, str]) -> str:
    def marks(model: str, task: str) -> str:
        return "".join(_mark(board.trials.get((model, task, n + 1))) for n in range(board.repeats))

    rows = [[_escape(task), *(marks(m, task) for m in board.models)] for task in board.tasks]
    ends = "✓ passed, ✗ failed" if board.graded else "+ made a patch, ✗ made none"
    key = _paragraph(f"A mark for each trial: {ends}, ! an error of the set-up, · not run.")
    return _table([_escape(board.task_word.title()), *badges.values()], rows, "grid-of-tasks") + key


def _mark(trial: Measured | None) -> str:
    if trial is None:
        return '<span class="mark" title="not run">·</span>'
    title = f"{trial.status}, {table.duration(trial.seconds)}, {table.dollars(trial.usage.cost)}"
    return f'<span class="mark {trial.status}" title="{title}">{_MARKS[trial.status]}</span>'


def _reasons(board: Scoreboard, badges: dict[str, str]) -> str:
    rows = [
        [badges[model], _escape(task), str(repeat), _mark(trial), _escape(trial.detail)]
        for model, task, repeat in sorted(board.trials)
        if (trial := board.trials[model, task, repeat]).detail
    ]
    headings = [board.model_word.title(), board.task_word.title(), "Repeat", "", "Why"]
    return _table([*map(_escape, headings)], rows, "reasons") if rows else ""


def _table(headings: list[str], rows: Iterable[list[str]], kind: str = "") -> str:
    """Headings and cells are markup."""
    lines = ["".join(f'<th scope="col">{heading}</th>' for heading in headings)]
    lines += ["".join(f"<td>{cell}</td>" for cell in row) for row in rows]
    body = "".join(f"<tr>{line}</tr>\n" for line in lines)
    return f'<table class="{kind}">\n{body}</table>\n'


def _paragraph(text: str) -> str:
    return f"<p>{_escape(text)}</p>"


def _escape(text: str) -> str:
    return html.escape(escape_controls(text))
