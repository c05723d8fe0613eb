"""Reading a session file, whatever has happened to it."""

import codecs
import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from treadle.errors import TreadleError
from treadle.llm.conversation import Conversation
from treadle.llm.messages import Block, Message, Text, ToolResult, new_id
from treadle.llm.usage import Usage
from treadle.runner.batch import OUTCOME_UNKNOWN
from treadle.session import records
from treadle.session.log import Log, explained
from treadle.session.records import FORMAT_VERSION, Change, Entry, Header, Record
from treadle.session.words import title_of
from treadle.storage import require_format

LOST = "<note>\nPart of the conversation is missing here: its record was damaged.\n</note>"
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
_decode_record = msgspec.json.Decoder(Record).decode


class _AnyHeader(msgspec.Struct):
    """All that later formats promise to keep."""

    type: str
    version: int


class Transcript:
    """A session file as it is now. Reading takes no lock, and changes nothing."""

    def __init__(self, path: str | os.PathLike[str], data: bytes | None = None) -> None:
        """`data` is the file's content, if the caller has read it already."""
        self.path = Path(path)
        self.usage = Usage()
        self.reply_usage: dict[int, Usage] = {}  #: of the request for each reply, by its number
        self.skipped: list[int] = []  #: the numbers of the damaged lines
        self.changes: list[Change] = []  # without what was rewound
        if data is None:
            with explained("read", self.path):
                data = self.path.read_bytes()
        header = self._collect(data)
        #: Every message in its first form, those that compaction has dropped included.
        self.entries = [change for change in self.changes if isinstance(change, Entry)]
        if header is None and not self.changes:
            raise TreadleError(f"{self.path} is not a session file: none of its lines can be read")
        self.id = header.id if header else self.path.stem
        self.parent = header.parent if header else None
        self.title = title_of(entry.message for entry in self.entries)
        self.conversation = self._replay()

    def fork(self, path: str | os.PathLike[str], *, id: str = "", title: str = "") -> None:
        """Write a copy that is a session of its own, with nothing spent yet."""
        created = round(time.time(), 3)
        header = Header(FORMAT_VERSION, id or new_id("conv"), created, title or self.title, self.id)
        own = [replace(c, id=None) if isinstance(c, records.Context) else c for c in self.changes]
        with contextlib.closing(Log(Path(path))) as log:
            if os.path.lexists(path):
                raise TreadleError(f"cannot copy the session to {path}: that file exists")
            log.append(records.encode([header, *own]))
            log.sync()

    def _replay(self) -> Conversation:
        conversation = Conversation(id=self.id)
        expected = 1
        for change in self.changes:
            if isinstance(change, Entry):
                if change.number != expected:
                    change = replace(change, message=_bridge(conversation, change.message))
                expected = change.number + 1
            records.apply(change, conversation)
        return conversation.copy()  # so that changing its state leaves the records alone

    def _collect(self, data: bytes) -> Header | None:
        header = None
        reply = None  # the number of the last message, until its usage comes
        for record in self._records(data):
            match record:
                case records.Spent():
                    self.usage += record.usage
                    if reply is not None and record.agent is None:
                        self.reply_usage[reply] = record.usage
                        reply = None
                case records.Rewind():
                    self._rewind(record.before)
                case Header():
                    self._check_version(record.version)
                    header = header or record
                case _:
                    self.changes.append(record)
                    if isinstance(record, Entry):
                        self.reply_usage.pop(record.number, None)  # of one that was rewound
                        reply = record.number if record.message.role == "assistant" else None
        return header

    def _records(self, data: bytes) -> Iterator[Record]:
        for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1):
            try:
                yield _decode_record(line)
            except _UNREADABLE:
                if line.strip():
                    self.skipped.append(number)
                    yield from self._salvage(line)

    def _salvage(self, line: bytes) -> Iterator[Record]:
        """The zeros that a power cut leaves may cover a line end, next to a whole record."""
        for piece in filter(None, line.split(b"\0")):
            with contextlib.suppress(*_UNREADABLE):
                if (header := msgspec.json.decode(piece, type=_AnyHeader)).type == "session":
                    self._check_version(header.version)
            with contextlib.suppress(*_UNREADABLE):
                yield _decode_record(piece)

    def _check_version(self, version: int) -> None:
        require_format(self.path, version, FORMAT_VERSION)

    def _rewind(self, before: int) -> None:
        end = len(self.changes)
        for index in reversed(range(end)):
            if isinstance(entry := self.changes[index], Entry):
                if entry.number >= before:
                    end = index
                if entry.number <= before:
                    break
        del self.changes[end:]


def _bridge(conversation: Conversation, message: Message) -> Message:
    """Fill the gap before `message`, so that calls and results still pair up. Returns it to fit."""
    calls = [call.id for call in conversation.open_calls]
    if calls and calls == [result.id for result in message.results]:
        return message
    results = [
        conversation.progress.get(call) or ToolResult(call, OUTCOME_UNKNOWN, is_error=True)
        for call in calls
    ]
    conversation.messages.append(Message("user", (*results, Text(LOST, "note"))))
    return replace(message, blocks=tuple(map(_without_call, message.blocks)))


def _without_call(block: Block) -> Block:
    if isinstance(block, ToolResult):
        return Text(f"<earlier_tool_result>\n{block.output}\n</earlier_tool_result>", "note")
    return block
