"""From a session's events to the conversation on screen: what is finished, and what is live."""

import time
from collections import deque

from rich.text import Text

from treadle import llm
from treadle.coder import CodingSession
from treadle.coder.follow_ups import FollowUps
from treadle.coder.undo import FilesChanged
from treadle.runner import events
from treadle.tools import CallView, RunContext
from treadle.tui import messages
from treadle.tui.calls import OUTPUT_ROWS, Call, finished_rows, running_rows
from treadle.tui.children import Children
from treadle.tui.display import Display, spinner
from treadle.tui.jobs import job_rows
from treadle.tui.lines import Rows, count, duration, flow, hints, indent, one_line, row, wrap
from treadle.tui.reply import Reply
from treadle.tui.screen import Frame

MAX_REMEMBERED_CALLS = 100
BELL_SECONDS = 20  # after a turn this long, the person has probably looked away
QUICK_SECONDS = 0.2  # a command that ends sooner shows no spinner
JOB_SECONDS = 0.5  # between looks at what background jobs have printed
LIVE_TODOS = 6
LIVE_FOLLOW_UPS = 4
THINKING_ROWS = 3


class Feed:
    """Prints what has finished, and draws what is still going on."""

    def __init__(self, session: CodingSession, display: Display) -> None:
        self.calls: deque[Call] = deque(maxlen=MAX_REMEMBERED_CALLS)  #: to see in full
        self.queued: list[llm.Text] = []  #: steering that the model has not got yet
        self.entered: deque[str] = deque()  #: what waits for a command to end
        self.running: dict[str, Call] = {}
        self.doing = ""  #: what the person waits for, outside a turn
        self.beside_turn = False  #: that began during a turn
        self._session = session
        self._display = display
        self._children = Children()
        self._reply = Reply(display)
        self._thinking: Call | None = None
        self._todos: list[dict[str, str]] = []
        self._started = time.monotonic()
        self._phase = "Working"
        self._check_passed = False  # the next notice says so

    def on_event(self, event: llm.Event) -> None:
        """Show one of the session's events."""
        if event.agent:
            self._on_child_event(event, event.agent)
        else:
            self._on_model_event(event)
            self._on_turn_event(event)
        self._display.refresh()

    def begin(self, doing: str) -> None:
        """Show that the person waits for something other than a turn."""
        self.doing = doing
        self.beside_turn = self._session.busy
        if not self._session.busy:
            self._started = time.monotonic()

    def notify(self, text: str, kind: str = "info") -> None:
        """Print a notice: `info`, `success`, `warning`, `retry` or `error`."""
        self._display.print(messages.notice(text, kind, self._display.width), "notice")

    def show_call(self, call: Call, remark: str = "") -> None:
        """Print a finished call."""
        rows = finished_rows(call, self._display.width, remark)
        self._display.print(rows, "call" if len(rows) == 1 else None)

    def render(self, width: int, height: int) -> Frame:
        """The live rows above the input box."""
        mark = spinner()
        rows = self._reply.preview(width, height) or self._thought_rows(width)
        # Subagents and to-dos have rows of their own.
        shown = [c for c in self.running.values() if c.view.kind not in ("delegate", "think")]
        calls = [r for c in shown for r in running_rows(c, mark, width, OUTPUT_ROWS // len(shown))]
        if self._display.continues("call") and not rows:
            rows = calls
            calls = []
        children = self._children.rows(mark, width)
        jobs = job_rows(self._session, width)
        unsent = [block.text for block in self.queued] + list(self.entered if self.doing else ())
        queued = [Text(f"↳ queued: {one_line(text)}", "muted") for text in unsent]
        queued += self._follow_up_rows(width)
        for section in (calls, children + jobs, self._status_rows(mark, width), queued):
            rows = [*rows, Text(), *section] if section else rows
        animated = self._session.busy or bool(self.doing or children)
        if jobs:
            self._display.refresh(JOB_SECONDS)
        return Frame(rows[-height:] if height > 0 else [], animated=animated)

    def _status_rows(self, mark: str, width: int) -> Rows:
        seconds = time.monotonic() - self._started
        if not self._session.busy and (not self.doing or seconds < QUICK_SECONDS):
            return []
        phase = self._phase if self._session.busy and not self.beside_turn else self.doing
        note = f"  {duration(seconds)} · esc to interrupt"
        rows = [row((f"{mark} {phase}…", "accent"), (note, "muted"))]
        if any(call.view.kind in ("execute", "delegate") for call in self.running.values()):
            rows = flow([*rows, Text("ctrl+b to background", "muted")], width)
        return [rows[0], *indent(rows[1:]), *messages.checklist(self._todos, width, LIVE_TODOS)]

    def _follow_up_rows(self, width: int) -> Rows:
        queue = self._session.get(FollowUps)
        state = "held" if queue.held else "next"
        shown = queue.items[:LIVE_FOLLOW_UPS]
        rows = [Text(f"↳ {state}: {one_line(item.text)}", "muted") for item in shown]
        more = len(queue.items) - len(shown)
        keys = (f"{more} more" * bool(more), "↑ edit", "/queue send" if queue.held else "/queue")
        return rows + hints(*keys, width=width) if rows else []

    def _on_model_event(self, event: llm.Event) -> None:
        match event:
            case events.ThinkingDelta(text):
                if self._thinking is None:
                    self.calls.append(thinking := Call(CallView("think", "Thinking", ""), {}))
                    self._thinking = thinking
                self._thinking.add_output(text)
                self._phase = "Thinking"
            case events.TextDelta(text):
                self._end_thought()
                self._reply.add(text)
            case events.AssistantMessage(message):
                self._end_thought()
                self._reply.end(message.text)
            case events.Notice(text, "retry"):
                self._thinking = None
                self._phase = "Retrying"
                void = " The unfinished reply above is dropped." if self._reply.void() else ""
                self.notify(f"{text.rstrip('.')}.{void}", "retry")
            case events.Notice(text, kind):
                self.notify(text, "success" if self._check_passed else kind)
                self._check_passed = False
            case events.ToolStart():
                self._start_call(event)
            case events.ToolProgress(id=call_id, text=text) if call_id in self.running:
                self.running[call_id].add_output(text)
            case events.ToolEnd(id=call_id) if call_id in self.running:
                self._end_call(self.running.pop(call_id), event)

    def _on_turn_event(self, event: llm.Event) -> None:
        display = self._display
        match event:
            case events.RunStart():
                self._started = time.monotonic()
                self._phase = "Working"
            case events.UserMessage(message):
                self._show_steering([block for block in self.queued if block in message.blocks])
            case _ if event.type == "attempt":
                self._check_passed = getattr(event, "passed", None) is True
            case _ if event.type == "best_of":
                for attempt in getattr(event, "race").attempts:  # noqa: B009
                    if attempt.agent and attempt.state == "running":
                        self._children.label(attempt.agent, attempt.model)
            case events.Compacted(messages_before=before, messages_after=after):
                self.notify(f"Compacted the conversation: {count(before, 'message')} to {after}.")
            case FilesChanged():
                self._end_todos()
                display.print(messages.files_changed(event, display.width))
            case events.Done():
                self._end_thought()
                self._reply.end()
                self._end_todos()
                self.running.clear()
                if not self._session.steering.expecting(RunContext()):
                    self._show_steering(self.queued[:])  # a hook stopped it, or rewrote it
                display.print(messages.ending(event, display.width))
                if event.reason != "cancelled" and time.monotonic() - self._started > BELL_SECONDS:
                    display.bell(one_line(event.error or event.text) or "The turn has ended.")

    def _on_child_event(self, event: llm.Event, agent: str) -> None:
        if isinstance(event, events.Notice):
            self.notify(f"{agent}: {event.text}", event.kind)
        elif call := self._children.on_event(event, agent):
            self.calls.append(call)
        elif isinstance(event, events.TaskDone) and self._children.is_background(agent):
            self._display.print(self._children.ended_rows(event, agent, self._display.width))

    def _show_steering(self, blocks: list[llm.Text]) -> None:
        for block in blocks:
            self.queued.remove(block)
            self._display.print(messages.said(block.text, self._display.width))

    def _start_call(self, event: events.ToolStart) -> None:
        self.running[event.id] = call = Call.of(event)
        if call.view.kind != "think":
            self.calls.append(call)

    def _end_call(self, call: Call, event: events.ToolEnd) -> None:
        # What a command had printed tells the person more than the model's advice does.
        printed = call.output
        call.end_with(event)
        interrupted = event.outcome == "interrupted" and (printed or call.view.kind == "execute")
        if interrupted:
            call.output = printed
        if "todos" in event.details:
            self._todos = event.details["todos"]
        elif call.view.kind == "delegate" and (agent := event.details.get("task")):
            self.show_call(call, self._children.returned(agent, self._session.tasks))
        else:
            self.show_call(call, "interrupted" if interrupted else "")

    def _thought_rows(self, width: int) -> Rows:
        if self._thinking is None:
            return []
        # Cut at a line's start, or every chunk would shift the rows.
        latest = one_line(self._thinking.output.strip().rpartition("\n")[2], 4000)
        return [Text(), *indent(wrap(Text(latest, "thought"), width - 2)[-THINKING_ROWS:])]

    def _end_thought(self) -> None:
        thinking = self._thinking
        self._thinking = None
        self._phase = "Working"
        if thinking and thinking.output.strip():
            thinking.end(thinking.output)
            self._display.print(messages.thought(thinking.output, self._display.width))

    def _end_todos(self) -> None:
        todos = self._todos
        self._todos = []
        if todos:
            done = sum(todo["status"] == "completed" for todo in todos)
            head = row(("≡ ", "accent"), ("To-do", "bold"), (f"  {done} of {len(todos)}", "muted"))
            self._display.print([head, *messages.checklist(todos, self._display.width, len(todos))])
