"""How full the window is. This runs before every request, so it looks only at what is new."""

from msgspec import Struct

from treadle.llm.conversation import Conversation
from treadle.llm.provider import Provider, Request
from treadle.llm.tokens import estimate_tokens
from treadle.tools.context import RunContext

DEFAULT_WINDOW = 128_000  # tokens, for a model whose window nobody knows


class Gauge(Struct):
    """A run's running estimate of one context."""

    context: int
    fixed: int  # the system prompt and tools, which no compaction shrinks
    counted: int = 0  # messages
    history: int = 0  # their tokens

    def tokens_in_use(self, conversation: Conversation) -> int:
        """The server's count and an estimate of what came since; with no count, all estimate."""
        messages = conversation.messages
        if conversation.context_tokens:
            start = len(messages)
            while start and messages[start - 1].role != "assistant":
                start -= 1
            return conversation.context_tokens + estimate_tokens(messages[start:])
        self.history += estimate_tokens(messages[self.counted :])
        self.counted = len(messages)
        return self.fixed + self.history


def tokens_in_use(conversation: Conversation) -> int:
    """About how many tokens the conversation's next request will have."""
    return gauge_of(RunContext(conversation)).tokens_in_use(conversation)


def gauge_of(ctx: RunContext) -> Gauge:
    """The run's gauge for its current context."""
    conversation = ctx.conversation
    gauge: Gauge | None = ctx.scratch.get(__name__)
    if gauge is None or gauge.context != conversation.context:
        opening = Request(system=conversation.system or "", tools=conversation.tools, messages=())
        gauge = ctx.scratch[__name__] = Gauge(conversation.context, estimate_tokens(opening))
    return gauge


async def window_of(provider: Provider | None) -> int:
    """The model's window, or a usual one if that is unknown."""
    return (provider and (await provider.info()).context_window) or DEFAULT_WINDOW
