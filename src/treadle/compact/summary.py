"""Compactors that have a model write down what happened."""

import inspect
from collections import Counter
from collections.abc import Awaitable, Callable

from treadle.compact.base import Sizes, WindowCompactor
from treadle.compact.cut import cut, keep_from
from treadle.compact.summariser import NoSummaryError, Summariser
from treadle.compact.trim import clip_tokens
from treadle.llm.events import Notice
from treadle.llm.provider import Effort, Provider, ProviderError
from treadle.runner.seams import Compaction
from treadle.tools.context import RunContext

#: The section of a conversation's state in which `Executive` keeps its tallies.
TALLIES = "compaction"
MAX_PATHS = 30
FACTS_SHARE = 0.05
_UNREACHABLE = ("auth", "quota", "rate_limit", "connection")

Briefing = Callable[[RunContext], str | Awaitable[str]]


class Summary(WindowCompactor):
    """Replaces older messages with the user's own words and a model's summary.

    With no `model` the run's own writes it, on its cached prefix; give the runner's `effort`, since
    vendors cache for one effort. If no summary can be had, a list of the last steps stands in.
    """

    def __init__(
        self,
        model: str | Provider | None = None,
        *,
        effort: Effort | None = None,
        threshold: float = 0.8,
        keep: float = 0.2,
        window: int | None = None,
    ) -> None:
        super().__init__(threshold=threshold, keep=keep, window=window)
        if isinstance(model, str):
            from treadle.llm import connect

            model = connect(model)
        self.model = model
        self.effort = effort

    async def shrink(self, room: Sizes, ctx: RunContext) -> Compaction | None:
        """The shorter history, or None if there is none to be had."""
        summary = await self._summarise(room, ctx)
        if summary is None and (spent := ctx.budget.spent()):
            ctx.stop("limit", *spent)  # the history can wait for a run that can afford a summary
            return None
        return cut(ctx.conversation.messages, room, summary, await self._briefing(room, ctx))

    async def _briefing(self, sizes: Sizes, ctx: RunContext) -> str:
        return ""

    async def _summarise(self, sizes: Sizes, ctx: RunContext) -> str | None:
        model = self.model or ctx.provider
        if model is None:
            return None
        await ctx.emit(Notice("Compacting the conversation."))
        try:
            return await Summariser(model, self.effort, sizes, ctx).write()
        except (ProviderError, NoSummaryError) as error:
            # A cut would cost the history, and not get the run any further.
            pointless = model is ctx.provider or sizes.trigger == "request"
            if pointless and isinstance(error, ProviderError) and error.kind in _UNREACHABLE:
                raise
            if not ctx.budget.spent():
                text = f"No summary could be made ({error}), so older messages are cut without one."
                await ctx.emit(Notice(text, "warning"))
            return None


class Executive(Summary):
    """A `Summary`, with what no model is trusted to remember.

    That is the text of `briefing(ctx)`, such as a plan, word for word; the paths that dropped calls
    named; and how often each tool was called.
    """

    def __init__(
        self,
        model: str | Provider | None = None,
        *,
        briefing: Briefing | None = None,
        effort: Effort | None = None,
        threshold: float = 0.8,
        keep: float = 0.2,
        window: int | None = None,
    ) -> None:
        super().__init__(model, effort=effort, threshold=threshold, keep=keep, window=window)
        self.briefing = briefing

    async def _briefing(self, sizes: Sizes, ctx: RunContext) -> str:
        given = self.briefing(ctx) if self.briefing else ""
        text = await given if inspect.isawaitable(given) else given
        facts = clip_tokens(_tally(sizes, ctx), int(FACTS_SHARE * sizes.limit))
        return "\n\n".join(filter(None, [facts, text]))


def _tally(sizes: Sizes, ctx: RunContext) -> str:
    messages = ctx.conversation.messages
    state = ctx.state(TALLIES)
    calls = [c for message in messages[: keep_from(messages, sizes.keep)] for c in message.calls]
    named = [path for call in calls if isinstance(path := call.input.get("path"), str)]
    latest_first = dict.fromkeys(path[:300] for path in [*named[::-1], *state.get("paths", [])])
    state["paths"] = paths = list(latest_first)[:MAX_PATHS]
    counts = Counter(state.get("calls", {})) + Counter(call.name for call in calls)
    state["calls"] = dict(counts)
    lines = {
        "Earlier calls": [f"{name} ({count})" for name, count in counts.most_common()],
        "Paths that they named, latest first": paths,
    }
    return "\n".join(f"{label}: {', '.join(items)}" for label, items in lines.items() if items)
