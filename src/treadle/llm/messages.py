"""The neutral message model. Its JSON form is stored in sessions and checkpoints."""

import os
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from treadle.llm.text import escape_surrogates

Json = dict[str, Any]
Source = Literal["user", "model", "note", "child", "summary"]


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(10).hex()}"


class _Block(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    pass


class Text(_Block, frozen=True, tag="text"):
    """`source` tells the user's own words from the host's notes, child results and summaries."""

    type: ClassVar[Literal["text"]] = "text"
    text: str
    # A factory, unlike a plain default, keeps the field in the JSON form.
    source: Source = field(default_factory=lambda: "user")
    vendor: Json | None = None  # signatures and the like; replayed only to the message's origin

    def __post_init__(self) -> None:
        force_setattr(self, "text", escape_surrogates(self.text))


class Thinking(_Block, frozen=True, tag="thinking"):
    type: ClassVar[Literal["thinking"]] = "thinking"
    text: str
    vendor: Json | None = None


class Image(_Block, frozen=True, tag="image"):
    type: ClassVar[Literal["image"]] = "image"
    media_type: str
    data: str  # base64


class ToolUse(_Block, frozen=True, tag="tool_use"):
    """A call. `id` is ours and unique; `wire_id` is what the model called it."""

    type: ClassVar[Literal["tool_use"]] = "tool_use"
    id: str
    name: str
    input: Json
    wire_id: str | None = None
    malformed: str | None = None  # the arguments as sent, if they were not a JSON object
    cut_off: bool = False  # the arguments may be incomplete, so the call must never run
    vendor: Json | None = None


class ToolResult(_Block, frozen=True, tag="tool_result"):
    type: ClassVar[Literal["tool_result"]] = "tool_result"
    id: str  # of the call
    output: str
    is_error: bool = False
    images: tuple[Image, ...] = ()

    def __post_init__(self) -> None:
        force_setattr(self, "output", escape_surrogates(self.output))


class Opaque(_Block, frozen=True, tag="opaque"):
    """A vendor's own block, such as a server-side search, replayed only to its origin."""

    type: ClassVar[Literal["opaque"]] = "opaque"
    vendor: Json


Block = Text | Thinking | Image | ToolUse | ToolResult | Opaque


class Message(Struct, frozen=True, omit_defaults=True):
    """Never changed once made, so conversations share messages and encoders may cache them."""

    role: Literal["user", "assistant"]
    blocks: tuple[Block, ...]
    origin: str | None = None  # the name of the provider that wrote it

    def __post_init__(self) -> None:
        force_setattr(self, "blocks", tuple(self.blocks))

    @classmethod
    def user(cls, text: str, source: Source = "user") -> Self:
        return cls("user", (Text(text, source),))

    @classmethod
    def assistant(cls, text: str) -> Self:
        return cls("assistant", (Text(text, "model"),))

    @property
    def text(self) -> str:
        separator = "" if self.role == "assistant" else "\n\n"
        return separator.join(block.text for block in self.blocks if isinstance(block, Text))

    @property
    def calls(self) -> list[ToolUse]:
        return [block for block in self.blocks if isinstance(block, ToolUse)]

    @property
    def results(self) -> list[ToolResult]:
        return [block for block in self.blocks if isinstance(block, ToolResult)]

    def without_thinking(self) -> Self:
        kept = tuple(block for block in self.blocks if not isinstance(block, Thinking))
        return self if len(kept) == len(self.blocks) else replace(self, blocks=kept)


class ToolSpec(Struct, frozen=True):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Json  # JSON Schema of an object
