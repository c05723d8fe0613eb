"""AGENTS.md, CLAUDE.md and rules files: the user's standing instructions."""

from treadle.coder.command import Answer, Command
from treadle.coder.instructions.seams import Instructions
from treadle.coder.session import CodingSession

NEEDS = ("access", "store")


async def install(session: CodingSession) -> None:
    """Put the instructions in the prompt, and offer `/instructions`."""
    instructions = Instructions(session)
    session.parts.system.append(instructions)
    session.parts.guardrails.append(instructions)
    session.parts.wrappers.append(instructions.tell_changes)

    async def report(arguments: str) -> Answer:
        return Answer(text=instructions.report())

    description = "Show the instruction files in use"
    session.add_command(Command("instructions", description, report, while_busy=True, doctor=True))
