"""A turn's events on standard output and standard error."""

import re
import sys

from treadle.coder.undo import FilesChanged
from treadle.llm.text import escape_controls, strip_controls, to_json
from treadle.printing import print_out
from treadle.runner import events

LINE_WIDTH = 160
FILES_SHOWN = 5


def write_json(event: events.Event) -> None:
    """One event a line."""
    write_json_line(event.to_json())


def write_json_line(line: bytes) -> None:
    """JSON escapes C0 controls; we escape those that it lets through."""
    if not line.isascii() or b"\x7f" in line:
        line = re.sub("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", _escape, line.decode()).encode()
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


def write_text(event: events.Event) -> None:
    """The answer on standard output, once it is final; activity on standard error."""
    if isinstance(event, events.Done):
        if event.text.strip():
            print_out(strip_controls(event.text).strip("\n"))
        if event.reason != "completed":
            label = (
                "error" if event.reason == "error" else f"stopped ({event.cause or event.reason})"
            )
            _say(f"treadle: {label}" + (f": {strip_controls(event.error)}" if event.error else ""))
    elif line := _activity(event):
        _say(f"[{escape_controls(event.agent)}] {line}" if event.agent else line)


def _activity(event: events.Event) -> str | None:
    match event:
        case events.AssistantMessage(message) if message.calls and not event.agent:
            return strip_controls(message.text).strip()
        case events.ToolStart(name=name, input=arguments, view=view):
            shown = view.subject if view else to_json(arguments).decode()
            return _one_line(f"> {name} {shown}")
        case events.ToolEnd(outcome="denied", output=output):
            return f"  {strip_controls(output)}"  # whole, because it names the flag that allows it
        case events.ToolEnd(is_error=True, output=output):
            unruled = re.sub(r"(?m)^[-=_]{8,}$", "", strip_controls(output))  # as tests print them
            return f"  ! {_one_line(unruled)}"
        case events.Notice(text):
            return f"treadle: {strip_controls(text)}"
        case events.Compacted(messages_before=before, messages_after=after):
            return f"treadle: compacted {before} messages into {after}"
        case FilesChanged(files=files, more=more):
            shown = ", ".join(file.path for file in files[:FILES_SHOWN])
            rest = len(files[FILES_SHOWN:]) + more
            return f"treadle: changed {_one_line(shown)}{f' and {rest} more' if rest else ''}"
        case events.TaskDone(reason):
            return reason
    return None


def _one_line(text: str) -> str:
    line = escape_controls(" ".join(text[: LINE_WIDTH * 4].split()))
    return line if len(line) <= LINE_WIDTH else line[: LINE_WIDTH - 3] + "..."


def _escape(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def _say(line: str) -> None:
    sys.stderr.write(line + "\n")
