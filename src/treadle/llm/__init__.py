"""Messages, and the providers that answer them."""

from treadle.lazy import lazy_exports
from treadle.llm.config import ModelConfig, ProviderConfig, WireType
from treadle.llm.conversation import Conversation
from treadle.llm.events import Emit, Event, Notice, TextDelta, ThinkingDelta, ignore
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
    new_id,
)
from treadle.llm.models import Models, connect, has_web_search
from treadle.llm.profiles import prefers_apply_patch
from treadle.llm.provider import (
    Effort,
    ErrorKind,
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

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.llm.discovery import Found, default_model, discover, list_models
    from treadle.llm.download import PullProgress, pull
    from treadle.llm.http import Route
    from treadle.llm.live_check import EXPECTED_USAGE, LiveCheck
    from treadle.llm.presets import PRESETS
else:
    __getattr__ = lazy_exports(
        __name__,
        discovery=["Found", "default_model", "discover", "list_models"],
        download=["PullProgress", "pull"],
        http=["Route"],
        live_check=["EXPECTED_USAGE", "LiveCheck"],
        presets=["PRESETS"],
    )

__all__ = [
    "EXPECTED_USAGE",
    "PRESETS",
    "Block",
    "Conversation",
    "Effort",
    "Emit",
    "ErrorKind",
    "Event",
    "Fallback",
    "File",
    "Found",
    "Freeform",
    "Image",
    "Json",
    "LiveCheck",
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
    "Route",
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
    "WireType",
    "connect",
    "default_model",
    "discover",
    "estimate_tokens",
    "has_web_search",
    "ignore",
    "list_models",
    "new_id",
    "prefers_apply_patch",
    "pull",
]
