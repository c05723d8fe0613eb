"""Noticing a run that only repeats itself from one compaction to the next."""

from treadle.compact.trim import user_blocks
from treadle.llm.text import to_json
from treadle.tools.context import RunContext

MAX_STALLS = 3


class Stalls:
    """Counts the compactions in a row that no new call, and no new word from the user, led to."""

    def __init__(self) -> None:
        self._call_ids: set[str] = set()
        self._known: set[int] = set()
        self._count = 0

    @classmethod
    def of(cls, ctx: RunContext) -> "Stalls":
        """The run's own count."""
        stalls: Stalls = ctx.scratch.setdefault(__name__, cls())
        return stalls

    def would_be_too_many(self, ctx: RunContext) -> bool:
        """Whether one more compaction would show that the run is going in circles."""
        return self._next(ctx)[0] >= MAX_STALLS

    def count(self, ctx: RunContext) -> None:
        """Note that a compaction was made."""
        self._count, call_ids, marks = self._next(ctx)
        self._call_ids |= call_ids
        self._known |= marks

    def _next(self, ctx: RunContext) -> tuple[int, set[str], set[int]]:
        messages = ctx.conversation.messages
        calls = [c for message in messages for c in message.calls if c.id not in self._call_ids]
        marks = {hash((call.name, to_json(call.input))) for call in calls}
        marks |= {hash(b.text) for message in messages[1:] for b in user_blocks(message)}
        # With no call at all since the last one, this is another try at the same request.
        count = 0 if marks - self._known else self._count + bool(calls)
        return count, {call.id for call in calls}, marks
