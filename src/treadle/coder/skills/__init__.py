"""Skills and custom commands: prompts kept in files, which the model or the person calls up."""

from treadle.coder.agents import Agents
from treadle.coder.command import Command
from treadle.coder.session import CodingSession
from treadle.coder.skills.library import Skills

__all__ = ["Skills", "install"]

NEEDS = ("access", "agents", "hooks")
AFTER = ("undo", "until", "commands", "review")


async def install(session: CodingSession) -> None:
    """Find the skills, and offer them to the model and the person."""
    skills = session.provide(Skills(session))
    parts = session.parts
    parts.system.append(skills)
    parts.tools.append(skills)
    parts.guardrails.append(skills)
    parts.declared["skill"] = skills.tool
    parts.wrappers.insert(0, skills.calls.end_with_turn)
    parts.wrappers.append(skills.calls.start_typed)
    parts.on_clear.append(skills.reload)
    parts.command_finders.append(skills.find_command)
    session.get(Agents).equippers.append(skills.equip_agent)
    description = "List skills and custom commands"
    session.add_command(Command("skills", description, skills.report, while_busy=True, doctor=True))
    await skills.reload()
