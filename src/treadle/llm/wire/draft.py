"""A reply while it streams in, and the base of each protocol's reader."""

from typing import Any, Literal

import msgspec

from treadle.llm.events import Event, TextDelta, ThinkingDelta
from treadle.llm.messages import Block, Json, Opaque, Text, Thinking, ToolUse, new_id
from treadle.llm.provider import StopReason, WebSource
from treadle.llm.text import to_json
from treadle.llm.usage import Usage

Kind = Literal["text", "thinking", "call", "opaque"]


class ReportedError(Exception):
    """The stream carried an error. The argument is the vendor's description of it."""


class Part:
    """A block that is still growing. A call's pieces are its arguments."""

    __slots__ = ("kind", "name", "pieces", "vendor", "whole", "wire_id")

    def __init__(self, kind: Kind, vendor: Json | None = None) -> None:
        self.kind = kind
        self.vendor = vendor
        self.pieces: list[str] = []
        self.name = ""
        self.wire_id: str | None = None
        self.whole: bool | None = None  # of a call's arguments, if the server says

    @property
    def text(self) -> str:
        """The pieces so far, joined."""
        text = "".join(self.pieces)
        if text.isascii():
            return text
        # A character may arrive as two escaped halves, in two pieces.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class Draft:
    """A subclass reads one protocol's payloads in `take`."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.events: list[Event] = []  # for the caller to pass on and clear
        self.usage = Usage(cost=None)
        self.stop: StopReason | None = None  # None until the server says why it stopped
        self.ended = False  # nothing more will come
        self.calls_unsafe = False  # the server says that the calls must not run
        self.detail = ""  # why the model refused
        self.sources: dict[str, WebSource] = {}  # of the vendor's own search, by address
        self.searches = 0

    def take(self, payload: bytes) -> bool:
        """Read one payload. False means that it only kept the connection alive."""
        raise NotImplementedError

    def flush(self) -> None:
        """The stream is over: write whatever was held back."""

    def cite(self, pages: Any) -> None:
        """Note the pages, in a list of the vendor's objects, that its search found."""
        for page in pages if isinstance(pages, list) else ():
            url = isinstance(page, dict) and (page.get("url") or page.get("uri"))
            if isinstance(url, str) and not (url in self.sources and self.sources[url].title):
                self.sources[url] = WebSource(url, str(page.get("title") or ""))

    def add(self, kind: Kind, vendor: Json | None = None) -> Part:
        """Begin a new part."""
        self.parts.append(part := Part(kind, vendor))
        return part

    def latest(self, kind: Kind) -> Part:
        """The last part if it is of this kind, or else a new one."""
        return self.parts[-1] if self.parts and self.parts[-1].kind == kind else self.add(kind)

    def write(self, part: Part, piece: str | None) -> None:
        """Extend a part, and queue the event that shows it."""
        if piece and isinstance(piece, str):
            part.pieces.append(piece)
            if part.kind == "text":
                self.events.append(TextDelta(piece))
            elif part.kind == "thinking":
                self.events.append(ThinkingDelta(piece))

    def add_whole_call(self, name: str, arguments: Any, wire_id: str | None) -> Part:
        """Add a call that arrived in one piece."""
        part = self.add("call")
        part.name = name
        part.wire_id = wire_id
        part.whole = True
        part.pieces.append(arguments_text(arguments))
        return part

    def finish(self) -> tuple[list[Block], StopReason]:
        """The reply's blocks, and why it stopped."""
        blocks: list[Block] = []
        stop = self.stop or "end"
        last_call = next((part for part in reversed(self.parts) if part.kind == "call"), None)
        for part in self.parts:
            if part.kind == "call":
                interrupted = stop in ("output_tokens", "refusal") and part is last_call
                blocks.append(
                    self._call(part, interrupted if part.whole is None else not part.whole)
                )
            elif part.kind == "opaque":
                blocks += [Opaque(part.vendor)] if part.vendor else []
            elif part.kind == "thinking" and (part.pieces or part.vendor):
                blocks.append(Thinking(part.text, part.vendor))
            elif part.pieces:
                blocks.append(Text(part.text, "model", part.vendor))
        if stop in ("end", "tool_use"):  # servers disagree on the word, so go by the content
            stop = "tool_use" if last_call else "end"
        return blocks, stop

    def _call(self, part: Part, interrupted: bool) -> ToolUse:
        wire_id = str(part.wire_id) if part.wire_id else None
        call = make_call(str(part.name), part.text, wire_id=wire_id, vendor=part.vendor)
        if self.calls_unsafe or interrupted:
            return msgspec.structs.replace(call, cut_off=True)
        return call


def arguments_text(arguments: Any) -> str:
    """Arguments as JSON text, from servers that send either that or the object itself."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else to_json(arguments).decode()


def make_call(
    name: str, arguments: str, *, wire_id: str | None = None, vendor: Json | None = None
) -> ToolUse:
    """Nothing, and `null`, mean no arguments. Whatever else is not an object is left as sent."""
    try:
        value = msgspec.json.decode(arguments) if arguments.strip() else None
    except (ValueError, RecursionError):
        value = arguments
    if value is None or isinstance(value, dict):
        return ToolUse(new_id("call"), name, value or {}, wire_id, vendor=vendor)
    return ToolUse(new_id("call"), name, {}, wire_id, arguments, is_unfinished(arguments), vendor)


def is_unfinished(text: str) -> bool:
    """Whether JSON, or something like it, ends inside a string, an object or an array."""
    depth = 0
    quote = ""
    escaped = False
    for character in text:
        if escaped:
            escaped = False
        elif quote:
            escaped = character == "\\"
            quote = "" if character == quote else quote
        elif character == '"' or (character == "'" and depth):
            quote = character
        else:
            depth += (character in "{[") - (character in "}]")
    return bool(quote) or depth > 0
