"""Language servers: the errors that an edit introduced, and the `lsp` tool."""

from treadle.coder.command import Command
from treadle.coder.lsp.service import LanguageServers
from treadle.coder.session import CodingSession

__all__ = ["LanguageServers", "install"]

NEEDS = ("access", "sandbox")


async def install(session: CodingSession) -> None:
    """Add the `lsp` tool, the check after each edit, and `/lsp`."""
    servers = session.provide(LanguageServers(session))
    session.parts.tools.append(servers)
    session.parts.declared["lsp"] = servers.tool
    session.parts.guardrails.append(servers)
    session.exit_stack.push_async_callback(servers.aclose)
    description = "Show the language servers, or restart them"
    session.add_command(Command("lsp", description, servers.command, "[restart]", doctor=True))
