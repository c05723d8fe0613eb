"""The MCP servers of the settings and of an editor: their tools, resources and prompts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.coder.agents import Agents, Definition
from treadle.coder.command import Answer, Command
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.lazy import lazy_exports
from treadle.llm import ToolUse
from treadle.tools import RunContext, Tool, ToolSource

if TYPE_CHECKING:
    from treadle.coder.mcp.saving import Scope, remove_server, save_server
else:
    __getattr__ = lazy_exports(__name__, saving=["Scope", "remove_server", "save_server"])

__all__ = ["Scope", "install", "remove_server", "save_server"]

NEEDS = ("access", "agents")
_NONE = "No MCP servers are on. `treadle mcp add` adds one."


async def install(session: CodingSession) -> None:
    """Offer the servers' tools and prompts, and the `/mcp` command."""

    async def run(arguments: str) -> Answer:
        if tools is None and not arguments and not any(f.untrusted for f in session.settings.files):
            return Answer(text=_NONE)
        from treadle.coder.mcp.command import mcp_command

        return Answer(text=await mcp_command(session, tools, arguments) or _NONE)

    own = _AgentServers(session)
    session.parts.tools.append(own)  # first, so that an agent's own server wins its name
    session.get(Agents).equippers.append(own.equip)
    tools = None
    if session.settings.mcp_servers or session.options.mcp_servers:
        from treadle.coder.mcp.wiring import attach

        tools = attach(session)
    description = "Show the MCP servers, sign in to one, or reconnect it"
    hint = "[login|logout|reconnect] [NAME]"
    session.add_command(Command("mcp", description, run, hint, doctor=True))


class _AgentServers(ToolSource):
    """The servers that an agent's front matter defines. Only agents of that kind get them."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._by_agent: dict[str | None, ToolSource] = {}

    async def equip(self, definition: Definition, workspace: Workspace) -> None:
        declared = definition.declared
        if not (declared and "servers" in declared.value) or definition.name in self._by_agent:
            return
        if not declared.trusted:
            self._session.warn(f"The servers of {declared.origin} are off: see `treadle trust`.")
            return
        from treadle.coder.mcp.wiring import agent_tools

        entries = declared.value["servers"].items()
        servers = {name: replace(declared, value=entry) for name, entry in entries}
        self._by_agent[definition.name] = agent_tools(self._session, servers)

    async def list_tools(self, ctx: RunContext[Workspace]) -> Sequence[Tool]:
        source = self._by_agent.get(ctx.deps.agent_type)
        return await source.list_tools(ctx) if source else []

    async def resolve(
        self, call: ToolUse, ctx: RunContext[Workspace]
    ) -> tuple[Tool, ToolUse] | None:
        source = self._by_agent.get(ctx.deps.agent_type)
        return await source.resolve(call, ctx) if source else None
