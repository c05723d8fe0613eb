"""The seam to a model: one request in, deltas as they come, one reply out."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from treadle.errors import TreadleError
from treadle.llm.events import Emit
from treadle.llm.messages import Message, ToolSpec
from treadle.llm.usage import Usage

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
#: `pause` asks for the turn to be sent back, so that the vendor can go on with it.
StopReason = Literal["end", "tool_use", "output_tokens", "refusal", "pause"]
ErrorKind = Literal[
    "auth", "quota", "rate_limit", "overflow", "overload", "bad_request", "stall", "connection"
]
#: The failures that tend to pass by themselves.
RETRYABLE: tuple[ErrorKind, ...] = ("rate_limit", "overload", "connection")


class Request(Struct, frozen=True, kw_only=True):
    system: str = ""
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    effort: Effort | None = None
    max_output_tokens: int | None = None
    cache_key: str | None = None  # the same for requests that extend one another


class Reply(Struct, frozen=True):
    message: Message
    usage: Usage = Usage()
    stop: StopReason = "end"


class Price(Struct, frozen=True, omit_defaults=True):
    """US dollars per million tokens. Cached tokens cost as input unless priced apart."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class ModelInfo(Struct, frozen=True):
    """None means unknown."""

    context_window: int | None = None
    max_output_tokens: int | None = None
    price: Price | None = None


class ProviderError(TreadleError):
    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after  # seconds


class Provider(Protocol):
    """A model. It keeps nothing about a run, so concurrent runs can share it."""

    @property
    def name(self) -> str:
        """`provider/model`."""

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Answer, passing deltas and notices to `emit` on the way. Raises `ProviderError`."""

    async def info(self) -> ModelInfo:
        """Window and price. The first call may be slow; later ones are not."""
        return ModelInfo()
