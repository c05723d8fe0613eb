"""Claude Code's way of writing tools, messages and transcripts, for hooks and scripts."""

from treadle.coder.config import OWN_MODES
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.dialect.messages import (
        claude_content,
        claude_model,
        claude_usage,
        own_blocks,
    )
    from treadle.coder.dialect.tools import (
        CLAUDE_MODES,
        claude_arguments,
        hook_inputs,
        own_arguments,
        small_file,
        tool_names,
        tool_response,
    )
else:
    __getattr__ = lazy_exports(
        __name__,
        messages=["claude_content", "claude_model", "claude_usage", "own_blocks"],
        tools=[
            "CLAUDE_MODES",
            "claude_arguments",
            "hook_inputs",
            "own_arguments",
            "small_file",
            "tool_names",
            "tool_response",
        ],
    )

__all__ = [
    "CLAUDE_MODES",
    "OWN_MODES",
    "claude_arguments",
    "claude_content",
    "claude_model",
    "claude_usage",
    "hook_inputs",
    "own_arguments",
    "own_blocks",
    "small_file",
    "tool_names",
    "tool_response",
]
