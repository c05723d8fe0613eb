"""An executive summary, with the session's settings, models and to-dos."""

from collections.abc import Awaitable, Callable, Sequence

from treadle.coder import todo
from treadle.coder.session import CodingSession
from treadle.compact import Sizes, WindowCompactor
from treadle.errors import ConfigError
from treadle.llm import Notice, Provider
from treadle.runner import Compaction, Trigger
from treadle.tools import RunContext


class CodingCompactor(WindowCompactor):
    """`before` is awaited only when a compaction is about to happen."""

    def __init__(
        self,
        session: CodingSession,
        before: Sequence[Callable[[Trigger, RunContext], Awaitable[object]]],
    ) -> None:
        settings = session.settings.compaction
        super().__init__(threshold=settings.threshold, keep=settings.keep)
        self.at_tokens = settings.at_tokens
        self._session = session
        self._before = before

    async def shrink(self, room: Sizes, ctx: RunContext) -> Compaction | None:
        from treadle.compact import Executive

        for callback in self._before:
            await callback(room.trigger, ctx)
            if ctx.ending:
                return None
        model = await self._model(ctx)
        return await Executive(model, briefing=_brief, effort=self._session.effort).shrink(
            room, ctx
        )

    async def _model(self, ctx: RunContext) -> Provider | None:
        """None for the agent's own model, which has the history in its cache."""
        if "compact" not in self._session.settings.roles:
            return None
        try:
            model = self._session.models.get("compact")
        except ConfigError as error:
            await ctx.emit(Notice(f"The `compact` role cannot be used: {error}", "warning"))
            return None
        return None if ctx.provider and ctx.provider.name == model.name else model


def _brief(ctx: RunContext) -> str:
    todos = [f"- {item}" for item in todo.open_todos(ctx.conversation)]
    advice = "The `recall` tool searches the dropped messages, for details that the summary lacks."
    return "\n".join(["Open to-dos:", *todos, "", advice] if todos else [advice])
