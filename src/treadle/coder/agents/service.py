"""The seams through which a session has children. The work is in `manager`, loaded on first use."""

import copy
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from treadle.coder.agents.definitions import DEFAULT_AGENT, Catalog, discover
from treadle.coder.command import Answer
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.llm import Block, ToolUse
from treadle.llm.text import escape_surrogates
from treadle.runner import Inbox, Result
from treadle.spawn.tasks import OWED
from treadle.tools import RunContext, Tool, ToolOutput, ToolSource, tool

if TYPE_CHECKING:
    from treadle.coder.agents.manager import SubagentManager

MAX_INDEX_CHARACTERS = 12_000


class Agents(ToolSource, Inbox):
    def __init__(self, session: CodingSession) -> None:
        #: Each is called as a child starts. Text that it returns is context for the child.
        self.on_start: list[Callable[[Workspace], Awaitable[str | None]]] = []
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
        ctx: RunContext,
        prompt: str,
        agent: str = DEFAULT_AGENT,
        background: bool = False,
        isolation: Literal["none", "worktree"] = "none",
    ) -> ToolOutput:
        """Give a self-contained job to a subagent, which sees only `prompt`. Adjacent calls run
        in parallel. With isolation "worktree" it works on a new git branch from HEAD."""
        definition = (self._catalog or self._load()).find(agent)
        return await self.manager.delegate(definition, prompt, background, isolation != "none", ctx)

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        definitions = self._load().definitions.values()
        width = max(80, MAX_INDEX_CHARACTERS // len(definitions))
        index = "".join(f"\n- {d.name}: {d.description[:width]}" for d in definitions)
        listed = copy.copy(self.task)
        listed.description = escape_surrogates(
            f"{' '.join(listed.description.split())} Agents:{index}"
        )
        return [listed]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        return (self.task, call) if call.name == "task" else None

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
        catalog = self._catalog = discover(self._session)
        lines = [definition.describe() for definition in catalog.definitions.values()]
        return Answer(text="\n".join(lines + catalog.skipped))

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
