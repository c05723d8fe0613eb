"""Telling a person what of Claude Code's set-up has no effect, and a script what has."""

import contextlib
import os
import re
from collections.abc import Iterator

from treadle.coder.agents import Agents
from treadle.coder.config.claude.environment import has_own_route
from treadle.coder.config.claude.places import claude_dir
from treadle.coder.dialect import CLAUDE_MODES, claude_model, tool_names
from treadle.coder.session import CodingSession
from treadle.coder.skills import Skills
from treadle.llm import Json

#: Files that Claude Code acts on, and Treadle does not.
_UNREAD_FILES = (
    "workflows",
    "keybindings.json",
    "themes",
    "launch.json",
    "loop.md",
    "scheduled_tasks.json",
)
#: Claude Code's own switches, but for those that Treadle acts on too.
_SWITCHES = r"""(?x) (?! CLAUDE_PLUGIN_OPTION_ | CLAUDE_CODE_(USE_(BEDROCK|VERTEX|FOUNDRY)
    | SKIP_\w+_AUTH | STOP_HOOK_BLOCK_CAP | API_KEY_HELPER_TTL_MS | DISABLE_AUTO_MEMORY) $)
    (CLAUDE_ | DISABLE_ | ENABLE_ | MAX_ | MCP_ | BASH_(DEFAULT|MAX)_ | API_TIMEOUT | USE_BUILTIN
    | SLASH_COMMAND_ | ANTHROPIC_(SMALL_FAST|BETAS))"""
_BANS = {
    "yolo": "yolo mode",
    "questions": "asking for approval",
    "hooks": "hooks",
    "other_servers": "other MCP servers",
    "leaving_sandbox": "commands outside the sandbox",
    "running_without_sandbox": "running without a sandbox",
    "unasked_commands": "edits and commands that only the sandbox would allow",
    "unlisted_hosts": "hosts that are not listed",
}


def claude_report(session: CodingSession) -> str:
    """Each key and file of Claude Code's that Treadle does not honour, and each ban it does."""
    settings = session.settings
    lines = []
    for file in settings.files:
        if file.unhonoured:
            lines.append(f"No effect, in {file.path}: {', '.join(file.unhonoured)}")
        if file.untrusted and file.path.endswith(".json"):
            lines.append(
                f"Waiting for `treadle trust`, in {file.path}: {', '.join(file.untrusted)}"
            )
    lines += _unused(session)
    for name, what in _BANS.items():
        if origin := getattr(settings.bans, name):
            lines.append(f"Forbidden by {origin}: {what}")
    return "\n".join(lines) or "Nothing in Claude Code's files is left out."


def describe_set_up(session: CodingSession) -> Json:
    """The fields of Claude Code's `init` message."""
    from treadle.mcp import McpTools

    states = {
        "ready": "connected",
        "needs_login": "needs-auth",
        "failed": "failed",
        "disabled": "disabled",
    }
    tools = [tool_names(spec.name)[0] for spec in session.conversation.tools]
    servers = []
    with contextlib.suppress(KeyError):  # it has none
        for name, offer in session.get(McpTools).offers.items():
            servers.append({"name": name, "status": states.get(offer.server.state, "pending")})
            tools += offer.tools if "call_tool" in tools else ()
    mode = "dontAsk" if session.settings.bans.questions else session.mode
    return {
        "cwd": str(session.workspace.cwd),
        "model": claude_model(session.models.name),
        "permissionMode": CLAUDE_MODES.get(mode, mode),
        "tools": list(dict.fromkeys(tools)),
        "mcp_servers": servers,
        "slash_commands": list(session.commands),
        "agents": session.get(Agents).names,
        "skills": session.get(Skills).names,
        "plugins": [
            {"name": p.name, "path": str(p.root), "source": p.id} for p in session.settings.plugins
        ],
        "output_style": session.settings.claude.output_style or "default",
    }


def _unused(session: CodingSession) -> Iterator[str]:
    settings = session.settings
    claude = settings.claude
    if lacking := [
        r.text
        for r in settings.rules
        if r.claude
        and not r.built_in
        and not session.parts.find_tool(r.tool)
        and r.tool != "network"
    ]:
        yield f"Rules for tools that Treadle lacks: {', '.join(dict.fromkeys(lacking))}"
    if switches := [name for name in claude.variables if re.match(_SWITCHES, name)]:
        yield f"Passed on to commands, but no effect on Treadle, in env: {', '.join(switches)}"
    if has_own_route(settings) and (
        claude.api_key_helper or any(n.startswith("ANTHROPIC_") for n in claude.variables)
    ):
        yield "apiKeyHelper, and the address and key in env: providers.anthropic takes their place"
    if claude.model and not session.models.follows_claude:
        yield f"model {claude.model}: another model is chosen, or there is no key for this one"
    yield from session.models.unusable_fallbacks
    bases = dict.fromkeys(
        [claude_dir(), session.project.root / ".claude", session.project.cwd / ".claude"]
    )
    paths = [base / name for base in bases for name in _UNREAD_FILES]
    for path in [*paths, session.project.root / ".worktreeinclude"]:
        if os.path.lexists(path):
            yield f"Not read: {path}"
