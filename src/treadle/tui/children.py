"""Subagents: a live row each, with what it is doing now."""

import time

from msgspec import Struct, field
from rich.text import Text

from treadle.coder import Tasks
from treadle.llm import Event
from treadle.runner import events
from treadle.session.words import own_words
from treadle.tui.calls import GUTTER, Call, headline
from treadle.tui.lines import Rows, count, duration, fit, one_line, row

MAX_DETAILED = 4  # with more running, each gets one row


class _Child(Struct):
    prompt: str = ""
    calls: int = 0
    open_calls: dict[str, Call] = {}
    latest: Call | None = None
    background: bool = False
    running: bool = True
    started: float = field(default_factory=time.monotonic)


class Children:
    """Follows the events of subagents."""

    def __init__(self) -> None:
        self._children: dict[str, _Child] = {}

    def on_event(self, event: Event, agent: str) -> Call | None:
        """Returns the call that the event starts."""
        child = self._children.setdefault(agent, _Child())
        match event:
            case events.UserMessage(message):
                child.prompt = child.prompt or own_words(message).strip().partition("\n")[0]
            case events.ToolStart(call_id):
                child.calls += 1
                child.latest = child.open_calls[call_id] = Call.of(event)
                return child.latest
            case events.ToolProgress(id=call_id, text=text) if call_id in child.open_calls:
                child.open_calls[call_id].add_output(text)
            case events.ToolEnd(id=call_id) if call_id in child.open_calls:
                child.open_calls.pop(call_id).end_with(event)
            case events.TaskDone():
                child.running = False
                child.latest = None
                child.open_calls = {}
        return None

    def returned(self, agent: str, tasks: Tasks) -> str:
        """The call that started a child has ended. Returns a remark for that call's row."""
        child = self._children.setdefault(agent, _Child())
        child.background = any(task.id == agent for task in tasks)
        return agent if child.background else count(child.calls, "call")

    def label(self, agent: str, text: str) -> None:
        """Show `text` on a child's row, in place of its prompt."""
        self._children.setdefault(agent, _Child()).prompt = text

    def is_background(self, agent: str) -> bool:
        """Whether the call that started it has returned without waiting."""
        return self._children[agent].background

    def rows(self, mark: str, width: int) -> Rows:
        """The live rows of those that run, behind the spinner `mark`."""
        running = {agent: child for agent, child in self._children.items() if child.running}
        rows = []
        for agent, child in running.items():
            rows.append(headline((mark, "accent"), agent, child.prompt, _progress(child), width))
            if (call := child.latest) and len(running) <= MAX_DETAILED:
                doing = one_line(f"{call.title} {call.subject}")
                rows.append(fit(row(GUTTER, (doing, "muted")), width))
        return rows

    def ended_rows(self, event: events.TaskDone, agent: str, width: int) -> Rows:
        """For the scrollback: how one that ran in the background ended."""
        child = self._children[agent]
        if event.reason == "completed":
            return [headline(("✓", "good"), agent, child.prompt, _progress(child), width)]
        why = fit(row(GUTTER, (one_line(event.error or event.reason), "muted")), width)
        return [headline(("✗", "bad"), agent, child.prompt, _progress(child), width), why]


def _progress(child: _Child) -> Text:
    seconds = time.monotonic() - child.started
    return Text(f"{count(child.calls, 'call')} · {duration(seconds)}", "muted")
