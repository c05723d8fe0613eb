"""Bringing what only Claude Code's files say into the merged settings."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from treadle.coder.config.claude import policy
from treadle.coder.config.claude.environment import has_own_route
from treadle.coder.config.claude.schema import Overrides, Plugin
from treadle.coder.config.layer import Layer
from treadle.coder.config.schema import Declared, Settings
from treadle.coder.config.sections.lsp import LspServerSettings
from treadle.errors import ConfigError
from treadle.llm import ProviderConfig

_LANGUAGE_SERVER_KEYS = ("command", "args", "extensionToLanguage", "initializationOptions")


def switch_off(layers: Sequence[Layer], overrides: Overrides) -> None:
    """Take from the layers the hooks and servers that a flag or another layer turns off.

    Claude's switches reach Claude's files only, and a project's only the project's. The
    administrator's reach all, and nobody else's reach theirs.
    """
    rules = policy.merge_claude([layer for layer in layers if layer.managed])
    sideloaded = overrides.plugin_dirs or overrides.agents or overrides.mcp_configs
    if rules.disable_sideload_flags and sideloaded:
        raise ConfigError("the managed settings forbid --plugin-dir, --agents and --mcp-config")
    only_managed_servers = any(layer.bans.other_servers for layer in layers)
    for layer in layers:
        for switch in layers:
            reaches = layer.claude and not layer.managed and (layer.shared or not switch.shared)
            if reaches or switch.managed:
                layer.hooks = {} if switch.no_hooks else layer.hooks
                for name in switch.no_servers:
                    layer.servers.pop(name, None)
        if layer.no_hooks and not layer.shared:
            layer.bans.hooks = layer.origin
        if layer.managed:
            continue
        unwanted = overrides.bare and not layer.from_flag
        if unwanted:
            layer.hooks = {}
        if unwanted or (overrides.strict_mcp and not (layer.from_flag and not layer.plugin)):
            layer.servers = {}
        if layer.hooks and (
            rules.allow_managed_hooks_only
            or (rules.only_plugins_give("hooks") and not layer.plugin)
        ):
            layer.warnings.append(f"The managed settings turn off the hooks in {layer.origin}.")
            layer.hooks = {}
        if layer.servers and (
            only_managed_servers or (rules.only_plugins_give("mcp") and not layer.plugin)
        ):
            layer.warnings.append(f"The managed settings turn off the servers in {layer.origin}.")
            layer.servers = {}


def add_claude_settings(settings: Settings, layers: Sequence[Layer]) -> None:
    """Complete `settings` from layers out of which all that is untrusted has been taken."""
    claude = settings.claude = policy.merge_claude(layers)
    bans = settings.bans = policy.merge_bans(layers)
    own = policy.merge_claude([layer for layer in layers if not layer.shared])
    settings.personal_variables = own.variables
    settings.managed_rules = [rule for layer in layers if layer.managed for rule in layer.rules]
    if claude.allow_managed_hooks_only or claude.only_plugins_give("hooks"):
        bans.hooks = bans.hooks or "the managed settings"
    if bans.yolo and settings.mode == "yolo":
        settings.mode = "default"
        settings.warnings.append(f"The mode is not yolo, because {bans.yolo} forbids that.")
    for name, server in list(settings.mcp_servers.items()):
        if refusal := policy.server_refusal(name, server.value, claude):
            del settings.mcp_servers[name]
            settings.warnings.append(f"The MCP server {name} is off: {refusal}.")
    for layer in layers:
        if "statusLine" in layer.claude_values and (layer.managed or not bans.hooks):
            line = layer.claude_values["statusLine"]
            settings.status_line = Declared(line, layer.origin, layer.pins)
        if layer.writable or layer.read_only:
            sandbox = settings.sandbox
            writable = [*sandbox.writable, *layer.writable]
            read_only = [*sandbox.read_only, *layer.read_only]
            settings.sandbox = replace(sandbox, writable=writable, read_only=read_only)
        if layer.plugin:
            settings.plugins.append(layer.plugin)
            _add_language_servers(settings, layer.plugin)
    _add_key_helper(settings)
    if bans.unlisted_hosts and settings.sandbox.network:
        settings.sandbox = replace(settings.sandbox, network=None)


def _add_key_helper(settings: Settings) -> None:
    claude = settings.claude
    own = settings.providers.get("anthropic") or ProviderConfig()
    if claude.api_key_helper and not (has_own_route(settings) or own.api_key_command):
        lifetime = (os.environ | claude.variables).get("CLAUDE_CODE_API_KEY_HELPER_TTL_MS", "")
        seconds = (
            int(lifetime) / 1000 if lifetime.isdecimal() and int(lifetime) else own.api_key_ttl
        )
        helped = replace(own, api_key_command=claude.api_key_helper, api_key_ttl=seconds)
        settings.providers = settings.providers | {"anthropic": helped}


def _add_language_servers(settings: Settings, plugin: Plugin) -> None:
    added = {}
    for name, entry in plugin.language_servers.items():
        try:
            added[f"{plugin.name}:{name}"] = _language_server(entry)
        except (KeyError, TypeError):
            problem = f"its language server {name} needs a command and an extensionToLanguage"
            settings.warnings.append(f"The plugin {plugin.id}: {problem}.")
        plugin.unhonoured += (
            f"lspServers.{name}.{k}" for k in entry if k not in _LANGUAGE_SERVER_KEYS
        )
    settings.lsp = replace(
        settings.lsp, servers=settings.lsp.servers | added | settings.lsp.servers
    )


def _language_server(entry: dict[str, Any]) -> LspServerSettings:
    return LspServerSettings(
        command=[str(word) for word in (entry["command"], *entry.get("args", []))],
        extensions=[str(extension) for extension in entry["extensionToLanguage"]],
        initialization_options={**entry.get("initializationOptions", {})},
    )
