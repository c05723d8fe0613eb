"""The lines of a session file, and what each one does. See docs/reference/formats.md."""

from collections.abc import Iterable

from msgspec import Struct

from treadle.llm.conversation import Conversation
from treadle.llm.messages import Json, Message, ToolResult, ToolSpec
from treadle.llm.text import to_json
from treadle.llm.usage import Usage

__all__ = [
    "FORMAT_VERSION",
    "Context",
    "Entry",
    "Finished",
    "Header",
    "Record",
    "Rewind",
    "Setup",
    "Spent",
    "Started",
    "State",
]

FORMAT_VERSION = 1


class _Record(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class Header(_Record, frozen=True, tag="session"):
    """The first line of a session file."""

    version: int
    id: str
    created: float
    title: str = ""
    parent: str | None = None  # the session that this one was copied from


class Context(_Record, frozen=True, tag="context"):
    """The history is replaced. It is one line, so that a crash leaves the old one or the new."""

    number: int
    messages: list[Message] = []
    id: str | None = None  # set if another conversation takes over the file


class Setup(_Record, frozen=True, tag="setup"):
    """The prompt and the tools of the context that follows."""

    system: str | None
    tools: list[ToolSpec]


class Entry(_Record, frozen=True, tag="message"):
    """A message as it was first sent or received."""

    number: int  # counts from 1, through all contexts; a gap shows that one was lost
    time: float
    message: Message
    prompt: bool = False  # the user began a turn with it


class Started(_Record, frozen=True, tag="started"):
    """A call is about to run."""

    id: str


class Finished(_Record, frozen=True, tag="finished"):
    """A call has ended."""

    result: ToolResult


class Notes(_Record, frozen=True, tag="notes"):
    notes: list[str]


class State(_Record, frozen=True, tag="state"):
    """A change to one section of the conversation's state."""

    section: str
    set: Json = {}
    unset: list[str] = []
    removed: bool = False


class Size(_Record, frozen=True, tag="size"):
    tokens: int


class Spent(_Record, frozen=True, tag="usage"):
    """What one request cost."""

    model: str
    usage: Usage
    agent: str | None = None


class Rewind(_Record, frozen=True, tag="rewind"):
    """Message `before`, and every change since, no longer counts."""

    before: int


Change = Context | Setup | Entry | Started | Finished | Notes | State | Size
Record = Header | Change | Spent | Rewind


def apply(change: Change, conversation: Conversation) -> None:
    match change:
        case Entry():
            conversation.messages.append(change.message)
            conversation.progress = {}
        case Started():
            conversation.progress[change.id] = None
        case Finished():
            conversation.progress[change.result.id] = change.result
        case Size():
            conversation.context_tokens = change.tokens
        case State(removed=True):
            conversation.state.pop(change.section, None)
        case State():
            section = conversation.state.setdefault(change.section, {})
            section.update(change.set)
            for key in change.unset:
                section.pop(key, None)
        case Notes():
            conversation.notes = list(change.notes)
        case Setup():
            conversation.system = change.system
            conversation.tools = list(change.tools)
        case Context():
            conversation.new_context([])
            conversation.id = change.id or conversation.id
            conversation.context = change.number
            conversation.messages = list(change.messages)


def encode(records: Iterable[Record]) -> bytes:
    return b"".join([to_json(record) + b"\n" for record in records])
