"""Laying text out in rows of terminal cells. A row is a `Text` with no newline in it."""

import io
import itertools
from collections.abc import Iterable, Sequence

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from treadle.llm.text import strip_controls

Rows = list[Text]
Part = str | Text | tuple[str, str]

TAB = "    "
INDENT = "  "
# For rich's layout routines, which want one. It never prints.
_MEASURE = Console(file=io.StringIO(), color_system=None, legacy_windows=False)


def row(*parts: Part) -> Text:
    """Join parts, each of which may come with a style."""
    return Text.assemble(*parts)


def plain(text: str, style: str = "") -> Text:
    """Anyone's text, with nothing in it that a terminal or rich would act on."""
    return Text(strip_controls(text).expandtabs(len(TAB)), style)


def one_line(text: str, limit: int = 500) -> str:
    """The start of anyone's text, safe to print, with single spaces for all white space."""
    return " ".join(strip_controls(text[:limit]).split())


def fit(text: Text, width: int) -> Text:
    """Cut it to `width` cells, with an ellipsis."""
    if text.cell_len > width:
        text = text.copy()
        text.truncate(max(width, 1), overflow="ellipsis")
    return text


def wrap(text: Text, width: int) -> Rows:
    """Break between words. The rest of an indented line is indented like its start."""
    rows = []
    for line in _lines(text):
        margin = len(line.plain) - len(line.plain.lstrip(" "))
        if line.cell_len <= width:
            rows.append(line)
        elif 0 < margin < width // 2:
            rows += indent(wrap(row(line)[margin:], width - margin), " " * margin)
        else:
            rows += line.wrap(_MEASURE, max(width, 2), overflow="fold")
    for each in rows:
        each.rstrip()
    return rows


def fold(line: Text, width: int) -> Rows:
    """Break at the edge, keeping every character: for code and commands."""
    if line.cell_len <= width:
        return [line]
    pieces = chop_cells(line.plain, max(width, 2))
    return list(line.divide(itertools.accumulate(map(len, pieces[:-1]))))


def hang(mark: Part, rows: Iterable[Text], rest: Part | None = None) -> Rows:
    """Put `mark` before the first row, and `rest`, or as much space, before the others."""
    rest = " " * row(mark).cell_len if rest is None else rest
    return [row(rest if index else mark, each) for index, each in enumerate(rows)]


def indent(rows: Iterable[Text], margin: Part = INDENT) -> Rows:
    """Put `margin` before every row."""
    return hang(margin, rows, margin)


def marked(mark: str, style: str, text: Text, width: int) -> Rows:
    """A paragraph behind a one-cell mark in the margin."""
    return hang((f"{mark} ", style), wrap(text, width - len(INDENT)))


def columns(pairs: Sequence[tuple[Text, Text]], width: int) -> Rows:
    """Terms beside their meanings. A very long one gets a row of its own."""
    longest = max((term.cell_len for term, _ in pairs), default=0)
    left = min(longest, width // 3) + 2
    rows = []
    for term, meaning in pairs:
        body = wrap(meaning, width - left)
        if term.cell_len + 2 <= left:
            rows += hang(row(term, " " * (left - term.cell_len)), body)
        else:
            rows += [*wrap(term, width), *indent(body, " " * left)]
    return rows


def flow(parts: Iterable[Text], width: int) -> Rows:
    """Short items with dots between them, on as few rows as hold them."""
    rows: Rows = []
    for part in parts:
        if rows and rows[-1].cell_len + 3 + part.cell_len <= width:
            rows[-1] = row(rows[-1], (" · ", "rule"), part)
        else:
            rows.append(fit(part, width))
    return rows


def hints(*texts: str, width: int) -> Rows:
    """Muted remarks, such as the keys of a dialog. Empty ones are left out."""
    return indent(flow((Text(text, "muted") for text in texts if text), width - len(INDENT)))


def rule(width: int, style: str = "rule", title: Text | None = None) -> Text:
    """A line across the screen, which may have a title in it."""
    if title is None:
        return Text("─" * width, style)
    title = fit(title, width - 6)
    return row(("─ ", style), title, (" " + "─" * (width - title.cell_len - 3), style))


def count(number: int, noun: str) -> str:
    """As in "1 file", or "2 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    """As in "7s", or "2m 07s"."""
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def _lines(text: Text) -> Rows:
    return list(text.split("\n", allow_blank=True)) if "\n" in text.plain else [text.copy()]
