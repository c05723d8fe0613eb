"""Colouring code. Importing this loads Pygments."""

from rich.text import Text

from treadle.coder.syntax import Role, find_tokens
from treadle.tui.lines import Rows, plain

_STYLES: dict[Role, str] = {
    "comment": "muted",
    "keyword": "code.keyword",
    "number": "code.number",
    "string": "code.string",
    "name": "code",
    "inserted": "good",
    "deleted": "bad",
}


def highlight(lines: list[str], language: str = "", path: str = "") -> Rows:
    """A row for each line, by the name of its language or of its file."""
    rows = [plain(line) for line in lines]
    text = Text("".join(f"{each.plain}\n" for each in rows))
    for start, end, role in find_tokens(text.plain, language, path):
        text.stylize(_STYLES[role], start, end)
    return list(text.split("\n", allow_blank=True))[: len(rows)] if text.spans else rows
