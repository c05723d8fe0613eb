"""An agent's memory between sessions, and running a whole session as one kind of agent."""

import contextlib
import re

from msgspec.structs import replace

from treadle.coder.agents.child_config import OnlyCommands, model_named
from treadle.coder.agents.definitions import Definition
from treadle.coder.agents.service import Agents
from treadle.coder.config.claude.places import claude_dir
from treadle.coder.frontmatter import DocumentError, memory_excerpt, read_text
from treadle.coder.link_check import link_refusal
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm import ToolUse
from treadle.runner import PromptSource, Verdict
from treadle.tools import RunContext, Tool, ToolError


def memory_note(definition: Definition, workspace: Workspace, session: CodingSession) -> str | None:
    """What an agent with `memory` is told of its notes, which are where Claude Code keeps them."""
    if not (definition.memory and session.settings.claude.auto_memory_enabled):
        return None
    base = claude_dir() if definition.memory == "user" else workspace.root / ".claude"
    folder = "agent-memory-local" if definition.memory == "local" else "agent-memory"
    path = base / folder / re.sub(r"[^\w-]", "-", definition.name) / "MEMORY.md"
    notes = "It is empty so far."
    if definition.memory == "user" or not link_refusal(session, workspace, path.resolve()):
        with contextlib.suppress(DocumentError):
            notes = f"It says:\n{memory_excerpt(read_text(path))}"
    return f"Keep what you learn for later sessions in {path}, briefly. {notes}"


class MainAgent(OnlyCommands, PromptSource):
    """Holds the main agent to a definition, as `--agent` or the `agent` setting asks."""

    def __init__(self, session: CodingSession, definition: Definition) -> None:
        super().__init__(definition.commands)
        self._session = session
        self._definition = definition
        self._notes: str | None = None

    @classmethod
    def install(cls, session: CodingSession, name: str) -> None:
        """Raises `ConfigError` if there is no such agent."""
        try:
            definition = session.get(Agents).find(name, session.workspace)
        except ToolError as error:
            raise ConfigError(f"--agent: {error}") from error
        main = cls(session, definition)
        session.workspace = replace(session.workspace, agent_type=definition.name)
        session.parts.system.append(main)
        session.parts.guardrails.append(main)
        session.parts.tool_filters.append(main.why_withheld)
        session.parts.preconditions.append(main.equip)
        session.effort = session.options.effort or definition.effort or session.effort
        if definition.rounds and not session.options.max_rounds:
            rounds = min(definition.rounds, session.limits.rounds or definition.rounds)
            session.limits = replace(session.limits, rounds=rounds)
        if session.models.name and not session.options.model and definition.model != "worker":
            session.models.choose(model_named(definition.model, session, session.models.get()))
        conversation = session.conversation
        if conversation.system is not None:  # it was resumed, perhaps as another agent
            conversation.new_context()

    async def equip(self) -> None:
        """Before the first turn, and not sooner: `doctor` must run nothing."""
        if self._notes is None:
            self._notes = await self._session.get(Agents).equip(self._session.workspace) or ""

    async def system_prompt(self, ctx: RunContext[Workspace]) -> str:
        return "" if ctx.deps.agent else f"{self._definition.prompt}\n\n{self._notes or ''}".strip()

    async def before(self, call: ToolUse, ctx: RunContext[Workspace]) -> Verdict:
        return None if ctx.deps.agent else await super().before(call, ctx)

    def why_withheld(self, tool: Tool, workspace: Workspace) -> str | None:
        """Why the main agent does not get this tool, if it does not."""
        if workspace.agent or tool.kind == "switch_mode" or self._definition.has_tool(tool.name):
            return None
        return f"the {self._definition.name} agent has no {tool.name} tool."
