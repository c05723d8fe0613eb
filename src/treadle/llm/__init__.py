"""Messages, and the providers that answer them."""

from treadle.llm.config import ModelConfig, ProviderConfig
from treadle.llm.conversation import Conversation
from treadle.llm.discovery import Found, default_model, discover, list_models
from treadle.llm.download import PullProgress, pull
from treadle.llm.events import Emit, Event, Notice, TextDelta, ThinkingDelta
from treadle.llm.fallback import Fallback
from treadle.llm.messages import (
    Block,
    File,
    Freeform,
    Image,
    Json,
    Message,
    Opaque,
    Source,
    Text,
    Thinking,
    ToolResult,
    ToolSpec,
    ToolUse,
)
from treadle.llm.models import Models, connect, has_web_search
from treadle.llm.profiles import prefers_apply_patch
from treadle.llm.provider import (
    Effort,
    ModelInfo,
    Price,
    Provider,
    ProviderError,
    Reply,
    Request,
    WebSource,
)
from treadle.llm.settings import ModelSettings
from treadle.llm.tokens import estimate_tokens
from treadle.llm.usage import Usage

__all__ = [
    "Block",
    "Conversation",
    "Effort",
    "Emit",
    "Event",
    "Fallback",
    "File",
    "Found",
    "Freeform",
    "Image",
    "Json",
    "Message",
    "ModelConfig",
    "ModelInfo",
    "ModelSettings",
    "Models",
    "Notice",
    "Opaque",
    "Price",
    "Provider",
    "ProviderConfig",
    "ProviderError",
    "PullProgress",
    "Reply",
    "Request",
    "Source",
    "Text",
    "TextDelta",
    "Thinking",
    "ThinkingDelta",
    "ToolResult",
    "ToolSpec",
    "ToolUse",
    "Usage",
    "WebSource",
    "connect",
    "default_model",
    "discover",
    "estimate_tokens",
    "has_web_search",
    "list_models",
    "prefers_apply_patch",
    "pull",
]
