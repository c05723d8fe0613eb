"""One of Claude Code's settings files, as a layer. A key without effect is noted for `doctor`."""

from pathlib import Path
from typing import Any, get_args

from treadle.coder.config.claude.schema import ClaudeSettings
from treadle.coder.config.document import Document, nearest
from treadle.coder.config.layer import (
    Layer,
    chosen,
    misplaced_rules,
    present,
    read_hooks,
    read_permissions,
)
from treadle.coder.config.schema import Mode
from treadle.errors import ConfigError
from treadle.llm import Effort

#: Claude Code's permission modes. Under `dontAsk`, whatever would ask is also denied.
OWN_MODES: dict[str, Mode] = {
    "default": "default",
    "manual": "default",
    "auto": "default",
    "dontAsk": "default",
    "acceptEdits": "accept-edits",
    "plan": "plan",
    "bypassPermissions": "yolo",
}
#: A fault in one of these stops Treadle, since passing over it would lift a restriction.
_RESTRICTING = (
    "skillOverrides",
    "disableSkillShellExecution",
    "availableModels",
    "allowedMcpServers",
    "deniedMcpServers",
    "allowedHttpHookUrls",
    "httpHookAllowedEnvVars",
)
_ONLY_MANAGED = (
    "allowManagedHooksOnly",
    "allowManagedPermissionRulesOnly",
    "allowManagedMcpServersOnly",
    "strictKnownMarketplaces",
    "blockedMarketplaces",
    "strictPluginOnlyCustomization",
    "disableSideloadFlags",
    "claudeMd",
)
_ONLY_PERSONAL = ("apiKeyHelper", "pluginConfigs")
#: An administrator's demands that Treadle has no way to meet.
_UNMEETABLE = (
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "forceLoginGatewayUrl",
    "forceRemoteSettingsRefresh",
    "policyHelper",
    "processWrapper",
)
_BAN_ON_YOLO = "disableBypassPermissionsMode"
_READ_ELSEWHERE = (
    "permissions",
    "hooks",
    "sandbox",
    "disableAllHooks",
    "disabledMcpjsonServers",
    _BAN_ON_YOLO,
)
#: Treadle never does what these turn off.
_MOOT_IF_FALSE = ("includeCoAuthoredBy", "includeGitInstructions", "enableAllProjectMcpServers")
_TRUST_INSTEAD = ("enableAllProjectMcpServers", "enabledMcpjsonServers")
_PERMISSION_KEYS = ("allow", "ask", "deny", "defaultMode", "additionalDirectories")


def settings_layer(document: Document, base: Path, *, shared: bool, managed: bool = False) -> Layer:
    """A `settings.json` with all its grants: the caller drops those that are not trusted.

    Relative paths of its sandbox start from `base`.
    """
    data = present(document.data)
    layer = Layer(origin=str(document.path), shared=shared, claude=True, managed=managed)
    written = document.convert(data.get("permissions", {}), dict[str, Any], "permissions")
    _refuse_slips(document, data, present(written))
    _read_permissions(document, layer, present(written))
    if "sandbox" in data:
        from treadle.coder.config.claude.sandbox import read_sandbox

        read_sandbox(document, layer, present(data["sandbox"]), base)
    layer.hooks = read_hooks(document)
    layer.no_hooks = document.convert(data.get("disableAllHooks", False), bool, "disableAllHooks")
    key = "disabledMcpjsonServers"
    layer.no_servers = document.convert(data.get(key, []), list[str], key)
    for key, value in data.items():
        if (
            key not in _READ_ELSEWHERE
            and value != {}
            and not (key in _MOOT_IF_FALSE and value is False)
        ):
            _read_key(document, layer, key, present(value))
    return layer


def _read_permissions(document: Document, layer: Layer, permissions: dict[str, Any]) -> None:
    read_permissions(document, layer, permissions, "additionalDirectories")
    misplaced = document.data.get(_BAN_ON_YOLO)  # people also write it beside `permissions`
    if permissions.get(_BAN_ON_YOLO) or misplaced:
        layer.bans.yolo = layer.origin
    others = permissions.keys() - {*_PERMISSION_KEYS, _BAN_ON_YOLO}
    layer.unhonoured += sorted(f"permissions.{key}" for key in others)
    if mode := permissions.get("defaultMode"):
        named = chosen(mode, list(OWN_MODES))
        if named is None and (near := nearest(str(mode), ["plan", "dontAsk"])):
            raise document.error(
                ["permissions", "defaultMode"], f"{mode!r} is no mode. Use {near!r}"
            )
        layer.values["mode"] = OWN_MODES[named or "default"]
        if named == "dontAsk":
            layer.never_asks = True
        elif named in (None, "auto"):
            layer.unhonoured.append(f"permissions.defaultMode ({mode} is taken as the default)")


def _read_key(document: Document, layer: Layer, key: str, value: Any) -> None:
    if layer.managed and key in _UNMEETABLE and value:
        raise document.error([key], f"Treadle cannot meet {key}, so it does not run under it")
    if key == "effortLevel" and (effort := chosen(value, get_args(Effort))):
        layer.values["effort"] = effort
    elif key in _TRUST_INSTEAD:
        layer.unhonoured.append(f"{key} (`treadle trust` approves a project's servers)")
    elif key not in ClaudeSettings.__struct_encode_fields__:
        layer.unhonoured.append(key)
    elif key in _ONLY_MANAGED and not layer.managed:
        layer.unhonoured.append(f"{key} (only managed settings can give it)")
    elif key in _ONLY_PERSONAL and layer.shared:
        layer.unhonoured.append(f"{key} (only personal settings can give it)")
    else:
        try:
            read = document.convert({key: value}, ClaudeSettings)
            if any(not k or "=" in k or "\0" in k + v for k, v in read.variables.items()):
                raise document.error([key], "env: a name or a value cannot be a variable's")
            layer.claude_values[key] = value
            if layer.managed and key == "availableModels":
                layer.bans.other_models = layer.origin
        except ConfigError as error:
            if key in (*_RESTRICTING, *_ONLY_MANAGED):
                raise
            layer.warnings.append(f"{error}, so it is ignored")


def _refuse_slips(document: Document, data: dict[str, Any], permissions: dict[str, Any]) -> None:
    guards = ("permissions", "hooks", "sandbox", *_RESTRICTING, *_ONLY_MANAGED[:-1])
    for key in data.keys() - {*_READ_ELSEWHERE, *ClaudeSettings.__struct_encode_fields__}:
        near = nearest(key, guards[:3], 0.85) or nearest(key, guards[3:], 0.94)
        if near or misplaced_rules(key, data[key]):
            raise document.error([key], f"{key!r} is no setting. Use {near or 'permissions'!r}")
    for key in permissions.keys() - {*_PERMISSION_KEYS, _BAN_ON_YOLO}:
        near = nearest(key, [_BAN_ON_YOLO], 0.85)
        if isinstance(permissions[key], list) and not nearest(
            key, ("allow", "additionalDirectories")
        ):
            near = nearest(key, ("deny", "ask"), 0.5) or "deny"
        if near:
            message = f"there is no setting 'permissions.{key}'. Did you mean {near!r}?"
            raise document.error(["permissions", key], message)
