"""Messages and names as the GenAI conventions spell them."""

from collections.abc import Iterable

from treadle.llm import Block, Json, Message, Text, Thinking, ToolResult, ToolUse
from treadle.llm.text import clip, to_json

MAX_CHARACTERS = 16_000
_PROVIDERS = {
    "gemini": "gcp.gemini",
    "chatgpt": "openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
    "foundry": "azure.ai.inference",
}


def model_attributes(spec: str) -> dict[str, str]:
    """The attributes that name the model `provider/model`."""
    provider, _, model = spec.partition("/")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
        "gen_ai.request.model": model,
    }


def messages_json(messages: Iterable[Message], **extra: str) -> str:
    """Messages as an attribute's value, each with the `extra` fields."""
    return text_json(
        [
            {"role": message.role, "parts": [*filter(None, map(_part, message.blocks))], **extra}
            for message in messages
        ]
    )


def text_json(value: object) -> str:
    """JSON as text, since an attribute cannot hold an object."""
    return to_json(value).decode()


def bounded(text: str) -> str:
    """Text cut to a size that collectors accept."""
    return clip(text, MAX_CHARACTERS)


def _part(block: Block) -> Json | None:
    match block:
        case Text(text):
            return {"type": "text", "content": bounded(text)}
        case Thinking(text):
            return {"type": "reasoning", "content": bounded(text)}
        case ToolUse(id=call_id, name=name, input=arguments):
            written = text_json(arguments)
            shown = arguments if len(written) <= MAX_CHARACTERS else bounded(written)
            return {"type": "tool_call", "id": call_id, "name": name, "arguments": shown}
        case ToolResult(id=call_id, output=output):
            return {"type": "tool_call_response", "id": call_id, "response": bounded(output)}
    return None
