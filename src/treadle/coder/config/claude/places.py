"""Where Claude Code keeps its files."""

import os
import re
import sys
from pathlib import Path

#: Where an administrator puts the policy for every user of the machine.
MANAGED_DIR = Path(
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
#: The file that makes a folder a plugin.
MANIFEST = ".claude-plugin/plugin.json"
_MAX_SLUG = 200


def claude_dir() -> Path:
    """Claude Code's personal folder: `~/.claude`, unless `CLAUDE_CONFIG_DIR` moves it."""
    return _moved() or Path(os.path.expanduser("~/.claude"))


def claude_state_path() -> Path:
    """The `.claude.json` that holds the MCP servers which `claude mcp add` saved."""
    return (_moved() or Path.home()) / ".claude.json"


def claude_project_dirs(folder: Path) -> list[Path]:
    """Where Claude Code keeps the transcripts and the memory of work in `folder`."""
    slug = re.sub(r"[^A-Za-z0-9]", "-", str(folder))
    projects = claude_dir() / "projects"
    if len(slug) <= _MAX_SLUG:
        return [projects / slug]
    return sorted(projects.glob(f"{slug[:_MAX_SLUG]}*"))  # a long name is cut, and gets a hash


def managed_dir() -> Path:
    """The administrator's folder, with managed settings, instructions and MCP servers."""
    return MANAGED_DIR


def _moved() -> Path | None:
    named = os.environ.get("CLAUDE_CONFIG_DIR", "").strip()
    return Path(os.path.abspath(os.path.expanduser(named))) if named else None
