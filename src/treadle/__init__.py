"""A toolkit for building AI agents, and a terminal coding agent made from it."""

from treadle.lazy import lazy_exports

__version__ = "0.1.0"

TYPE_CHECKING = False  # spares `treadle --version` the import of typing
if TYPE_CHECKING:
    from treadle.errors import ConfigError, TreadleError
    from treadle.llm import (
        Conversation,
        Event,
        File,
        Image,
        Message,
        ModelSettings,
        Provider,
        Usage,
        connect,
    )
    from treadle.runner import (
        Ask,
        AskBefore,
        CancelHandle,
        Chat,
        Deny,
        Guardrail,
        ModelRetry,
        Result,
        RunError,
        Runner,
        Steering,
        guarded,
    )
    from treadle.tools import (
        Limits,
        Registry,
        RunContext,
        Tool,
        ToolError,
        ToolOutput,
        ToolSource,
        tool,
    )
else:
    __getattr__ = lazy_exports(
        __name__,
        errors=["ConfigError", "TreadleError"],
        llm=[
            "Conversation",
            "Event",
            "File",
            "Image",
            "Message",
            "ModelSettings",
            "Provider",
            "Usage",
            "connect",
        ],
        runner=[
            "Ask",
            "AskBefore",
            "CancelHandle",
            "Chat",
            "Deny",
            "Guardrail",
            "ModelRetry",
            "Result",
            "RunError",
            "Runner",
            "Steering",
            "guarded",
        ],
        tools=[
            "Limits",
            "Registry",
            "RunContext",
            "Tool",
            "ToolError",
            "ToolOutput",
            "ToolSource",
            "tool",
        ],
    )

__all__ = [
    "Ask",
    "AskBefore",
    "CancelHandle",
    "Chat",
    "ConfigError",
    "Conversation",
    "Deny",
    "Event",
    "File",
    "Guardrail",
    "Image",
    "Limits",
    "Message",
    "ModelRetry",
    "ModelSettings",
    "Provider",
    "Registry",
    "Result",
    "RunContext",
    "RunError",
    "Runner",
    "Steering",
    "Tool",
    "ToolError",
    "ToolOutput",
    "ToolSource",
    "TreadleError",
    "Usage",
    "connect",
    "guarded",
    "tool",
]
