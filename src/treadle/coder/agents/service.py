"""The seams through which a session has children. The work is in `manager`, loaded on first use."""

import contextlib
import copy
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from treadle.coder.agents.definitions import DEFAULT_AGENT, Catalog, Definition, discover
from treadle.coder.command import Answer
from treadle.coder.listing import listing, search_tool
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.llm import Block, ToolUse
from treadle.llm.text import escape_surrogates
from treadle.runner import Guardrail, Inbox, Result
from treadle.spawn import OWED
from treadle.tools import (
    Registry,
    RunContext,
    Tool,
    ToolDeniedError,
    ToolError,
    ToolOutput,
    ToolSource,
    tool,
)

if TYPE_CHECKING:
    from treadle.coder.agents.manager import SubagentManager

MAX_INDEX_BYTES = 3500


class Agents(ToolSource, Inbox):
    """The `task` tool, and the kinds of agent that it chooses from."""

    def __init__(self, session: CodingSession) -> None:
        #: Each is called as a child starts. Text that it returns is context for the child.
        self.on_start: list[Callable[[Workspace], Awaitable[str | None]]] = [self.equip]
        #: Each gives a starting agent what its front matter asks for, and may return context.
        self.equippers: list[Callable[[Definition, Workspace], Awaitable[str | None]]] = []
        self._search = search_tool("agent_search", "agents for the task tool", self._descriptions)
        self._session = session
        self._warned: set[str] = set()
        self._catalog: Catalog | None = None

    # Read-only in itself: what a child changes is judged when the child changes it.
    @tool(
        kind="delegate",
        subject="agent",
        title="Agent",
        shows="prompt",
        read_only=True,
        repeatable=False,
        timeout=None,
    )
    async def task(
        self,
        ctx: RunContext[Workspace],
        prompt: str,
        agent: str = DEFAULT_AGENT,
        background: bool = False,
        isolation: Literal["none", "worktree"] = "none",
    ) -> ToolOutput:
        """Give a self-contained job to a subagent, which sees only `prompt`. Adjacent calls run
        in parallel. With isolation "worktree" it works on a new git branch from HEAD."""
        definition = self.find(agent, ctx.deps)
        return await self.manager.delegate(definition, prompt, background, isolation != "none", ctx)

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        self._load()
        index, complete = listing(self._descriptions(), MAX_INDEX_BYTES)
        listed = copy.copy(self.task)
        about = " ".join(listed.description.split())
        listed.description = escape_surrogates(f"{about} Agents:\n{index}")
        return [listed] if complete else [listed, self._search]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        if call.name != "task":
            return (self._search, call) if call.name == self._search.name else None
        if isinstance(asked := call.input.get("agent"), str):
            with contextlib.suppress(ToolError):  # rules and hooks must see its real name
                name = (self._catalog or self._load()).find(asked).name
                if name.lower() != asked.lower():
                    call = replace(call, input=call.input | {"agent": name})
        return self.task, call

    @property
    def names(self) -> list[str]:
        """Of all the kinds of agent."""
        return list(self._descriptions())

    def find(self, name: str, asker: Workspace) -> Definition:
        """The agent of this name. Raises `ToolError` if there is none that `asker` may start."""
        definition = (self._catalog or self._load()).find(name)
        own = self.definition_of(asker)
        short = definition.name.lower().rpartition(":")[2]
        if own and own.delegates and not {short, definition.name.lower()} & {*own.delegates}:
            raise ToolDeniedError(
                f"the {own.name} agent may start only: {', '.join(own.delegates)}."
            )
        return definition

    def definition_of(self, workspace: Workspace) -> Definition | None:
        """That of the agent which works there, if it was made from a known one."""
        if workspace.agent_type is None:
            return None
        return (self._catalog or self._load()).definitions.get(workspace.agent_type.lower())

    def seams_of(self, workspace: Workspace) -> tuple[ToolSource, list[Guardrail]]:
        """The tools and guardrails of the agent that works there, for a call on its behalf."""
        from treadle.coder.agents.child_config import ChildTools, OnlyCommands

        parts = self._session.parts
        if (definition := self.definition_of(workspace)) is None:
            return Registry(parts.offered_tools()), parts.guardrails
        tools = ChildTools(self._session, definition, may_delegate=False)
        return tools, [OnlyCommands(definition.commands), *parts.guardrails]

    async def equip(self, workspace: Workspace) -> str | None:
        """Give a starting agent its hooks, skills and memory. Returns what it must be told."""
        if (definition := self.definition_of(workspace)) is None:
            return None
        from treadle.coder.agents.extras import memory_note

        notes = [await equip(definition, workspace) for equip in self.equippers]
        notes.append(memory_note(definition, workspace, self._session))
        return "\n\n".join(filter(None, notes)) or None

    async def take(self, ctx: RunContext) -> list[Block]:
        return await self.manager.inbox.take(ctx) if _is_owed(ctx) else []

    def expecting(self, ctx: RunContext) -> bool:
        return _is_owed(ctx) and self.manager.inbox.expecting(ctx)

    async def wait(self, ctx: RunContext) -> None:
        await self.manager.inbox.wait(ctx)

    async def wrap_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """With nobody there between turns, a turn that is cut short takes its children with it."""
        result = None
        try:
            result = await proceed(turn)
            return result
        finally:
            paused = result is not None and result.reason == "paused"
            if not (self._session.options.interactive or paused) and "manager" in vars(self):
                await self.manager.stop()

    def send_to_background(self) -> bool:
        """Let the main agent go on without the children that it waits for. False if none."""
        return "manager" in vars(self) and self.manager.send_to_background()

    async def report(self, arguments: str) -> Answer:
        """The `/agents` command."""
        catalog = self._catalog = discover(self._session)
        lines = [definition.describe() for definition in catalog.definitions.values()]
        return Answer(text="\n".join(lines + catalog.skipped))

    def _descriptions(self) -> dict[str, str]:
        definitions = (self._catalog or self._load()).definitions.values()
        return {definition.name: definition.description for definition in definitions}

    def _load(self) -> Catalog:
        catalog = self._catalog = discover(self._session)
        for problem in catalog.skipped:
            if problem not in self._warned:
                self._warned.add(problem)
                self._session.warn(problem)
        return catalog

    @cached_property
    def manager(self) -> "SubagentManager":
        """It starts, tracks and stops the children."""
        from treadle.coder.agents.manager import SubagentManager

        manager = SubagentManager(self._session, self.on_start)
        self._session.exit_stack.push_async_callback(manager.stop)
        return manager


def _is_owed(ctx: RunContext) -> bool:
    return bool(ctx.conversation.state.get(OWED))
