"""Lists to choose from: matching what was typed, and their rows."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from treadle.tui.lines import Rows, fit, one_line, row

POINTER = "❯ "  # noqa: RUF001
WIDE_MENU = 60  # from this width on, labels are cut to make room for details


def menu_rows(items: Sequence[tuple[str, str]], chosen: int | None, width: int, limit: int) -> Rows:
    """Labels and their details: at most `limit`, around the chosen one."""
    first = max(min((chosen or 0) - limit // 2, len(items) - limit), 0)
    longest = max((cell_len(label) for label, detail in items if detail), default=0)
    column = min(longest, width * 3 // 5)
    rows = []
    for index, (label, detail) in enumerate(items[first : first + limit], first):
        name = Text(one_line(label), "chosen" if index == chosen else "")
        if detail and width >= WIDE_MENU:
            name = fit(name, column)
        gap = " " * (max(column - name.cell_len, 0) + 2)
        pointer = (POINTER, "chosen") if index == chosen else "  "
        shown = one_line(detail) if width - name.cell_len - len(gap) > 12 else ""
        rows.append(fit(row(pointer, name, gap if shown else "", (shown, "muted")), width))
    if len(items) > limit:
        rows.append(Text(f"  {(chosen or 0) + 1} of {len(items):,}", "muted"))
    return rows
