"""A client of the Model Context Protocol. The SDK is imported when the first server starts."""

from treadle.mcp.config import basic_environment
from treadle.mcp.host import Elicitation, Elicited, Host
from treadle.mcp.listing import RemotePrompt
from treadle.mcp.names import full_names
from treadle.mcp.offer import ServerTools
from treadle.mcp.search import rank
from treadle.mcp.server import McpServer
from treadle.mcp.source import McpTools

__all__ = [
    "Elicitation",
    "Elicited",
    "Host",
    "McpServer",
    "McpTools",
    "RemotePrompt",
    "ServerTools",
    "basic_environment",
    "full_names",
    "rank",
]
