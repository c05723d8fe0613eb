"""The slash commands that belong to no single feature."""

import functools

from treadle.coder.command import Command
from treadle.coder.commands.aside import ask_aside
from treadle.coder.commands.general import MODES, GeneralCommands
from treadle.coder.commands.model import EFFORTS, ModelCommands
from treadle.coder.session import CodingSession

__all__ = ["EFFORTS", "MODES"]


async def install(session: CodingSession) -> None:
    """Add the general commands, and those that choose the model."""
    general = GeneralCommands(session)
    model = ModelCommands(session)
    aside = functools.partial(ask_aside, session)
    for command in (
        Command("help", "List the commands", general.help, while_busy=True),
        Command("model", "Choose the model", model.model, "[provider/model]", while_busy=True),
        Command(
            "effort", "Choose how hard the model thinks", model.effort, "[level]", while_busy=True
        ),
        Command("mode", "Choose what runs without asking", general.mode, "[mode]", while_busy=True),
        Command("cost", "Show this session's tokens and cost", general.cost, while_busy=True),
        Command("clear", "Empty the context, in the same session", general.clear),
        Command("tasks", "List background work", general.tasks, "[ID | stop ID]", while_busy=True),
        Command(
            "btw", "Ask a side question, outside the history", aside, "QUESTION", while_busy=True
        ),
        Command("init", "Write an AGENTS.md for this project", general.init),
    ):
        session.add_command(command)
