"""Prompt text and a gate: work that edits files is not finished until the changelog says so.

Settings: {"extensions": {"changelog": {"file": "NEWS.md"}}}
"""

from dataclasses import dataclass

from treadle import Guardrail, Message, RunContext, ToolOutput
from treadle.coder import CodingSession, Workspace
from treadle.llm import ToolUse
from treadle.runner import Gate


@dataclass
class Settings:
    file: str = "CHANGELOG.md"


class Changelog(Guardrail, Gate):
    """It keeps what it knows in `ctx.state`, which is stored with the session."""

    def __init__(self, file: str) -> None:
        self._file = file

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext[Workspace]) -> None:
        if ctx.tool and ctx.tool.kind == "edit" and not output.is_error:
            edited = {ctx.deps.resolve(path) for path in ctx.tool.paths(call.input)}
            key = "noted" if ctx.deps.root / self._file in edited else "edited"
            ctx.state("changelog")[key] = True

    async def check(self, reply: Message, ctx: RunContext[Workspace]) -> str | None:
        state = ctx.conversation.state.pop("changelog", {})  # taken, so that it asks only once
        if state.get("edited") and not state.get("noted"):
            return f"Add a line on this change to {self._file}, or say why it needs none."
        return None


async def install(session: CodingSession) -> None:
    settings = session.extension_settings("changelog", Settings)
    changelog = Changelog(settings.file)
    session.parts.system.append(f"Note each change that a user would notice in {settings.file}.")
    session.parts.guardrails.append(changelog)
    session.parts.gates.append(changelog)
