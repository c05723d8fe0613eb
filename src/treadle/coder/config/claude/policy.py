"""Merging Claude Code's keys over its files, so that none lifts another's restriction."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, get_args
from urllib.parse import urlsplit

import msgspec

from treadle.coder.config.claude.schema import Bans, ClaudeSettings, ServerPattern, Visibility
from treadle.coder.config.layer import Layer

#: A project's file gives these only once the user has seen and trusted them.
NEED_TRUST = (
    "env",
    "statusLine",
    "model",
    "fallbackModel",
    "claudeMdExcludes",
    "autoMemoryDirectory",
)
#: The variables that say which server gets the model's requests, and with which key.
PROVIDER_VARIABLES = r"ANTHROPIC_\w+|CLAUDE_CODE_(USE|SKIP)_\w+|AWS_\w+|CLOUD_ML_REGION|VERTEX_\w+"
_ALLOWLISTS = (
    "availableModels",
    "allowedMcpServers",
    "allowedHttpHookUrls",
    "httpHookAllowedEnvVars",
    "strictKnownMarketplaces",
)
_JOINED = ("deniedMcpServers", "blockedMarketplaces", "claudeMdExcludes")
_BY_NAME = ("env", "enabledPlugins", "extraKnownMarketplaces", "pluginConfigs")


def merge_claude(layers: Sequence[Layer]) -> ClaudeSettings:
    """Later layers win, except that a restriction holds whichever layer gives it."""
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for layer in layers for key in layer.claude_values):
        givers = [layer for layer in layers if key in layer.claude_values]
        if key in _ALLOWLISTS:  # a project cannot add to the user's, nor a user to a managed one
            highest = max(map(_authority, givers))
            givers = [layer for layer in givers if _authority(layer) == highest]
        values = [layer.claude_values[key] for layer in givers]
        if key in (*_ALLOWLISTS, *_JOINED):
            merged[key] = [item for value in values for item in value]
        elif key in _BY_NAME:
            merged[key] = {name: item for value in values for name, item in value.items()}
        elif key == "skillOverrides":
            pairs = [pair for value in values for pair in value.items()]
            merged[key] = dict(sorted(pairs, key=lambda p: get_args(Visibility).index(p[1])))
        elif key == "disableSkillShellExecution":
            merged[key] = any(msgspec.convert(value, bool, strict=False) for value in values)
        else:
            merged[key] = values[-1]
    return msgspec.convert(merged, ClaudeSettings, strict=False)


def merge_bans(layers: Sequence[Layer]) -> Bans:
    """All that any layer forbids."""
    bans = Bans()
    for layer in layers:
        bans.variables += layer.bans.variables
        for name in Bans.__struct_fields__:
            setattr(bans, name, getattr(bans, name) or getattr(layer.bans, name))
    chosen = [layer for layer in layers if "mode" in layer.values]
    if chosen and chosen[-1].never_asks:
        bans.questions = chosen[-1].origin
        bans.unasked_commands = bans.unasked_commands or bans.questions
    bans.unconfined = bans.unconfined or bans.leaving_sandbox or bans.running_without_sandbox
    return bans


def server_refusal(name: str, entry: Mapping[str, Any], settings: ClaudeSettings) -> str | None:
    """Why the lists of allowed and denied MCP servers keep this one off, if they do."""
    if any(_is_server(pattern, name, entry) for pattern in settings.denied_mcp_servers):
        return "deniedMcpServers names it"
    if (allowed := settings.allowed_mcp_servers) is None:
        return None
    # Anyone can pick a name, so names count only where no command or address is listed.
    exact = [p for p in allowed if (p.server_url if entry.get("url") else p.server_command)]
    if any(_is_server(pattern, name, entry) for pattern in exact or allowed):
        return None
    return "allowedMcpServers does not list it"


def url_matches(url: str, pattern: str) -> bool:
    """Whether a pattern with `*` covers an address. A `*` in its host stays within the host."""
    if pattern == "*":
        return True
    try:
        wanted = urlsplit(pattern.replace("*://", "any://", 1))
        given = urlsplit(url.strip())
    except ValueError:
        return False
    host = re.sub(r"\.(?=:|$)", "", given.netloc.rpartition("@")[2].lower())
    usual_port = {"http": ":80", "https": ":443"}.get(given.scheme, "")
    hosts = (host, host.removesuffix(usual_port), host if ":" in host else host + usual_port)
    return (
        wanted.scheme in ("any", given.scheme)
        and any(fnmatchcase(each, wanted.netloc.lower().rstrip(".")) for each in hosts)
        and fnmatchcase(given.path or "/", wanted.path or "*")
    )


def model_refusal(model: str, settings: ClaudeSettings) -> str | None:
    """Why `availableModels` bars this `PROVIDER/MODEL`, if it does."""
    if (available := settings.available_models) is None:
        return None
    model_id = model.split("/", 1)[-1]
    for listed in (each.removesuffix("[1m]") for each in available):
        if (
            listed == model
            or listed in re.split(r"[-.]", model_id)
            or f"{listed}-" in f"{model_id}-"
        ):
            return None
    return (
        f"availableModels in Claude Code's settings allows only: {', '.join(available) or 'none'}"
    )


def _authority(layer: Layer) -> int:
    return 2 if layer.managed else 0 if layer.shared else 1


def _is_server(pattern: ServerPattern, name: str, entry: Mapping[str, Any]) -> bool:
    if pattern.server_url:
        return url_matches(str(entry.get("url", "")), pattern.server_url)
    if pattern.server_command:
        arguments = entry["args"] if isinstance(entry.get("args"), list) else []
        words = [str(entry.get("command")), *map(str, arguments)]
        return " ".join(words).split() == " ".join(pattern.server_command).split()
    return pattern.server_name in (name, name.rpartition(":")[2])
