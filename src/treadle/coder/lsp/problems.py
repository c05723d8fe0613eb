"""A server's errors and warnings, and which of them are new."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from treadle.coder.diff import align
from treadle.coder.lsp.source import to_column
from treadle.llm import Json

_SEVERITIES = {1: "error", 2: "warning"}
_MAX_MESSAGE_CHARACTERS = 300


class Problem(Struct, frozen=True, order=True):
    """An error or a warning. Lines and columns count from 1."""

    severity: str
    line: int
    column: int
    message: str

    def describe(self, name: str) -> str:
        """One line, as a compiler would print it for the file `name`."""
        return f"{name}:{self.line}:{self.column}: {self.severity}: {self.message}"


def problems_in(text: str, diagnostics: Iterable[Json]) -> list[Problem]:
    """Errors first. Hints are left out."""
    lines = text.split("\n")
    found = []
    for item in diagnostics:
        if severity := _SEVERITIES.get(item.get("severity") or 1):
            start = item["range"]["start"]
            line = "".join(lines[start["line"] : start["line"] + 1])
            gist = item["message"].partition("\ninfo: ")[0]  # ty goes on with general advice
            message = " ".join(gist.split())[:_MAX_MESSAGE_CHARACTERS]
            message += f" [{item['code']}]" if item.get("code") else ""
            column = to_column(line, start["character"])
            found.append(Problem(severity, start["line"] + 1, column, message))
    return sorted(found)


def from_tsserver(item: Json) -> Json:
    """One of TypeScript's own diagnostics, in the protocol's form."""
    start = {"line": item["start"]["line"] - 1, "character": item["start"]["offset"] - 1}
    severity = {"error": 1, "warning": 2}.get(item["category"], 3)
    message = item["text"]
    code = item.get("code")
    return {"range": {"start": start}, "severity": severity, "message": message, "code": code}


def new_among(after: list[Problem], before: list[Problem], moves: dict[int, int]) -> list[Problem]:
    """A problem is old if it only moved, or if its line was changed without curing it.

    Of several with one message, those on the lines that `moves` leads to are the old ones.
    """
    expected = {(p.message, moves.get(p.line, p.line)) for p in before}
    allowance = Counter(p.message for p in before)
    new = []
    for problem in sorted(after, key=lambda p: (p.message, p.line) not in expected):
        allowance[problem.message] -= 1
        if allowance[problem.message] < 0:
            new.append(problem)
    return sorted(new)


def line_moves(before: str, after: str) -> dict[int, int]:
    """For each line's number in the old text, its number in the new."""
    stretches = align(before.split("\n"), after.split("\n"))
    return {
        line + 1: min(j1 + line - i1, j2 - 1) + 1
        for _, i1, i2, j1, j2 in stretches
        for line in range(i1, i2)
    }
