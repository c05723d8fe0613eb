"""When to compact, and how far: what all the compactors share."""

from abc import abstractmethod

from msgspec import Struct

from treadle.compact.pressure import DEFAULT_WINDOW, gauge_of
from treadle.compact.stall import MAX_STALLS, Stalls
from treadle.compact.trim import user_blocks
from treadle.errors import ConfigError
from treadle.llm.provider import ModelInfo
from treadle.llm.tokens import estimate_tokens
from treadle.runner.seams import Compaction, Compactor, Trigger
from treadle.tools.context import RunContext

#: A history of fewer tokens is not worth shrinking, so nobody need ask for the model's window.
SMALL_HISTORY = 1000
MAX_DENSITY = 3  # the most tokens that a server is believed to count for one of ours
#: Of a vendor's long-context price step. The rest leaves room for the request for a summary.
PRICE_STEP_SHARE = 0.9


class Sizes(Struct, frozen=True):
    """The sizes that one compaction works to, in tokens as `estimate_tokens` counts them."""

    trigger: Trigger
    window: int
    fixed: int  # the system prompt and tools
    history: int  # the messages as they are
    limit: int  # the history at which the next compaction is due
    keep: int  # for the latest messages, as they are


class WindowCompactor(Compactor):
    """Acts once `threshold` of the window is in use, on an overflow error, and on request.

    If the vendor's prices rise above some size of prompt, it acts below that size. The latest
    messages stay as they are, up to `keep` of the room that the history has. `window`, in tokens,
    stands in for the model's own window and for its price step.
    """

    #: A size in tokens to act at, in place of the price step. The window still bounds it.
    at_tokens: int | None = None

    def __init__(
        self, *, threshold: float = 0.8, keep: float = 0.2, window: int | None = None
    ) -> None:
        if not 0 < threshold <= 1:
            raise ConfigError(f"threshold must be above 0 and at most 1, not {threshold!r}")
        if not 0 <= keep <= 0.5:
            raise ConfigError(f"keep must be from 0 to 0.5, not {keep!r}")
        if window is not None and window < 1:
            raise ConfigError(f"the window must be above zero, not {window!r}")
        self.threshold = threshold
        self.keep = keep
        self.window = window

    def due_at(self, info: ModelInfo) -> int:
        """The size of context, in tokens, at which a conversation with this model is compacted."""
        full = int(self.threshold * (self.window or info.context_window or DEFAULT_WINDOW))
        step = None if self.window else info.price_step
        return min(full, self.at_tokens or int(PRICE_STEP_SHARE * (step or 0)) or full)

    async def compact(self, trigger: Trigger, ctx: RunContext) -> Compaction | None:
        """Shrink the history if it is time to. None leaves it as it is."""
        sizes = await self._measure(trigger, ctx)
        if sizes is None:
            return None
        stalls = Stalls.of(ctx)
        if stalls.would_be_too_many(ctx):
            detail = (
                f"the context filled up {MAX_STALLS} times in a row with nothing but repeated "
                "calls: ask for a smaller step, or use a model with a larger window"
            )
            ctx.stop("limit", "compaction_loop", detail)
            return None
        compaction = await self.shrink(sizes, ctx)
        if compaction:
            stalls.count(ctx)
        return compaction

    @abstractmethod
    async def shrink(self, room: Sizes, ctx: RunContext) -> Compaction | None:
        """It is time: make the history shorter."""

    async def _measure(self, trigger: Trigger, ctx: RunContext) -> Sizes | None:
        messages = ctx.conversation.messages
        if len(messages) < 2:
            return None
        gauge = gauge_of(ctx)
        used = gauge.tokens_in_use(ctx.conversation)
        if trigger == "pressure" and used - gauge.fixed < SMALL_HISTORY:
            return None
        info = await ctx.provider.info() if ctx.provider and not self.window else ModelInfo()
        window = self.window or info.context_window or DEFAULT_WINDOW
        due = self.due_at(info)
        if trigger == "pressure" and used < due:
            return None
        # Saving money must not cost the user any of the prompt that is being worked on.
        prompt = next(filter(None, map(user_blocks, reversed(messages))), [])
        if gauge.fixed + sum(estimate_tokens(block.text) for block in prompt) > due / 3:
            due = int(self.threshold * window)
            if trigger == "pressure" and used < due:
                return None
        # A prompt that the model has yet to read is never shortened, so nothing can make it fit.
        if sum(estimate_tokens(block.text) for block in user_blocks(messages[-1])) > window:
            return None
        if trigger == "overflow":  # whatever we believed, the window is smaller than this
            window = min(window, used)
        history = estimate_tokens(messages)
        # Where the server counts more tokens than we do, there is that much less room.
        density = min(max(used / (gauge.fixed + history or 1), 1), MAX_DENSITY)
        window = int(window / density)
        limit = max(int(min(self.threshold * window, due / density)) - gauge.fixed, SMALL_HISTORY)
        keep = int(self.keep * min(limit, history))
        return Sizes(trigger, window, gauge.fixed, history, limit, keep)
