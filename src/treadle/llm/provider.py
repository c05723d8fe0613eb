"""The seam to a model: one request in, deltas as they come, one reply out."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from treadle.errors import TreadleError
from treadle.llm.events import Emit
from treadle.llm.messages import Json, Message, ToolSpec
from treadle.llm.settings import ModelSettings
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
    """All that a model is given for one reply."""

    system: str = ""
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    effort: Effort | None = None
    max_output_tokens: int | None = None
    cache_key: str | None = None  # the same for requests that extend one another
    settings: ModelSettings | None = None
    #: The JSON Schema of the answer. The vendor enforces it where its schema mode can express it.
    output_schema: Json | None = None


class WebSource(Struct, frozen=True, omit_defaults=True):
    """A page that the vendor's own web search found."""

    url: str
    title: str = ""


class Reply(Struct, frozen=True):
    """A model's whole answer to one request."""

    message: Message
    usage: Usage = Usage()
    stop: StopReason = "end"
    detail: str = ""  # for the person: why it refused, or what to do about a cut-off reply
    sources: tuple[WebSource, ...] = ()  # what the vendor's own web search found
    searches: int = 0  # how many such searches the vendor says that it made


class Price(Struct, frozen=True, omit_defaults=True):
    """US dollars per million tokens. Cached tokens cost as input unless priced apart."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


class ModelInfo(Struct, frozen=True):
    """A model's limits, in tokens, and its price. None means unknown."""

    context_window: int | None = None
    max_output_tokens: int | None = None
    price: Price | None = None
    price_step: int | None = None  # the size of prompt above which every token costs more


class ProviderError(TreadleError):
    """A failed request. `kind` says what may help, and `status` is the HTTP status."""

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
