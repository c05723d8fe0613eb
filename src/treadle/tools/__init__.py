"""Tools, their sources, and what they know of a run."""

from treadle.tools.base import Tool, ToolDeniedError, ToolError, ToolOutput
from treadle.tools.budget import Budget, Limits
from treadle.tools.context import Ending, Reason, RunContext
from treadle.tools.declaration import CallView, ToolKind, ToolOutcome
from treadle.tools.function import FunctionTool, tool
from treadle.tools.source import Registry, ToolLike, ToolSource

__all__ = [
    "Budget",
    "CallView",
    "Ending",
    "FunctionTool",
    "Limits",
    "Reason",
    "Registry",
    "RunContext",
    "Tool",
    "ToolDeniedError",
    "ToolError",
    "ToolKind",
    "ToolLike",
    "ToolOutcome",
    "ToolOutput",
    "ToolSource",
    "tool",
]
