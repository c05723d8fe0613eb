"""Tools, their sources, and what they know of a run."""

from treadle.lazy import lazy_exports
from treadle.tools.base import Tool, ToolDeniedError, ToolError, ToolOutput
from treadle.tools.budget import Budget, Limits
from treadle.tools.context import Ending, Reason, RunContext
from treadle.tools.declaration import (
    FILE_KINDS,
    PATH_ARGUMENTS,
    CallView,
    ToolKind,
    ToolOutcome,
    texts_in,
)
from treadle.tools.function import FunctionTool, tool
from treadle.tools.source import Registry, ToolLike, ToolSource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.tools.json_schema import faults
    from treadle.tools.shape import as_json
    from treadle.tools.threads import in_thread
else:
    __getattr__ = lazy_exports(
        __name__, json_schema=["faults"], shape=["as_json"], threads=["in_thread"]
    )

__all__ = [
    "FILE_KINDS",
    "PATH_ARGUMENTS",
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
    "as_json",
    "faults",
    "in_thread",
    "texts_in",
    "tool",
]
