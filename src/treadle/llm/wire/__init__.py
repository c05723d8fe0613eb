"""One adapter for each protocol. Only the one in use is imported."""

from importlib import import_module
from typing import TYPE_CHECKING

from treadle.llm.endpoint import Endpoint

if TYPE_CHECKING:
    from treadle.llm.wire.adapter import Adapter

_CLASSES = {
    "anthropic": "Anthropic",
    "chat": "Chat",
    "chatgpt": "ChatGPT",
    "gemini": "Gemini",
    "ollama": "Ollama",
    "responses": "Responses",
}


def adapter_for(endpoint: Endpoint) -> "Adapter":
    """The adapter that speaks the endpoint's protocol."""
    signs_in = endpoint.provider == "chatgpt" and endpoint.type == "responses"
    module: str = "chatgpt" if signs_in else endpoint.type
    name = _CLASSES[module]
    if endpoint.cloud and endpoint.cloud.adapter:
        module = "clouds"
        name = endpoint.cloud.adapter
    adapter: type[Adapter] = getattr(import_module(f"{__name__}.{module}"), name)
    return adapter(endpoint)
