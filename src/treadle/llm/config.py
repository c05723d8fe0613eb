"""The `providers` and `models` settings."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from treadle.llm.provider import Price

WireType = Literal["anthropic", "responses", "chat", "gemini", "ollama"]
ToolMode = Literal["auto", "native", "prompted"]
Tokens = Annotated[int, Meta(gt=0)]


class ProviderConfig(Struct, kw_only=True, omit_defaults=True):
    """A server of the user's own, or changes to the preset of the same name."""

    type: WireType | None = None
    base_url: str | None = None
    api_key: str | None = None
    api_key_env: str | None = None
    headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}  # merged into every request, for a server's own options
    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None
    stall_timeout: Annotated[float, Meta(gt=0)] | None = None  # seconds
    max_retries: Annotated[int, Meta(ge=0)] | None = None
    tool_mode: ToolMode | None = None
    client_id: str | None = None  # of the ChatGPT sign-in
    issuer: str | None = None  # of the ChatGPT sign-in
    api_key_command: str | None = None  # a shell command that prints the key
    api_key_ttl: Annotated[float, Meta(ge=0)] | None = None  # seconds for which that key is reused
    cache_marks: bool | None = None  # whether requests carry `cache_control` marks
    region: str | None = None  # of Bedrock or Vertex
    project: str | None = None  # of Vertex

    def __repr__(self) -> str:
        return f"ProviderConfig(type={self.type!r}, ...)"  # keys stay out of logs and tracebacks


class ModelConfig(Struct, kw_only=True, omit_defaults=True):
    """Facts about one model. They win over its provider's and the catalogue's."""

    context_window: Tokens | None = None
    max_output_tokens: Tokens | None = None
    price: Price | None = None
    base_model: str | None = None  # the model behind a deployment's name, an ARN or an alias
