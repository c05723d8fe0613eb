"""`/mcp`: the report on the servers, signing in and out, and reconnecting."""

import asyncio
import re
import time

from treadle.browser import open_browser
from treadle.coder.mcp.servers import DeclaredServer
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Notice
from treadle.llm.text import escape_controls
from treadle.mcp import McpServer, McpTools, ServerTools

REPORT_WAIT = 10
LOG_LINES = 8


async def mcp_command(session: CodingSession, tools: McpTools | None, arguments: str) -> str:
    untrusted = [
        f"{escape_controls(item.removeprefix('server '))} ({file.path}): off until `treadle trust`"
        for file in session.settings.files
        for item in file.untrusted
        if item.startswith("server ")
    ]
    if tools is None:
        if arguments:
            raise ConfigError("no MCP servers are on")
        return "\n".join(untrusted)
    action, _, name = arguments.partition(" ")
    if action not in ("login", "logout", "reconnect") or arguments in tools.servers:
        chosen = [_named(tools, arguments)] if arguments else list(tools.offers.values())
        await tools.connect(0 if session.options.interactive else REPORT_WAIT)
        reports = [_report(offer, in_full=bool(arguments)) for offer in chosen]
        return "\n".join(reports if arguments else reports + untrusted)
    if action == "reconnect" and not name:
        await asyncio.gather(*(server.reconnect() for server in tools.servers.values()))
        return "\n".join(map(_report, tools.offers.values()))
    offer = _named(tools, name.strip())
    server = offer.server
    if action == "logout":
        was = await server.logout()
        return (
            f"Signed out of {server.name}." if was else f"You were not signed in to {server.name}."
        )
    if action == "login":
        await server.login(lambda url: _show(session, server, url))
    else:
        await server.reconnect()
    if server.state != "ready":
        raise TreadleError(_report(offer))
    return _report(offer)


def _named(tools: McpTools, name: str) -> ServerTools:
    if name not in tools.offers:
        known = ", ".join(tools.offers)
        raise ConfigError(
            f"usage: /mcp [login|logout|reconnect] NAME, where NAME is one of: {known}"
        )
    return tools.offers[name]


def _show(session: CodingSession, server: McpServer, url: str) -> None:
    session.publish(Notice(f"Open this address to sign in to {server.name}:\n{url}"))
    open_browser(url)


def _report(offer: ServerTools, *, in_full: bool = False) -> str:
    server = offer.server
    assert isinstance(server, DeclaredServer)
    details = [_target(server)]
    if server.config and server.config.ignored:
        details.append(f"Ignored keys: {', '.join(server.config.ignored)}")
    if server.unset:
        details.append(f"Not set, and so empty: {', '.join(server.unset)}")
    if server.listing:
        details += (f"Left out: {fault}" for fault in server.listing.left_out[:LOG_LINES])
    if in_full:
        for tool in offer.tools.values():
            about = tool.description.partition("\n")[0][:100]
            details.append(f"{tool.name}{' (read-only)' * tool.read_only}: {about}")
    if server.log and (in_full or server.state != "ready"):
        details += (f"| {line[-300:]}" for line in server.log.split("\n")[-LOG_LINES:])
    head = f"{server.name} ({server.declared.origin}): {_state(server)}"
    return escape_controls("\n  ".join([head, *filter(None, details)]))


def _state(server: McpServer) -> str:
    if server.state == "needs_login":
        return f"needs a sign-in. Run /mcp login {server.name}"
    if server.state == "failed":
        return f"failed. It {server.problem}"
    if server.state == "connecting" and server.config:
        waited = time.monotonic() - server.started_at
        limit = server.config.startup_seconds
        return f"connecting: no answer after {waited:.0f} s, and it counts as failed at {limit:g} s"
    if server.state != "ready" or (listing := server.listing) is None:
        return server.state
    counts = {"tool": len(listing.tools), "prompt": len(listing.prompts)}
    parts = [f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items() if n or noun == "tool"]
    return ", ".join(["ready", *parts, *["resources"] * listing.has_resources])


def _target(server: DeclaredServer) -> str:
    """As written, and without the parts that usually hold keys."""
    entry = server.declared.value
    if isinstance(url := entry.get("url"), str) and url:
        return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)
    return str(entry.get("command") or "")
