"""Guessing token counts, for when no server has counted yet."""

from collections.abc import Iterable

from treadle.llm.messages import Block, File, Image, Message, Text, Thinking, ToolResult, ToolUse
from treadle.llm.provider import Request
from treadle.llm.text import to_json

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1500  # vendors scale images down, so the size of the file says little
FILE_BYTES_PER_TOKEN = 50  # of a PDF or a recording, which is mostly not text
FRAME_TOKENS = 4  # the markers around a block


def estimate_tokens(content: Request | Message | Iterable[Message] | str) -> int:
    """About a token for every four bytes of UTF-8. Real tokenizers differ by tens of percent."""
    if isinstance(content, str):
        size = len(content) if content.isascii() else len(content.encode(errors="replace"))
        return -(-size // BYTES_PER_TOKEN)
    if isinstance(content, Message):
        return sum(FRAME_TOKENS + _block_tokens(block) for block in content.blocks)
    if isinstance(content, Request):
        tools = sum(len(to_json(tool)) for tool in content.tools) // BYTES_PER_TOKEN
        return estimate_tokens(content.system) + tools + estimate_tokens(content.messages)
    return sum(map(estimate_tokens, content))


def _block_tokens(block: Block) -> int:
    match block:
        case Text() | Thinking():
            return estimate_tokens(block.text)
        case ToolResult():
            return estimate_tokens(block.output) + IMAGE_TOKENS * len(block.images)
        case ToolUse():
            return (len(block.name) + len(to_json(block.input))) // BYTES_PER_TOKEN
        case Image():
            return IMAGE_TOKENS
        case File() if block.media_type.startswith("image/"):
            return IMAGE_TOKENS
        case File():
            is_text = block.media_type.startswith("text/") or block.media_type.endswith("json")
            size = len(block.data) * 3 // 4
            return size // (BYTES_PER_TOKEN if is_text else FILE_BYTES_PER_TOKEN)
        case _:
            return len(to_json(block.vendor)) // BYTES_PER_TOKEN
