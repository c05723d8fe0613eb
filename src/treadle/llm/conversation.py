"""All the state of an agent between and during runs."""

from collections.abc import Iterable
from typing import Any, Self

import msgspec
from msgspec import Struct, field

from treadle.errors import TreadleError
from treadle.llm.messages import Message, ToolResult, ToolSpec, ToolUse, copy_json, new_id
from treadle.llm.text import to_json
from treadle.storage import require_format

FORMAT_VERSION = 1


class Conversation(Struct, kw_only=True):
    """Within a context, `system`, `tools` and the messages already there never change."""

    version: int = FORMAT_VERSION
    id: str = field(default_factory=lambda: new_id("conv"))
    context: int = 0  # how many times the history has been rewritten
    system: str | None = None  # None until a runner opens the context
    tools: list[ToolSpec] = []
    messages: list[Message] = []
    #: Progress on the last message's calls, by id: absent is pending, None is started.
    progress: dict[str, ToolResult | None] = {}
    notes: list[str] = []  # news for the model, which travels with the next message
    state: dict[str, dict[str, Any]] = {}  # JSON, a section for each seam that wants one
    context_tokens: int = 0  # prompt plus reply of the context's latest request

    @property
    def open_calls(self) -> list[ToolUse]:
        """The calls that no message answers yet."""
        if self.messages and self.messages[-1].role == "assistant":
            return self.messages[-1].calls
        return []

    def new_context(self, messages: Iterable[Message] | None = None) -> None:
        """Replace the history, and have the prompt and tools listed afresh.

        Thinking is dropped, because vendors bind it to the exact prefix that it followed.
        """
        kept = self.messages if messages is None else messages
        self.messages = [message.without_thinking() for message in kept]
        self.progress = {
            c.id: self.progress[c.id] for c in self.open_calls if c.id in self.progress
        }
        self.context += 1
        self.system = None
        self.tools = []
        self.context_tokens = 0

    def copy(self) -> Self:
        """One that can change without affecting this one. It shares the messages themselves."""
        return msgspec.structs.replace(
            self,
            tools=list(self.tools),
            messages=list(self.messages),
            progress=dict(self.progress),
            notes=list(self.notes),
            state=copy_json(self.state),
        )

    def to_json(self) -> bytes:
        """Its stored form, which `from_json` reads."""
        return to_json(self)

    @classmethod
    def from_json(cls, data: bytes | str) -> Self:
        """Read a stored conversation. Raises `TreadleError` if it is damaged or too new."""
        try:
            version = msgspec.json.decode(data, type=_Versioned).version
            require_format("this conversation", version, FORMAT_VERSION)
            return msgspec.json.decode(data, type=cls)
        except msgspec.DecodeError as error:
            raise TreadleError(f"not a stored conversation: {error}") from error


class _Versioned(Struct):
    version: int
