"""Subagents: the `task` tool, the definitions that it chooses from, and their results."""

from treadle.coder.agents.definitions import Definition
from treadle.coder.agents.service import Agents
from treadle.coder.command import Command
from treadle.coder.session import CodingSession
from treadle.coder.worktrees import worktrees_command

__all__ = ["Agents", "Definition", "install"]

NEEDS = ("sandbox", "store")


async def install(session: CodingSession) -> None:
    """Give the session subagents: the `task` tool, and their results as they arrive."""
    agents = session.provide(Agents(session))
    session.parts.tools.append(agents)
    session.parts.declared["task"] = agents.task
    session.parts.inboxes.append(agents)
    session.parts.wrappers.append(agents.wrap_turn)
    description = "List the subagents that tasks can be given to"
    session.add_command(Command("agents", description, agents.report, while_busy=True, doctor=True))
    session.add_command(worktrees_command(session.project))
    if session.settings.overrides.agents is not None:
        await agents.report("")  # a mistake in the flag stops the start
    if name := session.settings.claude.agent:
        from treadle.coder.agents.extras import MainAgent

        MainAgent.install(session, name)
