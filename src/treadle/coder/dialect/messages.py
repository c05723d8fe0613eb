"""Messages as the Messages API writes them, with Claude Code's tool names, and back."""

from collections.abc import Iterator
from typing import Any

from treadle.coder.dialect.tools import claude_arguments, own_call, tool_names
from treadle.coder.project import Workspace
from treadle.errors import ConfigError
from treadle.llm import (
    Block,
    File,
    Image,
    Json,
    Message,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
    Usage,
)


def claude_content(message: Message, workspace: Workspace) -> list[Json]:
    """The message's `content`."""
    return list(_blocks(message, workspace))


def claude_usage(usage: Usage) -> Json:
    """Token counts under the Messages API's names."""
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
    }


def claude_model(name: str | None) -> str:
    """A model's id, without Treadle's provider before it."""
    return (name or "").split("/", 1)[-1]


def own_blocks(content: Any) -> list[Block]:
    """A `content` as Treadle's blocks, without thinking. Raises `ConfigError` if it is none."""
    try:
        listed = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [block for each in listed if (block := _own_block(each))]
    except (KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"its content is neither text nor a list of blocks ({error})") from None


def _blocks(message: Message, workspace: Workspace) -> Iterator[Json]:
    for block in message.blocks:
        match block:
            case Text(text):
                yield {"type": "text", "text": text}
            case Thinking(text):
                yield {"type": "thinking", "thinking": text, "signature": ""}
            case Image(media_type, data):
                source = {"type": "base64", "media_type": media_type, "data": data}
                yield {"type": "image", "source": source}
            case ToolUse():
                name = tool_names(block.name)[0]
                arguments = claude_arguments(block, workspace)
                yield {"type": "tool_use", "id": block.id, "name": name, "input": arguments}
            case ToolResult():
                result = {"content": block.output, "is_error": block.is_error}
                yield {"type": "tool_result", "tool_use_id": block.id, **result}


def _own_block(block: Json) -> Block | None:
    match block["type"]:
        case "text":
            return Text(block["text"]) if block["text"].strip() else None
        case "thinking" | "redacted_thinking":
            return None
        case "image" if block["source"]["type"] == "base64":
            return Image(block["source"]["media_type"], block["source"]["data"])
        case "document" if block["source"]["type"] == "base64":
            return File(block["source"]["media_type"], block["source"]["data"])
        case "document" if block["source"]["type"] == "text":
            return Text(block["source"]["data"])
        case "tool_use":
            return own_call(ToolUse(block["id"], block["name"], dict(block["input"])))
        case "tool_result":
            inner = own_blocks(block.get("content") or "")
            text = "\n".join(each.text for each in inner if isinstance(each, Text))
            images = tuple(each for each in inner if isinstance(each, Image))
            return ToolResult(block["tool_use_id"], text, bool(block.get("is_error")), images)
    return Text(f"[A block of the type {block['type']} was left out.]", "note")
