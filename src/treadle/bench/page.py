"""A run as one HTML file, with no scripts and nothing to fetch."""

import html
from collections.abc import Iterable
from pathlib import Path

from treadle.bench import table
from treadle.bench.plan import Key, Plan, keys_of
from treadle.bench.plot import colour, plot
from treadle.bench.summary import summarise
from treadle.bench.trial import Trial
from treadle.llm.text import escape_controls

_MARKS = {"passed": "✓", "unchecked": "+", "failed": "✗", "error": "!"}
_HEAD = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Treadle bench</title>"""
_BARS = (
    "Bars are 95% Wilson intervals. They take the tasks as the sample, so repeats steady a rate "
    "but do not narrow its interval."
)


def page(plan: Plan, trials: dict[Key, Trial]) -> str:
    summaries = summarise(plan, trials)
    badges = {
        model: f'<span class="model {colour(n)}"><b>{n}</b>{_escape(model)}</span>'
        for n, model in enumerate(plan.models, 1)
    }
    headings, *rows = table.rows(plan, summaries)
    cells = [[badges[m], *map(_escape, row[1:])] for m, row in zip(plan.models, rows, strict=True)]
    sections = {"Models": _table(headings, cells) + _paragraph(table.legend(plan))}
    if picture := plot(summaries):
        key = f'<div class="key">{"".join(badges.values())}</div>'
        sections["Pass rate against cost"] = picture + key + _paragraph(_BARS)
    sections["Tasks"] = _tasks(plan, trials, badges)
    if reasons := _reasons(trials, badges):
        sections["Failures and errors"] = reasons
    style = Path(__file__).with_name("page.css").read_text()
    parts = [_HEAD, f"<style>\n{style}</style>", "<h1>Treadle bench</h1>", _facts(plan, trials)]
    parts += [f"<section><h2>{title}</h2>\n{body}</section>" for title, body in sections.items()]
    return "\n".join([*parts, "</html>\n"])


def _facts(plan: Plan, trials: dict[Key, Trial]) -> str:
    limits = plan.limits
    amounts = (
        limits.rounds and f"{limits.rounds:,} rounds",
        limits.seconds and f"{limits.seconds:,g} s",
        limits.cost and table.dollars(limits.cost),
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
    return _paragraph(" · ".join(filter(None, facts)))


def _tasks(plan: Plan, trials: dict[Key, Trial], badges: dict[str, str]) -> str:
    def marks(model: str, task: str) -> str:
        return "".join(_mark(trials.get(Key(model, task, n + 1))) for n in range(plan.repeats))

    rows = [[_escape(task), *(marks(model, task) for model in plan.models)] for task in plan.tasks]
    ends = "+ made a patch, ✗ made none" if plan.source.swe_bench else "✓ passed, ✗ failed"
    key = _paragraph(f"A mark for each trial: {ends}, ! an error of the set-up, · not run.")
    return _table(["Task", *badges.values()], rows, "grid-of-tasks") + key


def _mark(trial: Trial | None) -> str:
    if trial is None:
        return '<span class="mark" title="not run">·</span>'
    title = f"{trial.status}, {table.duration(trial.seconds)}, {table.dollars(trial.usage.cost)}"
    return f'<span class="mark {trial.status}" title="{title}">{_MARKS[trial.status]}</span>'


def _reasons(trials: dict[Key, Trial], badges: dict[str, str]) -> str:
    rows = [
        [badges[key.model], _escape(key.task), str(key.repeat), _mark(trial), _escape(trial.detail)]
        for key in sorted(trials, key=lambda key: (key.model, key.task, key.repeat))
        if (trial := trials[key]).detail
    ]
    return _table(["Model", "Task", "Repeat", "", "Why"], rows, "reasons") if rows else ""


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
