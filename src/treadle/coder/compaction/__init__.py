"""Keeping the conversation within the model's window, and finding what that dropped."""

from treadle.coder.command import Answer, Command
from treadle.coder.compaction.service import Compacting
from treadle.coder.session import CodingSession

__all__ = ["Compacting", "install"]

NEEDS = ("store",)


async def install(session: CodingSession) -> None:
    """Add the compactor, the `recall` tool, `/compact` and `/context`."""
    session.parts.compactor = compacting = session.provide(Compacting(session))
    session.parts.tools.append(compacting)

    async def compact(focus: str) -> Answer:
        from treadle.coder.compaction.commands import compact_now

        return await compact_now(session, focus)

    async def context(arguments: str) -> Answer:
        from treadle.coder.compaction.commands import show_context

        return await show_context(session)

    session.add_command(Command("compact", "Summarise the conversation", compact, "[WHAT TO KEEP]"))
    session.add_command(Command("context", "Show what fills the window", context, while_busy=True))
