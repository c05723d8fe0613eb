"""Tool calls: one compact row each, with the little of their result that is worth a glance."""

import re
import time

from msgspec import Struct, field
from rich.text import Text

from treadle.llm import Json
from treadle.llm.text import strip_controls, to_json
from treadle.session.words import SUBJECT_KEYS
from treadle.tui.diffs import diff_rows, diff_stat
from treadle.tui.lines import (
    INDENT,
    Part,
    Rows,
    count,
    duration,
    fit,
    fold,
    indent,
    one_line,
    plain,
    row,
    wrap,
)

OUTPUT_ROWS = 4
DIFF_LINES = 24
MAX_LIVE_CHARACTERS = 50_000
GUTTER = ("  │ ", "rule")
_TITLES = {"web_fetch": "Fetch", "web_search": "Search", "task": "Agent", "lsp": "LSP"}
_TITLES |= {"exit_plan_mode": "Plan"}
_COUNTED = {"read": "line", "grep": "hit", "glob": "file"}


class Call(Struct):
    name: str
    input: Json
    agent: str | None = None
    output: str = ""  # while it runs, the latest
    failed: bool = False
    details: Json = {}
    started: float = field(default_factory=time.monotonic)
    seconds: float | None = None  # set when it has ended

    def add_output(self, text: str) -> None:
        self.output = (self.output + text)[-MAX_LIVE_CHARACTERS:]

    def end(self, output: str, failed: bool, details: Json) -> None:
        self.output = output
        self.failed = failed
        self.details = details
        self.seconds = time.monotonic() - self.started

    @property
    def subject(self) -> str:
        key = next((key for key in SUBJECT_KEYS if self.input.get(key)), None)
        if key is None or self.name.startswith("mcp__"):
            shown = {key: value for key, value in self.input.items() if key != "plan"}
            return ", ".join(f"{key}: {as_text(value)}" for key, value in shown.items())
        where = self.input.get("path") if key == "pattern" else None
        lines = as_text(self.input[key]).strip().replace("\n", " ↵ " if key == "command" else " ")
        return lines + (f" in {where}" if where else "")


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def title_of(tool: str) -> str:
    if tool.startswith("mcp__"):
        return one_line(tool.removeprefix("mcp__").replace("__", " › ", 1))  # noqa: RUF001
    return _TITLES.get(tool) or one_line(tool.replace("_", " ").capitalize())


def headline(mark: Part, title: str, subject: str, note: Text, width: int) -> Text:
    """The subject gives way to the note, while enough of it is left to tell what it is."""
    start = row(mark, " ", (title, "bold"), " ")
    room = width - start.cell_len
    end = row("  ", note) if note.plain and room - note.cell_len > 12 else Text()
    return fit(row(start, fit(Text(one_line(subject)), room - end.cell_len), end), width)


def running_rows(call: Call, mark: str, width: int, output_rows: int = OUTPUT_ROWS) -> Rows:
    seconds = time.monotonic() - call.started
    note = Text(duration(seconds) if seconds >= 2 else "", "muted")
    head = headline((mark, "accent"), title_of(call.name), call.subject, note, width)
    lines = _output_lines(call.output[-4000:])[-output_rows:] if output_rows else []
    return [head, *indent((fit(plain(line, "muted"), width - 4) for line in lines), GUTTER)]


def finished_rows(call: Call, width: int, remark: str = "") -> Rows:
    head = _finished_head(call, width, remark)
    if isinstance(diff := call.details.get("diff"), str) and not call.failed:
        return [head, *diff_rows(diff, width, limit=DIFF_LINES)]
    if call.name == "bash" and not call.input.get("background") and not _refused(call):
        lines = _output_lines(re.sub(r"\n?\[(Exit code \d+|No output)\]", "", call.output))
        limit = OUTPUT_ROWS * (2 if call.failed else 1)
        hidden = len(lines) - limit if len(lines) > limit + 1 else 0
        body = [plain(line, "muted") for line in lines[hidden:]]
        body[:0] = [Text(f"… {hidden:,} earlier lines (ctrl+o)", "muted")] if hidden else []
        return [head, *indent((fit(each, width - 4) for each in body), GUTTER)]
    if call.failed:
        why = wrap(plain(call.output[:1000].strip(), "muted"), width - 4)
        more = [Text("… (ctrl+o)", "muted")] if why[OUTPUT_ROWS:] else []
        return [head, *indent(why[:OUTPUT_ROWS] + more, GUTTER)]
    return [head]


def full_rows(call: Call, width: int) -> Rows:
    """All of a call: its arguments, then its diff or its output."""
    diff = call.details.get("diff")
    rows: Rows = []
    for key, value in call.input.items():
        if diff is None or key == "path":
            rows += wrap(row((f"{one_line(key)}: ", "muted"), plain(as_text(value))), width - 2)
    rows = indent(rows) + ([Text()] if rows else [])
    if isinstance(diff, str):
        rows += [*diff_rows(diff, width), Text()]
    return rows + whole_output(call.output, width, INDENT)


def whole_output(output: str, width: int, margin: Part = GUTTER) -> Rows:
    room = width - row(margin).cell_len
    lines = output.rstrip("\n").split("\n") if output.strip() else []
    return indent((piece for line in lines for piece in fold(plain(line), room)), margin)


def _finished_head(call: Call, width: int, remark: str) -> Text:
    notes = [remark] if remark else []
    if code := call.details.get("exit_code"):
        notes.append(f"exit {code}")
    elif call.input.get("background") and not call.failed:
        notes.append("in the background")
    elif call.name in _COUNTED and not call.failed:
        notes += _size(call)
    if call.seconds and call.seconds >= 2:
        notes.append(duration(call.seconds))
    diff = call.details.get("diff")
    note = diff_stat(diff) if isinstance(diff, str) else Text(one_line(" · ".join(notes)), "muted")
    mark = ("✗", "bad") if call.failed else ("✓", "good")
    return headline(mark, title_of(call.name), call.subject, note, width)


def _size(call: Call) -> list[str]:
    if call.name == "read":
        lines = len(re.findall(r"^\d+\|", call.output, re.MULTILINE))
        return [count(lines, "line")] if lines else []
    if call.output.startswith("No "):
        return ["nothing found"]
    found = call.output.partition("\n\n")[0].split("\n")
    return [count(sum(not line.startswith("[") for line in found), _COUNTED[call.name])]


def _refused(call: Call) -> bool:
    return call.failed and call.output.startswith(("Denied", "Interrupted"))


def _output_lines(output: str) -> list[str]:
    # A progress bar redraws its line after each carriage return.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    return [line[:1000] for line in lines if strip_controls(line).strip()]
