"""Compactors that need no model."""

from treadle.compact.base import Sizes, WindowCompactor
from treadle.compact.cut import LAST_EXCHANGE_SHARE, cut, keep_from
from treadle.compact.trim import Trim, fit
from treadle.llm.messages import Message
from treadle.llm.tokens import estimate_tokens
from treadle.runner.seams import Compaction
from treadle.tools.context import RunContext

#: A new context forfeits the cached prefix, so it must free at least this share of the history.
WORTHWHILE = 0.1
TARGET_SHARE = 0.6
_TIERS = (Trim(results=256), Trim(results=256, prose=256), Trim(results=0, prose=0))


class Structural(WindowCompactor):
    """Shortens older results and replies. Every message stays, so there is a limit to its help."""

    async def shrink(self, room: Sizes, ctx: RunContext) -> Compaction | None:
        """The shorter history, or None if there is none to be had."""
        messages = _trimmed(ctx.conversation.messages, room, Trim(results=512, prose=1024))
        freed = room.history - estimate_tokens(messages)
        return Compaction(messages) if freed >= WORTHWHILE * room.history else None


class Tiered(WindowCompactor):
    """Takes the gentlest step that frees enough room.

    Older results are shortened, then replies too, then both become placeholders. Last of all the
    older messages go, except for the user's own words.
    """

    async def shrink(self, room: Sizes, ctx: RunContext) -> Compaction | None:
        """The shorter history, or None if there is none to be had."""
        target = TARGET_SHARE * min(room.limit, room.history)
        for tier in _TIERS:
            messages = _trimmed(ctx.conversation.messages, room, tier)
            if estimate_tokens(messages) <= target:
                return Compaction(messages)
        compaction = cut(ctx.conversation.messages, room)
        return compaction if estimate_tokens(compaction.messages) < room.history else None


def _trimmed(messages: list[Message], sizes: Sizes, trim: Trim) -> list[Message]:
    start = keep_from(messages, sizes.keep)
    recent = fit(messages[start:], int(LAST_EXCHANGE_SHARE * sizes.limit))
    return [*trim.of(messages[:start]), *recent]
