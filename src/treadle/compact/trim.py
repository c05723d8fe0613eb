"""Shortening messages without removing any, and without touching the user's own words."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.llm.messages import Block, Message, Text, ToolResult, ToolUse
from treadle.llm.text import clip
from treadle.llm.tokens import BYTES_PER_TOKEN, IMAGE_TOKENS, estimate_tokens

DROPPED = "[dropped to save room]"
NO_IMAGE = "[image dropped to save room]"
_MARKER = 48  # room for the words that `clip` adds, so that what was clipped is not clipped again
_SHORTEST = 200


class Trim(Struct, frozen=True):
    """The most characters of each kind of text. None leaves it alone."""

    results: int
    prose: int | None = None  # the model's text, notes, and the strings in a call's arguments

    def of(self, messages: Sequence[Message]) -> list[Message]:
        """The messages, trimmed and without their thinking."""
        return [self._message(message.without_thinking()) for message in messages]

    def _message(self, message: Message) -> Message:
        blocks = tuple(map(self._block, message.blocks))
        return message if blocks == message.blocks else replace(message, blocks=blocks)

    def _block(self, block: Block) -> Block:
        if isinstance(block, ToolResult):
            output = _shorten(block.output, self.results)
            if block.images and self.results < IMAGE_TOKENS * BYTES_PER_TOKEN:
                return replace(block, output=f"{output}\n{NO_IMAGE}".lstrip(), images=())
            return replace(block, output=output)
        if self.prose is None:
            return block
        if isinstance(block, Text) and block.source not in ("user", "summary"):
            return replace(block, text=_shorten(block.text, self.prose))
        if isinstance(block, ToolUse):
            return replace(block, input=_shorten_strings(block.input, max(self.prose, _SHORTEST)))
        return block


def fit(messages: Sequence[Message], tokens: int) -> list[Message]:
    """Trim the longest texts first, and only as far as it takes to come within `tokens`."""
    fitted = [message.without_thinking() for message in messages]
    limit = tokens * BYTES_PER_TOKEN
    while estimate_tokens(fitted) > tokens:
        fitted = Trim(max(limit, _SHORTEST), max(limit, _SHORTEST)).of(messages)
        if limit <= _SHORTEST:
            break
        limit = limit * 3 // 4
    return fitted


def clip_tokens(text: str, tokens: int) -> str:
    """Both ends of a text, in about so many tokens."""
    size = estimate_tokens(text)
    return text if size <= tokens else clip(text, max(len(text) * tokens // size - _MARKER, 0))


def user_blocks(message: Message) -> list[Text]:
    """What the user themselves wrote in a message."""
    if message.role != "user":
        return []
    return [block for block in message.blocks if isinstance(block, Text) and block.source == "user"]


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit + _MARKER:
        return text
    return clip(text, limit) if limit else DROPPED


def _shorten_strings(value: Any, limit: int) -> Any:
    if isinstance(value, dict):
        return {key: _shorten_strings(item, limit) for key, item in value.items()}
    if isinstance(value, list):
        return [_shorten_strings(item, limit) for item in value]
    return _shorten(value, limit) if isinstance(value, str) else value
