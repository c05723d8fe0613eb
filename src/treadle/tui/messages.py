"""How prompts, replies, notices and a turn's ending look in the conversation."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from treadle import __version__
from treadle.tui.lines import (
    INDENT,
    Rows,
    count,
    fit,
    hang,
    hints,
    indent,
    marked,
    one_line,
    plain,
    row,
    wrap,
)

if TYPE_CHECKING:  # the banner is shown before these are loaded
    from treadle.coder.undo import FilesChanged
    from treadle.runner.events import Done

MAX_PROMPT_ROWS = 30
MAX_FILE_ROWS = 12
_MONOGRAM = ("  █▀██▀█  ", "    ██    ", "   ▀▀▀▀   ")
_NOTICE_MARKS = {
    "info": ("·", "muted"),
    "success": ("✓", "good"),
    "warning": ("!", "warn"),
    "retry": ("↻", "warn"),
    "error": ("✗", "bad"),
}
_FILE_MARKS = {"added": ("A", "good"), "modified": ("M", "warn"), "deleted": ("D", "bad")}


def short_path(path: Path) -> str:
    """With `~` for the home directory."""
    home = Path.home().resolve()
    return str("~" / path.relative_to(home) if path.is_relative_to(home) else path)


def banner(cwd: Path, width: int) -> Rows:
    """The first rows of all."""
    place = one_line(short_path(cwd))
    room = max(width - len(_MONOGRAM[0]), 2)
    words = [
        row(("Treadle", "bold"), (f" {__version__}", "muted")),
        Text(place if len(place) <= room else f"…{place[1 - room :]}", "muted"),
        Text("/help lists commands and keys", "muted"),
    ]
    return [fit(row((a, "accent"), b), width) for a, b in zip(_MONOGRAM, words, strict=True)]


def said(text: str, width: int, mark: tuple[str, str] = ("> ", "chosen")) -> Rows:
    """What the person entered, on a band of its own."""
    lines = text.strip("\n").split("\n")
    shown = "\n".join(lines[:MAX_PROMPT_ROWS])[: MAX_PROMPT_ROWS * width]
    rows = wrap(plain(shown), width - len(INDENT))
    if left := len(text.strip("\n")) - len(shown):
        rows.append(Text(f"… {count(left, 'more character')}", "muted"))
    return [Text.assemble(each, style="said") for each in hang(mark, rows)]


def reply(rows: Rows, first: bool) -> Rows:
    """Put a reply's rows in its margin. Its `first` row gets the mark."""
    rows = hang(("● ", "accent"), rows) if first else indent(rows)
    for each in rows:
        each.rstrip()
    return rows


def thought(text: str, width: int) -> Rows:
    """The start of the model's thinking, on one row."""
    return [fit(row(("∴ ", "muted"), (one_line(text).replace("**", ""), "thought")), width)]


def notice(text: str, kind: str, width: int) -> Rows:
    """News behind the mark of its kind. Lines after the first are muted."""
    mark, style = _NOTICE_MARKS[kind]
    if kind == "error" and text.partition(" ")[0].isalpha():  # errors are worded to follow a colon
        text = text[0].upper() + text[1:]
    # An address too long for a row is left for the terminal to wrap, so that it can be clicked.
    first, *rest = re.split(rf"\s(https?://\S{{{max(width - 10, 1)},}})\s*", text)
    gist, newline, detail = first.partition("\n")
    words = row(plain(gist, "" if kind == "success" else style), plain(newline + detail, "muted"))
    rows = marked(mark, style, words, width)
    for address, after in zip(rest[::2], rest[1::2], strict=True):
        rows.append(plain(address, "underline"))
        rows += indent(wrap(plain(after, style), width - len(INDENT))) if after else []
    return rows


def ending(done: "Done", width: int) -> Rows:
    """Why a turn ended, unless it completed."""
    if done.reason == "completed":
        return []
    if done.reason == "cancelled":
        return marked("■", "warn", Text("Interrupted. Say what to do next.", "warn"), width)
    if done.reason == "error":
        advice = "/connect sets up a model" if done.cause in ("auth", "quota") else ""
        return notice(done.error or "The turn failed.", "error", width) + hints(advice, width=width)
    return marked("■", "warn", plain(f"Stopped: {done.error or done.reason}", "warn"), width)


def files_changed(event: "FilesChanged", width: int) -> Rows:
    """The files that a turn changed, each with its count of lines."""
    from treadle.tui.diffs import line_counts

    total = len(event.files) + event.more
    head = row((f"{count(total, 'file')} changed", "bold"), ("  /diff · /undo", "muted"))
    rows = marked("±", "accent", head, width)
    for change in event.files[:MAX_FILE_ROWS]:
        counts = line_counts(change.added, change.removed)
        name = fit(Text(one_line(change.path)), width - counts.cell_len - 6)
        rows.append(row(INDENT, _FILE_MARKS[change.status], " ", name, "  ", counts))
    if (left := total - len(event.files[:MAX_FILE_ROWS])) > 0:
        rows.append(Text(f"{INDENT}… and {left:,} more", "muted"))
    return rows


def checklist(todos: Sequence[dict[str, str]], width: int, limit: int) -> Rows:
    """At most `limit` items, from just before the first that is open."""
    looks = {"completed": ("✓", "good", "finished"), "in_progress": ("▸", "accent", "bold")}
    first_open = next((i for i, t in enumerate(todos) if t["status"] != "completed"), len(todos))
    start = max(min(first_open - 1, len(todos) - limit), 0)
    rows = []
    for todo in todos[start : start + limit]:
        mark, colour, style = looks.get(todo["status"], ("○", "muted", ""))
        rows.append(
            fit(row(INDENT, (mark, colour), " ", (one_line(todo["content"]), style)), width)
        )
    if left := len(todos[start + limit :]):
        rows.append(Text(f"{INDENT}… {left} more", "muted"))
    return rows
