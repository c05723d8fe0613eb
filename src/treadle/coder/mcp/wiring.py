"""Giving a session its servers."""

import functools

from treadle.coder.config import Declared
from treadle.coder.mcp.mentions import attach_resources
from treadle.coder.mcp.prompts import Prompts
from treadle.coder.mcp.servers import DeclaredServer, ProjectServers
from treadle.coder.session import CodingSession
from treadle.mcp import McpServer, McpTools


def attach(session: CodingSession) -> McpTools:
    project = session.project
    parts = session.parts
    servers = dict(project.shared(ProjectServers, lambda: ProjectServers(project)).servers)
    for name, entry in session.options.mcp_servers.items():
        servers[name] = DeclaredServer(name, Declared(entry, "this session"), project)
        session.exit_stack.push_async_callback(servers[name].aclose)
    tools = session.provide(McpTools(servers.values()))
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
