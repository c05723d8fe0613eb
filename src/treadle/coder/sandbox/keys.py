"""Keeping model keys and Treadle's own tokens away from commands."""

import contextlib
import os
import sys

from treadle.coder.config import Settings
from treadle.llm import PRESETS

#: Other agents' keys, and those of the search services.
_OTHERS = (
    "ANTHROPIC_CUSTOM_HEADERS",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_OPENAI_API_KEY",
    "BRAVE_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "TAVILY_API_KEY",
)


def key_variables(settings: Settings) -> frozenset[str]:
    """The names of the variables that hold a key."""
    names = {name for preset in PRESETS.values() for name in preset.key_variables}
    names.update(filter(None, (provider.api_key_env for provider in settings.providers.values())))
    own = (name for name in os.environ if name.startswith("TREADLE_"))
    names.update(name for name in own if name.endswith(("_KEY", "_TOKEN", "_SECRET")))
    return frozenset(names.union(_OTHERS, settings.bans.variables))


def blank_in_proc(names: frozenset[str]) -> None:
    """Remove the values from /proc/PID/environ, which any process of the same user may read.

    That file shows the memory where the variables lay at start-up. Treadle keeps its own copies.
    """
    if sys.platform != "linux":
        return
    with contextlib.suppress(OSError), open("/proc/self/mem", "r+b", buffering=0) as memory:
        with open("/proc/self/stat", "rb") as file:
            position, end = map(int, file.read().rpartition(b")")[2].split()[47:49])
        for entry in os.pread(memory.fileno(), end - position, position).split(b"\0"):
            if (name := os.fsdecode(entry.partition(b"=")[0])) in names:
                if name in os.environ:
                    os.putenv(name, os.environ[name])  # moves the C library's copy elsewhere
                os.pwrite(memory.fileno(), bytes(len(entry)), position)
            position += len(entry) + 1
