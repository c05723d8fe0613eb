"""Tool calls: one compact row each, with the little of their result that is worth a glance."""

import time

from msgspec import Struct, field
from rich.text import Text

from treadle.llm import Json
from treadle.llm.text import strip_controls, to_json
from treadle.runner.events import ToolEnd, ToolStart
from treadle.tools import CallView, ToolOutcome
from treadle.tui.diffs import diff_rows, diff_stat
from treadle.tui.lines import (
    INDENT,
    Part,
    Rows,
    duration,
    fit,
    fold,
    hang,
    indent,
    one_line,
    plain,
    row,
    wrap,
)

OUTPUT_ROWS = 4
DIFF_LINES = 24
MAX_COMMAND_ROWS = 24
RUNNING_COMMAND_ROWS = 4
MAX_LIVE_CHARACTERS = 50_000
GUTTER = ("  │ ", "rule")


class Call(Struct):
    """A call on the screen: what it is, and what has come of it so far."""

    view: CallView
    input: Json
    agent: str | None = None
    output: str = ""  # while it runs, the latest
    outcome: ToolOutcome = "ok"
    details: Json = {}
    summary: str = ""
    started: float = field(default_factory=time.monotonic)
    seconds: float | None = None  # set when it has ended

    @classmethod
    def of(cls, event: ToolStart) -> "Call":
        """The call that an event starts."""
        view = event.view or CallView.of_unknown(event.name, event.input)
        return cls(view, event.input, event.agent)

    def add_output(self, text: str) -> None:
        """Keep the latest of what it prints."""
        self.output = (self.output + text)[-MAX_LIVE_CHARACTERS:]

    def end(self, output: str, outcome: ToolOutcome = "ok") -> None:
        """Stop its clock, with its whole output."""
        self.output = output
        self.outcome = outcome
        self.seconds = time.monotonic() - self.started

    def end_with(self, event: ToolEnd) -> None:
        """Take the result from the event that ends it."""
        self.end(event.output, event.outcome)
        self.details = event.details
        self.summary = event.summary

    @property
    def failed(self) -> bool:
        return self.outcome != "ok"

    @property
    def title(self) -> str:
        return one_line(self.view.title)

    @property
    def subject(self) -> str:
        return self.view.subject.strip().replace(
            "\n", " ↵ " if self.view.kind == "execute" else " "
        )


def as_text(value: object) -> str:
    """An argument as it is shown: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else to_json(value).decode()


def headline(mark: Part, title: str, subject: str, note: Text, width: int) -> Text:
    """The subject gives way to the note, while enough of it is left to tell what it is."""
    start = row(mark, " ", (title, "bold"), " ")
    room = width - start.cell_len
    end = row("  ", note) if note.plain and room - note.cell_len > 12 else Text()
    return fit(row(start, fit(Text(one_line(subject)), room - end.cell_len), end), width)


def running_rows(call: Call, mark: str, width: int, output_rows: int = OUTPUT_ROWS) -> Rows:
    """A call behind the spinner `mark`, over the last of its output."""
    seconds = time.monotonic() - call.started
    note = Text(duration(seconds) if seconds >= 2 else "", "muted")
    head = _head((mark, "accent"), call, note, width, RUNNING_COMMAND_ROWS)
    lines = _output_lines(call.output[-4000:])[-output_rows:] if output_rows else []
    return [*head, *indent((fit(plain(line, "muted"), width - 4) for line in lines), GUTTER)]


def finished_rows(call: Call, width: int, remark: str = "") -> Rows:
    """A call for the scrollback, over its diff, its output's end, or why it failed."""
    head = _finished_head(call, width, remark)
    if call.view.kind == "switch_mode" and not call.failed and "plan" in call.input:
        from treadle.tui.streaming import markdown_rows

        # Its dialog is gone, and the person will want to hold the work against it.
        return [*head, *indent(markdown_rows(as_text(call.input["plan"]), width - len(INDENT)))]
    if isinstance(diff := call.details.get("diff"), str) and not call.failed:
        return [*head, *diff_rows(diff, width, limit=DIFF_LINES)]
    if (
        call.view.kind == "execute"
        and not call.input.get("background")
        and call.outcome != "denied"
    ):
        lines = _output_lines(call.details.get("output", call.output))
        limit = OUTPUT_ROWS * (2 if call.failed else 1)
        hidden = len(lines) - limit if len(lines) > limit + 1 else 0
        body = [plain(line, "muted") for line in lines[hidden:]]
        body[:0] = [Text(f"… {hidden:,} earlier lines (ctrl+o)", "muted")] if hidden else []
        return [*head, *indent((fit(each, width - 4) for each in body), GUTTER)]
    if call.failed:
        why = wrap(plain(call.output[:1000].strip(), "muted"), width - 4)
        more = [Text("… (ctrl+o)", "muted")] if why[OUTPUT_ROWS:] else []
        return [*head, *indent(why[:OUTPUT_ROWS] + more, GUTTER)]
    return head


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
    """Every line, behind `margin`, and folded at the edge."""
    room = width - row(margin).cell_len
    lines = output.rstrip("\n").split("\n") if output.strip() else []
    return indent((piece for line in lines for piece in fold(plain(line), room)), margin)


def _finished_head(call: Call, width: int, remark: str) -> Rows:
    notes = [remark] if remark else []
    if code := call.details.get("exit_code"):
        notes.append(f"exit {code}")
    elif call.input.get("background") and not call.failed:
        notes.append("in the background")
    elif call.view.kind == "execute" and (job := call.details.get("task")):
        notes.append(f"goes on as {job}")
    elif call.summary:
        notes.append(call.summary)
    if call.seconds and call.seconds >= 2:
        notes.append(duration(call.seconds))
    diff = call.details.get("diff")
    note = diff_stat(diff) if isinstance(diff, str) else Text(one_line(" · ".join(notes)), "muted")
    mark = ("✗", "bad") if call.failed else ("✓", "good")
    return _head(mark, call, note, width)


def _head(mark: Part, call: Call, note: Text, width: int, limit: int = MAX_COMMAND_ROWS) -> Rows:
    """One row, unless it is a command that does not fit: what ran must be there to read."""
    whole = row(mark, " ", (call.title, "bold"), " ", one_line(call.subject, width * 4))
    if call.view.kind != "execute" or whole.cell_len + note.cell_len + 2 <= width:
        return [headline(mark, call.title, call.subject, note, width)]
    start = row(mark, " ", (call.title, "bold"), " ")
    command = plain(call.view.subject.strip()[: limit * width * 2])
    rows = wrap(command, width - start.cell_len)
    if len(rows) > limit or len(call.view.subject.strip()) > limit * width * 2:
        rows[limit - 1 :] = [Text("… (ctrl+o)", "muted")]
    if note.plain and start.cell_len + rows[-1].cell_len + note.cell_len + 2 <= width:
        rows[-1] = row(rows[-1], "  ", note)
    elif note.plain:
        rows.append(fit(note, width - start.cell_len))
    return hang(start, rows)


def _output_lines(output: str) -> list[str]:
    # A progress bar redraws its line after each carriage return.
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in output.split("\n"))
    return [line[:1000] for line in lines if strip_controls(line).strip()]
