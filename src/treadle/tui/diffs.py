"""Unified diffs, with line numbers and coloured code."""

import re
from collections.abc import Iterator

from msgspec import Struct
from rich.text import Text

from treadle.llm.text import escape_controls
from treadle.tui.lines import INDENT, Rows, fold, row, wrap

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_GIT_HEADER = re.compile(r"diff --git a/(.*) b/\1")
_STYLES = {"+": ("added", "good"), "-": ("removed", "bad"), " ": ("", "muted")}


class _Line(Struct, frozen=True):
    kind: str  # "+", "-" or " " in a hunk; otherwise "file", "gap" or "text"
    text: str
    number: int = 0


def diff_stat(diff: str) -> Text:
    """How many lines a unified diff adds and removes, as `+3 -1`."""
    kinds = [line.kind for line in _parse(diff)]
    return line_counts(kinds.count("+"), kinds.count("-"))


def line_counts(added: int | None, removed: int | None) -> Text:
    """`+3 -1`, in colour."""
    parts = [Text(f"+{added:,}", "good")] if added else []
    return Text(" ").join([*parts, Text(f"-{removed:,}", "bad")] if removed else parts)


def diff_rows(diff: str, width: int, *, names: bool = False, limit: int | None = None) -> Rows:
    """With `names`, each file has a heading. A `limit` of lines ends with how many are left."""
    lines = list(_parse(diff))
    digits = len(str(max((line.number for line in lines), default=0)))
    shown = lines if limit is None or len(lines) <= limit + 3 else lines[:limit]
    rows: Rows = []
    path = ""
    hunk = []
    for line in [*shown, None]:
        if line and line.kind in _STYLES:
            hunk.append(line)
            continue
        rows += _hunk_rows(hunk, path, digits, width)
        hunk = []
        if line is None:
            break
        if line.kind == "gap":
            rows.append(Text(f"{INDENT}{'⋮':>{digits}}", "muted"))
        elif line.kind == "text":
            note = line.text.startswith(("\\", "new ", "old mode ", "deleted file "))
            rows += wrap(Text(INDENT + line.text, "muted" if note else ""), width)
        elif (path := line.text) and names:
            rows += [Text()] if rows and rows[-1].plain else []
            rows += wrap(Text(INDENT + path, "bold"), width)
    if left := len(lines) - len(shown):
        rows.append(Text(f"{INDENT}… {left:,} more lines (ctrl+o)", "muted"))
    return rows


def _hunk_rows(hunk: list[_Line], path: str, digits: int, width: int) -> Rows:
    if not hunk:
        return []
    from treadle.tui.highlight import highlight

    # Each side is code that a lexer can follow; the two interleaved are not.
    old = iter(highlight([line.text for line in hunk if line.kind != "+"], path=path))
    new = iter(highlight([line.text for line in hunk if line.kind != "-"], path=path))
    rows = []
    for line in hunk:
        code = [next(side) for side, skips in ((old, "+"), (new, "-")) if line.kind != skips][-1]
        tint, sign = _STYLES[line.kind]
        for index, piece in enumerate(fold(code, width - len(INDENT) - digits - 3)):
            gutter = f"{' ' * digits} ↪ " if index else f"{line.number:>{digits}} {line.kind} "
            rows.append(Text.assemble(row(INDENT, (gutter, sign)), piece, style=tint))
    return rows


def _parse(diff: str) -> Iterator[_Line]:
    """Hunks are read by their counts, so a removed `-- comment` is not taken for a header."""
    old = new = old_left = new_left = 0
    old_name = ""
    in_file = False
    named = False  # by git's header, which is all that an empty or a binary file has
    for raw in diff.removesuffix("\n").split("\n"):
        kind = raw[:1] or " "
        text = escape_controls(raw[1:].removesuffix("\r"))
        if (old_left > 0 or new_left > 0) and kind in _STYLES:
            yield _Line(kind, text, old if kind == "-" else new)
            old, old_left = (old, old_left) if kind == "+" else (old + 1, old_left - 1)
            new, new_left = (new, new_left) if kind == "-" else (new + 1, new_left - 1)
        elif header := _HUNK.match(raw):
            old, old_left, new, new_left = (int(number or 1) for number in header.groups())
            if in_file:
                yield _Line("gap", "")
            in_file = True
        elif raw.startswith("--- "):
            old_name = raw[4:].removeprefix("a/")
        elif raw.startswith("+++ "):
            name = old_name if raw[4:] == "/dev/null" else raw[4:].removeprefix("b/")
            if not named:
                yield _Line("file", escape_controls(name))
            in_file = named = False
        elif header := _GIT_HEADER.fullmatch(raw):
            yield _Line("file", escape_controls(header[1]))
            named = True
        elif not raw.startswith("index "):
            yield _Line("text", escape_controls(raw))
