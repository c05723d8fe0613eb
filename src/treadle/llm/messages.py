"""The neutral message model. Its JSON form is stored in sessions and checkpoints."""

import base64
import copy
import os
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, Literal, Self

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from treadle.llm.text import escape_surrogates

Json = dict[str, Any]
Source = Literal["user", "model", "note", "child", "summary"]


def new_id(prefix: str) -> str:
    """A random id, such as `call_` and twenty hexadecimal digits."""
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
    """The model's reasoning, or its summary. It goes back only to the model that wrote it."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    text: str
    vendor: Json | None = None


class Image(_Block, frozen=True, tag="image"):
    """An image in a prompt or a tool's result. `File.from_path` reads one from disk."""

    type: ClassVar[Literal["image"]] = "image"
    media_type: str
    data: str  # base64; raw bytes are encoded

    def __post_init__(self) -> None:
        from treadle.llm import media

        force_setattr(self, "media_type", media.standard_type(self.media_type))
        force_setattr(self, "data", media.as_base64(self.data))


class File(_Block, frozen=True, tag="file"):
    """A PDF, an image, audio or a text file in a prompt, of up to 32 MB.

    It is sent as it is to a model that reads its type. Otherwise a PDF or a text file goes as its
    text, an image is converted, and anything else makes the request fail.
    """

    type: ClassVar[Literal["file"]] = "file"
    media_type: str
    data: str  # base64; raw bytes are encoded
    name: str = ""

    def __post_init__(self) -> None:
        from treadle.llm import media

        force_setattr(self, "media_type", media.standard_type(self.media_type))
        force_setattr(self, "data", media.as_base64(self.data))
        force_setattr(self, "name", escape_surrogates(self.name))

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str | None = None, *, name: str = "") -> Self:
        """`media_type` is needed only where neither the content nor `name` shows it."""
        from treadle.llm import media

        found = media.media_type_of(data, name, media_type)
        return cls(found, base64.b64encode(data).decode(), name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """Read a file now. Raises `ConfigError` if it is unreadable, empty or too large."""
        from treadle.llm import media

        path = Path(path).expanduser()
        return cls.from_bytes(media.read_file(path), media_type, name=path.name)

    @classmethod
    def from_url(cls, url: str, media_type: str | None = None) -> Self:
        """Download a file now, so that a stored conversation never depends on the address.

        It blocks: in async code, use `await asyncio.to_thread(File.from_url, url)`.
        """
        from treadle.llm import media

        data, stated, name = media.download(url)
        return cls.from_bytes(data, media_type or stated, name=name)

    def __repr__(self) -> str:
        return f"File({self.name or self.media_type!r}, about {len(self.data) * 3 // 4:,} bytes)"


Attachment = Image | File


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
    """What a call gave, as the model is told it."""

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


Block = Text | Thinking | Image | ToolUse | ToolResult | Opaque | File


class Message(Struct, frozen=True, omit_defaults=True):
    """Never changed once made, so conversations share messages and encoders may cache them."""

    role: Literal["user", "assistant"]
    blocks: tuple[Block, ...]
    origin: str | None = None  # the name of the provider that wrote it

    def __post_init__(self) -> None:
        force_setattr(self, "blocks", tuple(self.blocks))

    @classmethod
    def user(cls, text: str, source: Source = "user") -> Self:
        """A user's message of one text."""
        return cls("user", (Text(text, source),))

    @classmethod
    def assistant(cls, text: str) -> Self:
        """An assistant's message of one text."""
        return cls("assistant", (Text(text, "model"),))

    @property
    def text(self) -> str:
        """Its texts, joined. Thinking and tool results are left out."""
        separator = "" if self.role == "assistant" else "\n\n"
        return separator.join(block.text for block in self.blocks if isinstance(block, Text))

    @property
    def calls(self) -> list[ToolUse]:
        """The tool calls that it makes."""
        return [block for block in self.blocks if isinstance(block, ToolUse)]

    @property
    def results(self) -> list[ToolResult]:
        """The tool results that it carries."""
        return [block for block in self.blocks if isinstance(block, ToolResult)]

    def without_thinking(self) -> Self:
        """This message, less its reasoning."""
        kept = tuple(block for block in self.blocks if not isinstance(block, Thinking))
        return self if len(kept) == len(self.blocks) else replace(self, blocks=kept)


class Freeform(Struct, frozen=True, omit_defaults=True):
    """Lets a model write a tool's one text argument raw, with no JSON escaping, where it can."""

    argument: str = "input"
    grammar: str | None = None  # in Lark's notation; the vendor then enforces it


class ToolSpec(Struct, frozen=True, omit_defaults=True):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Json  # JSON Schema of an object
    freeform: Freeform | None = None


def copy_json(value: Any) -> Any:
    """As `copy.deepcopy`, but several times as quick for a value that is JSON."""
    if type(value) is dict:
        return {key: copy_json(item) for key, item in value.items()}
    if type(value) is list:
        return [copy_json(item) for item in value]
    return value if type(value) in (str, int, float, bool, NoneType) else copy.deepcopy(value)
