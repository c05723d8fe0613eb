"""Claude Code's way of writing tools, messages and transcripts, for hooks and scripts."""

from treadle.coder.config import OWN_MODES
from treadle.coder.dialect.messages import claude_content, claude_model, claude_usage, own_blocks
from treadle.coder.dialect.tools import CLAUDE_MODES, claude_arguments, own_arguments, tool_names

__all__ = [
    "CLAUDE_MODES",
    "OWN_MODES",
    "claude_arguments",
    "claude_content",
    "claude_model",
    "claude_usage",
    "own_arguments",
    "own_blocks",
    "tool_names",
]
