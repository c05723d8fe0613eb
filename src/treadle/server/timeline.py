"""A session as a person reads it: one list of items, the same live and after a restart.

Messages come from the transcript, which is read on from where it was left. Events add what the
transcript lacks: a reply as it streams, live output, diffs, notices and checks. Those that should
last go into a journal beside the transcript, each with the transcript's size at that moment, so a
later reader can put them back in their places.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from treadle.coder.undo import FilesChanged, FilesRestored
from treadle.coder.until import AttemptEnd
from treadle.llm import Event, Image, Json, Message, Text, Thinking, ToolResult, ToolUse
from treadle.llm.text import to_json
from treadle.runner import events
from treadle.server.items import CallState, Item, ItemDetails, ItemType, ShownCall, Tone
from treadle.server.revisions import Revisions
from treadle.session import records
from treadle.session.words import own_words
from treadle.storage import require_format
from treadle.tools import CallView

JOURNAL = "timeline.jsonl"
JOURNAL_VERSION = 1
TAIL_CHARACTERS = 3000
MAX_STEPS = 50
_STATES: dict[str, CallState] = {"ok": "ok", "denied": "denied", "interrupted": "interrupted"}
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
_decode_record = msgspec.json.Decoder(records.Record).decode


class _Extra(Struct, omit_defaults=True):
    """A line of the journal: an item of its own, or with `call_id` how that call went."""

    version: int
    offset: int
    item: Item
    call_id: str = ""
    diff: str = ""
    input: Json | None = None  # if the call ran with other arguments than the model gave


class _Position(NamedTuple):
    """What a rewind goes back to."""

    rows: int
    prompts: int
    todos: list[Json]
    unfinished: bool


class Row(Struct):
    """An item, with the revision of its latest change."""

    item: Item
    revision: int
    details: ItemDetails = field(default_factory=ItemDetails)
    edited: bool = False


def _guess_view(name: str, arguments: Json) -> CallView:
    """A session that is not loaded has no tools to ask. The first argument is the likeliest."""
    view = CallView.of_unknown(name, arguments)
    first = next(iter(arguments.values()), None)
    return replace(view, subject=first) if isinstance(first, str) else view


class Timeline:
    """`view_call` says how to show a stored call."""

    def __init__(
        self,
        transcript: Path,
        folder: Path,
        revisions: Revisions,
        view_call: Callable[[str, Json], CallView] = _guess_view,
    ) -> None:
        self.rows: list[Row] = []
        #: Changes when items are removed, which makes all that a client has out of date.
        self.epoch = revisions.next()
        self.todos: list[Json] = []
        self.unfinished = False  #: the model owes a reply, or its calls owe results
        self._transcript = transcript
        self._journal = folder / JOURNAL
        self._revisions = revisions
        self._followed = False  # it has been read, and clients may have its items
        self._view_call = view_call
        self._offset = 0  # how much of the transcript has been read
        self._journal_offset = 0
        self._before: dict[int, _Position] = {}  # each prompt, by its number in the transcript
        self._prompts = 0
        self._just_checked = False
        self._calls: dict[str, Row] = {}
        self._streaming: dict[ItemType, Row] = {}
        self._agents: dict[str, Row] = {}
        self._steps: dict[str, ShownCall] = {}

    # What is stored

    async def read(self, *, running: bool) -> None:
        """Read the files for the first time, in a thread. `running` says whether a turn is."""
        await asyncio.to_thread(self.catch_up)
        self._followed = True
        self.catch_up()
        if not running:
            self.end_calls()

    def catch_up(self) -> None:
        """Read what has been added to the files. Raises `TreadleError` for a newer format."""
        extras: list[_Extra] = []
        for line in _lines_from(self._journal, self._journal_offset):
            self._journal_offset += len(line) + 1
            with contextlib.suppress(*_UNREADABLE):
                extra = msgspec.json.decode(line, type=_Extra)
                extras += [extra] if extra.version == JOURNAL_VERSION else []
        extras.reverse()
        for line in _lines_from(self._transcript, self._offset):
            while extras and extras[-1].offset <= self._offset:
                self._apply_extra(extras.pop())
            with contextlib.suppress(*_UNREADABLE):  # the session reports damaged lines
                self._apply_record(_decode_record(line))
            self._offset += len(line) + 1
        while extras:
            self._apply_extra(extras.pop())

    def end_calls(self) -> None:
        """No turn is running, so a call that has no result will not get one."""
        for row in self._calls.values():
            if row.item.call and row.item.call.state == "running":
                row.item.call.state = "interrupted"
                self._touch(row)

    def _apply_record(self, record: records.Record) -> None:
        match record:
            case records.Header():
                require_format(self._transcript, record.version, records.FORMAT_VERSION)
            case records.Entry():
                if record.prompt:
                    position = _Position(len(self.rows), self._prompts, self.todos, self.unfinished)
                    self._before[record.number] = position
                self.unfinished = record.message.role == "user" or bool(record.message.calls)
                if record.message.role == "assistant":
                    self._add_reply(record.message)
                else:
                    self._add_input(record)
            case records.Started() if row := self._calls.get(record.id):
                self._set_state(row, "running")
            case records.Finished():
                self._add_result(record.result)
            case records.State(section="todo"):
                self.todos = record.set.get("items", [])
            case records.Context() if self.rows:
                self.unfinished = self.unfinished and bool(record.messages)
                text = "Earlier messages were compacted" if record.messages else "Context cleared"
                self._add(Item(type="divider", text=text))
            case records.Rewind() if record.before in self._before:
                kept, self._prompts, self.todos, self.unfinished = self._before[record.before]
                del self.rows[kept:]
                self.epoch = self._next_revision()

    def _add_input(self, entry: records.Entry) -> None:
        message = entry.message
        for result in message.results:
            self._add_result(result)
        images = [block for block in message.blocks if isinstance(block, Image)]
        if (text := own_words(message)) or images:
            item = Item(type="prompt", time=entry.time, text=text, images=len(images))
            if entry.prompt:
                item.prompt = self._prompts
                self._prompts += 1
            self._add(item).details.images = images

    def _add_reply(self, message: Message) -> None:
        thoughts = "\n\n".join(b.text for b in message.blocks if isinstance(b, Thinking))
        self._end_stream("thinking", thoughts)
        self._end_stream("reply", "".join(b.text for b in message.blocks if isinstance(b, Text)))
        for call in message.calls:
            self._add_call(call)

    def _add_call(self, call: ToolUse) -> None:
        shown = ShownCall.of(self._view_call(call.name, call.input), "pending")
        self._calls[call.id] = row = self._add(Item(type="call", call=shown))
        row.details.input = call.input

    def _add_result(self, result: ToolResult) -> None:
        if row := self._calls.get(result.id):
            row.details.output = result.output
            row.details.images = [i for i in result.images if i.media_type.startswith("image/")]
            if row.item.call and row.item.call.state in ("pending", "running"):
                self._set_state(row, "error" if result.is_error else "ok")

    def _apply_extra(self, extra: _Extra) -> None:
        if not extra.call_id:
            self._add(extra.item)
        elif row := self._calls.get(extra.call_id):
            row.item.call = extra.item.call
            row.details.diff = extra.diff
            row.details.input = row.details.input if extra.input is None else extra.input
            self._touch(row)

    def _store(self, extra: _Extra) -> None:
        """The journal only decorates, so a failure to write it is left for the transcript's."""
        if self._offset:  # a session with no message leaves no file
            with contextlib.suppress(OSError):
                self._journal.parent.mkdir(0o700, exist_ok=True)
                with self._journal.open("ab") as file:
                    torn = file.tell() > self._journal_offset
                    file.write(b"\n" * torn + to_json(extra) + b"\n")
                    self._journal_offset = file.tell()

    # What is happening

    def on_event(self, event: Event) -> None:
        """Follow an event of the session whose files these are."""
        if event.agent:
            self._on_child_event(event.agent, event)
            return
        if not event.fleeting:
            self.catch_up()
        just_checked = self._just_checked
        self._just_checked = isinstance(event, AttemptEnd) and event.passed is not None
        match event:
            case events.TextDelta():
                self._stream("reply", event.text)
            case events.ThinkingDelta():
                self._stream("thinking", event.text)
            case events.ToolStart() | events.ToolProgress() | events.ToolEnd():
                if row := self._calls.get(event.id):
                    self._on_call_event(row, event)
            case events.Notice() if not just_checked:  # that one repeats the verdict
                if event.kind == "retry":
                    self._void_streams()
                tone: Tone = "info" if event.kind == "info" else "warning"
                self._keep(Item(type="notice", tone=tone, text=event.text))
            case AttemptEnd() if event.passed is not None:
                self._keep(_check_item(event))
            case FilesChanged():
                self._keep(Item(type="files", files=event.files, turn=event.turn))
            case FilesRestored():
                self._keep(Item(type="notice", tone="info", text=event.text))
            case events.Done():
                self._void_streams()
                self.end_calls()
                if event.error and event.reason not in ("paused", "cancelled"):
                    self._keep(Item(type="notice", tone="error", text=event.error))
                elif event.reason == "cancelled":
                    self._keep(Item(type="divider", text="Interrupted"))

    def add_passing_notice(self, text: str) -> None:
        """Show a warning that is not stored, because each load of the session would repeat it."""
        self._add(Item(type="notice", tone="warning", text=text))

    def _on_call_event(
        self, row: Row, event: events.ToolStart | events.ToolProgress | events.ToolEnd
    ) -> None:
        assert row.item.call is not None
        if isinstance(event, events.ToolStart):
            row.item.call = _started(event)
            row.edited = event.input != row.details.input
            row.details.input = event.input
        elif isinstance(event, events.ToolProgress):
            row.item.call.tail = (row.item.call.tail + event.text)[-TAIL_CHARACTERS:]
        else:
            _finish(row.item.call, event)
            row.details.output = event.output
            row.details.diff = _diff_of(event)
            edited = row.details.input if row.edited else None
            self._store(
                _Extra(JOURNAL_VERSION, self._offset, row.item, event.id, row.details.diff, edited)
            )
        self._touch(row)

    def _on_child_event(self, agent: str, event: Event) -> None:
        if not isinstance(event, events.RequestStart | events.ToolStart | events.ToolEnd):
            if isinstance(event, events.TaskDone) and (row := self._agents.pop(agent, None)):
                row.item.live = False
                row.item.text = event.error or event.text
                row.item.tone = "" if event.reason == "completed" else "error"
                self._store(_Extra(JOURNAL_VERSION, self._offset, row.item))
                self._touch(row)
            return
        if agent not in self._agents:
            self._agents[agent] = self._add(Item(type="agent", title=agent, live=True))
        row = self._agents[agent]
        if isinstance(event, events.ToolStart):
            self._steps[event.id] = step = _started(event)
            row.item.steps = [*row.item.steps, step][-MAX_STEPS:]
        elif isinstance(event, events.ToolEnd) and event.id in self._steps:
            _finish(step := self._steps.pop(event.id), event)
            step.tail = ""
        self._touch(row)

    def _stream(self, kind: ItemType, text: str) -> None:
        if kind not in self._streaming:
            self._streaming[kind] = self._add(Item(type=kind, live=True))
        self._streaming[kind].item.text += text
        self._touch(self._streaming[kind])

    def _end_stream(self, kind: ItemType, text: str) -> None:
        """The stored text takes the place of the preview."""
        if row := self._streaming.pop(kind, None):
            row.item.text = text
            row.item.live = False
            self._touch(row)
        elif text.strip():
            self._add(Item(type=kind, text=text))

    def _void_streams(self) -> None:
        for kind in list(self._streaming):
            self._end_stream(kind, "")

    # Rows

    def _add(self, item: Item) -> Row:
        item.index = len(self.rows)
        self.rows.append(row := Row(item, self._next_revision()))
        return row

    def _keep(self, item: Item) -> None:
        self._add(item)
        self._store(_Extra(JOURNAL_VERSION, self._offset, item))

    def _set_state(self, row: Row, state: CallState) -> None:
        assert row.item.call is not None
        row.item.call.state = state
        self._touch(row)

    def _touch(self, row: Row) -> None:
        row.revision = self._next_revision()

    def _next_revision(self) -> int:
        return self._revisions.next() if self._followed else self.epoch


def _lines_from(path: Path, offset: int) -> list[bytes]:
    """The whole lines after `offset`. One that is still being written is left for next time."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read().split(b"\n")[:-1]
    except OSError:  # it does not exist yet, or cannot be read just now
        return []


def _started(event: events.ToolStart) -> ShownCall:
    return ShownCall.of(event.view or CallView.of_unknown(event.name, event.input), "running")


def _diff_of(event: events.ToolEnd) -> str:
    diff = event.details.get("diff")
    return diff if isinstance(diff, str) and not event.is_error else ""


def _finish(call: ShownCall, event: events.ToolEnd) -> None:
    call.state = _STATES.get(event.outcome, "error")
    call.summary = event.summary
    call.tail = event.output[-TAIL_CHARACTERS:] if call.state == "error" else ""
    if isinstance(code := event.details.get("exit_code"), int):
        call.exit_code = code
    if isinstance(todos := event.details.get("todos"), list):  # the list is shown by itself
        done = sum(todo.get("status") == "completed" for todo in todos if isinstance(todo, dict))
        call.subject = f"{done} of {len(todos)} done"
    hunks = re.sub(r"(?m)^--- .*\n\+\+\+ .*\n(?=@@)", "", _diff_of(event))
    call.added = hunks.count("\n+")
    call.removed = hunks.count("\n-")


def _check_item(event: AttemptEnd) -> Item:
    verdict = "Check passed" if event.passed else "Check failed"
    tries = "" if event.passed else f", try {event.number} of {event.attempts}"
    return Item(
        type="check",
        tone="good" if event.passed else "error",
        title=verdict + tries,
        text=event.feedback[-TAIL_CHARACTERS:],
        call=ShownCall("execute", "Check", event.command, "ok" if event.passed else "error"),
    )
