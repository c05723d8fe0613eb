"""Giving a session its servers."""

import functools

from treadle.coder.config import Declared
from treadle.coder.config.claude.policy import server_refusal
from treadle.coder.mcp.host import SessionHost
from treadle.coder.mcp.mentions import attach_resources
from treadle.coder.mcp.prompts import Prompts
from treadle.coder.mcp.servers import DeclaredServer, ProjectServers
from treadle.coder.session import CodingSession
from treadle.mcp import McpServer, McpTools
from treadle.tools import RunContext, Tool, ToolSource

USUAL_WAIT = 4
SCRIPT_WAIT = 30


def attach(session: CodingSession) -> McpTools:
    """Give the session the project's servers, and those that its front end passed."""
    project = session.project
    settings = session.settings
    parts = session.parts
    if settings is project.settings:
        shared = project.shared(ProjectServers, lambda: ProjectServers(project, settings))
    else:  # flags changed them for this session
        shared = ProjectServers(project, settings)
        session.exit_stack.push_async_callback(shared.aclose)
    servers = dict(shared.servers)
    for name, entry in session.options.mcp_servers.items():
        if server := own_server(session, name, Declared(entry, "this session")):
            servers[name] = server
    host = SessionHost(session)
    # A script that names its servers needs their tools in its one turn.
    wait = SCRIPT_WAIT if settings.overrides.mcp_configs else USUAL_WAIT
    tools = session.provide(McpTools(servers.values(), wait=wait, host=host))
    parts.preconditions.append(functools.partial(_share_folders, host, list(servers.values())))
    parts.tools.append(tools)
    parts.inboxes.append(tools)
    parts.system.append(tools)
    parts.wrappers.append(functools.partial(attach_resources, session, tools))
    prompts = Prompts(session, tools)
    alerts = Alerts(session)
    parts.command_finders.append(prompts.awaited)
    for server in servers.values():
        for watcher in (prompts.update, alerts.update):
            watcher(server)
            session.exit_stack.callback(server.watch(watcher))
    if session.options.interactive:  # others start on first use, which some never reach
        tools.start()
    return tools


def agent_tools(session: CodingSession, declared: dict[str, Declared]) -> ToolSource:
    """The tools of one kind of agent's own servers."""
    servers = filter(None, (own_server(session, name, each) for name, each in declared.items()))
    return _OnlyTools(McpTools(servers, host=SessionHost(session)), Alerts(session))


class _OnlyTools(ToolSource):
    """Lists every tool by itself, since `tool_search` belongs to the session's own servers."""

    def __init__(self, tools: McpTools, alerts: "Alerts") -> None:
        self._tools = tools
        for server in tools.servers.values():
            alerts.update(server)
            server.watch(alerts.update)

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        await self._tools.connect(SCRIPT_WAIT)
        return [tool for offer in self._tools.offers.values() for tool in offer.tools.values()]


def own_server(session: CodingSession, name: str, declared: Declared) -> DeclaredServer | None:
    """A server that ends with the session, or None, with a warning, if policy keeps it off."""
    settings = session.settings
    locked = settings.bans.other_servers or settings.claude.only_plugins_give("mcp")
    refusal = "the managed settings allow no others" if locked else None
    if refusal := refusal or server_refusal(name, declared.value, settings.claude):
        session.warn(f"The MCP server {name} is off: {refusal}.")
        return None
    server = DeclaredServer(name, declared, session.project, settings)
    session.exit_stack.push_async_callback(server.aclose)
    return server


async def _share_folders(host: SessionHost, servers: list[DeclaredServer]) -> None:
    """Servers ask for the roots once, so they must hear of a folder that was added since."""
    for server in servers:
        if added := [folder for folder in host.roots(None) if folder not in server.host.folders]:
            server.host.folders += added
            await server.roots_changed()


class Alerts:
    """Tells the person of each failure, once."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._told: dict[str, str] = {}

    def update(self, server: McpServer) -> None:
        name = server.name
        if server.state == "ready":
            self._told.pop(name, None)
        elif server.problem and self._told.get(name) != server.problem:
            self._told[name] = server.problem
            last_line = server.log.rpartition("\n")[2][-200:]
            advice = f"Run /mcp login {name}" if server.state == "needs_login" else "See /mcp"
            problem = f"{server.problem}: {last_line}" if last_line else server.problem
            self._session.warn(f"The MCP server {name} {problem.rstrip('.')}. {advice}")
