"""/help, and the keys that `?` shows."""

from collections.abc import Mapping

from rich.text import Text

from treadle.coder import Command
from treadle.tui.lines import INDENT, Rows, columns, fit, indent, one_line, row

KEYS = (
    ("@", "attach a file"),
    ("/", "run a command"),
    ("!", "run in the shell"),
    ("ctrl+j", "new line"),
    ("ctrl+r", "search the history"),
    ("ctrl+g", "write in $EDITOR"),
    ("ctrl+v", "paste an image"),
    ("ctrl+o", "see calls in full"),
    ("ctrl+t", "watch the jobs"),
    ("ctrl+b", "run in background"),
    ("tab", "queue a follow-up"),
    ("shift+tab", "change the mode"),
    ("esc", "interrupt"),
    ("esc esc", "rewind"),
    ("ctrl+z", "suspend"),
    ("ctrl+c ctrl+c", "leave"),
)
_COLUMN_CELLS = 32


def key_rows(width: int) -> Rows:
    """The keys, in as many columns as fit."""
    across = max(min((width - len(INDENT)) // _COLUMN_CELLS, 3), 1)
    down = -(-len(KEYS) // across)
    rows = [Text(INDENT) for _ in range(down)]
    for start in range(0, len(KEYS), down):
        column = KEYS[start : start + down]
        left = max(len(key) for key, _ in column) + 2
        for each, (key, meaning) in zip(rows, column, strict=False):
            each.append(
                row((key.ljust(left), "accent"), (meaning.ljust(_COLUMN_CELLS - left), "muted"))
            )
    for each in rows:
        each.rstrip()
    return [fit(each, width) for each in rows]


def help_rows(commands: Mapping[str, Command], width: int) -> Rows:
    """The commands, and then the keys."""
    pairs = [
        (
            Text(one_line(f"/{name}"), "accent"),
            row(one_line(c.description, 200).rstrip("."), "  ", (one_line(c.hint), "muted")),
        )
        for name, c in sorted(commands.items())
    ]
    table = indent(columns(pairs, width - len(INDENT)))
    return [Text("  Commands", "bold"), *table, Text(), Text("  Keys", "bold"), *key_rows(width)]
