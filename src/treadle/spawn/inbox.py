"""Results of children, delivered once each to the conversation that started them."""

import asyncio
import re
from collections.abc import Callable

from treadle.llm import Block, Text
from treadle.runner import Inbox
from treadle.spawn.child import Child
from treadle.spawn.tasks import OWED
from treadle.tools import RunContext


class ChildInbox(Inbox):
    """`find(ctx, id)` looks up a child. While `waits(ctx)`, running ones keep the run from ending.

    What a conversation is owed is stored in it, so after a restart it learns what was lost.
    """

    def __init__(
        self,
        find: Callable[[RunContext, str], Child | None],
        waits: Callable[[RunContext], bool] = lambda ctx: True,
    ) -> None:
        self._find = find
        self._waits = waits

    def expect(self, child: Child, ctx: RunContext) -> None:
        """Note that the conversation of `ctx` is owed this child's result."""
        ctx.state(OWED)[child.id] = child.description

    async def take(self, ctx: RunContext) -> list[Block]:
        blocks: list[Block] = []
        for child_id, child in self._owed(ctx).items():
            if not _is_running(child):
                description = ctx.state(OWED).pop(child_id)
                lost = f"{child_id} (lost): {description}\nIt was interrupted, outcome unknown."
                blocks.append(_notification(child.report() if child else lost))
        return blocks

    def expecting(self, ctx: RunContext) -> bool:
        owed = self._owed(ctx).values()
        return bool(owed) and (self._waits(ctx) or not all(map(_is_running, owed)))

    async def wait(self, ctx: RunContext) -> None:
        owed = self._owed(ctx).values()
        if owed and all(map(_is_running, owed)):
            tasks = [child.task for child in owed if child]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)

    def _owed(self, ctx: RunContext) -> dict[str, Child | None]:
        owed = ctx.conversation.state.get(OWED, {})
        return {child_id: self._find(ctx, child_id) for child_id in owed}


def receipt(child: Child) -> str:
    """What to tell a model that has started a child in the background."""
    return (
        f"Started {child.id}. Its result will come as a <task-notification>, so do not poll: "
        "go on with other work, or end your reply to wait for it."
    )


def _is_running(child: Child | None) -> bool:
    return child is not None and child.state == "running"


def _notification(report: str) -> Text:
    inert = re.sub(r"<(?=/?(task-notification|note)\b)", "&lt;", report, flags=re.IGNORECASE)
    return Text(f"<task-notification>\n{inert}\n</task-notification>", "child")
