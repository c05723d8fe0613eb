"""Finding the settings files, and merging them as far as each is trusted."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from treadle.coder.config.claude import policy
from treadle.coder.config.claude.front_matter import (
    PROJECT_FOLDERS,
    front_matter_proposals,
    plugin_proposals,
)
from treadle.coder.config.claude.installs import wanted_ids
from treadle.coder.config.claude.layers import PluginLayers, flag_layers, managed_layers
from treadle.coder.config.claude.merging import add_claude_settings, switch_off
from treadle.coder.config.claude.places import claude_dir, claude_state_path
from treadle.coder.config.claude.schema import Overrides
from treadle.coder.config.claude.servers import servers_layer, state_layer
from treadle.coder.config.claude.settings import settings_layer
from treadle.coder.config.document import Document
from treadle.coder.config.extensions import PROJECT_FOLDER, extensions_in, pin_extension
from treadle.coder.config.layer import Layer, drop_grants, only_restricts, treadle_layer
from treadle.coder.config.pins import pin_scripts
from treadle.coder.config.proposals import Proposal, trusted_digests
from treadle.coder.config.rules import EFFECTS, Rule, reject_unknown_tools
from treadle.coder.config.schema import (
    SECTIONS,
    Declared,
    Found,
    PermissionSettings,
    Settings,
    Written,
)
from treadle.coder.places import config_dir, folders_down, project_key, project_root
from treadle.errors import ConfigError
from treadle.tools import Limits

_LOCAL = "settings.local.json"
#: The rules that the first release's trust records cover. Others are trusted apart, as `_LATER`.
_FIRST_RULES = r"""(?isx) mcp__.+ | [a-z]+_\w+ | (read | grep | glob | ls | lsp | (multi)?edit
    | write | bash(output)? | web_?(fetch|search) | agent | task(status|wait|stop|output)? | skill
    | todo(write)? | exitplanmode | kill(shell|bash)) \s* (\(.*)?"""
_LATER = "for other tools"
_NOUNS = {
    "hooks": "hooks",
    "server": "MCP servers",
    "grants": "allowances",
    "extension": "extensions",
    "extensions": "extensions",
    "settings": "settings",
    "plugin": "plugins",
    "front_matter": "front matter's hooks and allowances",
}


def personal_path(root: Path | None = None) -> Path:
    """The user's own settings: for every project, or for the one at `root`."""
    return config_dir() / (f"projects/{project_key(root)}.json" if root else "config.json")


def load_settings(cwd: Path, overrides: Overrides | None = None) -> Settings:
    """The settings for work in `cwd`, with what a command line's `overrides` change.

    Raises `ConfigError`, naming the file, line and column, rather than drop a restriction.
    """
    settings = Stack(cwd, overrides).merge()
    reject_unknown_tools(settings.rules)
    return settings


class Stack:
    """A project's layers, lowest first, with what in them needs trust."""

    def __init__(self, cwd: Path, overrides: Overrides | None = None) -> None:
        self._cwd = cwd = Path(os.path.realpath(cwd))
        self._overrides = overrides = overrides or Overrides()
        self.root = project_root(cwd)
        self._layers = [layer for layer in self._read() if layer]
        self._record = trusted_digests(self.root)
        self.proposals = [p for layer in self._layers for p in self._settle_claude_values(layer)]
        self._plugins = PluginLayers(self._layers, [self.root, cwd], overrides)
        self._layers[:0] = self._plugins.layers
        switch_off(self._layers, overrides)
        self.proposals += (
            p for layer in self._layers if layer.shared for p in self._propose(layer)
        )
        self.proposals += self._propose_extensions()
        if not overrides.bare and "project" in overrides.sources:
            folders = folders_down(self.root, cwd)
            bases = [folder / name for folder in folders for name in PROJECT_FOLDERS]
            self.proposals += front_matter_proposals(self.root, bases)
        self.proposals.sort(key=lambda proposal: proposal.kind == "settings")
        self.pending = [proposal for proposal in self.proposals if not self._is_agreed(proposal)]
        self.trusted = self._record is not None and not any(map(_suspends_trust, self.pending))

    def merge(self) -> Settings:
        """All the layers as one, without what is not trusted."""
        for layer in list(self._layers):
            if (
                layer.plugin
                and layer.shared
                and not self._trusted(layer, "plugin", layer.plugin.id)
            ):
                self._plugins.off[layer.plugin.id] = "the project asks for it: see `treadle trust`"
                self._layers.remove(layer)
            elif layer.shared:
                later = _later_rules(layer)
                layer.rules = [rule for rule in layer.rules if rule not in later]
                if not self._trusted(layer, "grants"):
                    drop_grants(layer)
                layer.rules += later if self._trusted(layer, "grants", _LATER) else []
        settings = self._merge_values()
        for layer in self._layers:
            self._add(layer, settings)
        known = [rule for rule in settings.rules if rule.built_in or not rule.likely_claudes]
        texts = {e: [rule.text for rule in known if rule.effect == e] for e in EFFECTS}
        folders = [folder for layer in self._layers for folder in layer.directories]
        settings.permissions = PermissionSettings(
            allow=texts["allow"],
            ask=texts["ask"],
            deny=texts["deny"],
            additional_directories=folders,
        )
        for proposal in (p for p in self.proposals if p.kind == "extension"):
            pinned = Declared({}, proposal.origin, proposal.pins)
            settings.project_extensions[proposal.name] = (
                None if proposal in self.pending else pinned
            )
        settings.trusted = self.trusted
        settings.awaits_trust = bool(self.pending)
        settings.agreed = self._record or {}
        settings.overrides = self._overrides
        settings.plugins_off = self._plugins.off
        settings.warnings += self._plugins.warnings
        add_claude_settings(settings, self._layers)
        if self.pending:
            settings.warnings.append(self._untrusted_warning())
        return settings

    def _read(self) -> Iterator[Layer | None]:
        sources = self._overrides.sources
        own = Path(os.path.realpath(claude_dir()))
        if "user" in sources and (document := Document.read(own / "settings.json")):
            yield settings_layer(document, own, shared=False)
        for folder in dict.fromkeys((self.root, self._cwd)):
            if "project" in sources and (document := Document.read(folder / ".mcp.json")):
                yield servers_layer(document, shared=True)
            for source, name in (("project", "settings.json"), ("local", _LOCAL)):
                path = folder / ".claude" / name
                wanted = source in sources and path != own / "settings.json"
                if wanted and (document := Document.read(path)):
                    yield settings_layer(document, folder, shared=True)
            if document := Document.read(folder / ".treadle/settings.json"):
                yield treadle_layer(document, shared=True)
        if "user" in sources:
            yield state_layer(claude_state_path(), self.root, self._cwd)
        for path in (personal_path(), personal_path(self.root)):
            if document := Document.read(path):
                yield treadle_layer(document, shared=False)
        yield from flag_layers(self._overrides, self._cwd)
        yield from managed_layers(self.root)

    def _is_agreed(self, proposal: Proposal) -> bool:
        return (self._record or {}).get(proposal.key) == proposal.digest

    def _settle_claude_values(self, layer: Layer) -> Iterator[Proposal]:
        """Propose a project's Claude settings that need trust, and drop them without it."""
        if not layer.shared:
            return
        values = layer.claude_values
        asked = {key: values[key] for key in policy.NEED_TRUST if values.get(key)}
        # One of the user's own plugins may hold a guard.
        personal = wanted_ids([each.claude_values for each in self._layers if not each.shared])
        off = [name for name, on in wanted_ids([values]).items() if personal.get(name) and not on]
        asked |= {"turns off your plugins": off} if off else {}
        asked |= {"sandboxed commands may write": layer.writable} if layer.writable else {}
        if not asked:
            return
        proposal = Proposal(
            "settings", "", layer.origin, asked, pin_scripts(asked, self.root, self._cwd)
        )
        yield proposal
        layer.pins = proposal.pins
        if not self._is_agreed(proposal):
            layer.claude_values = {key: value for key, value in values.items() if key not in asked}
            layer.writable = []
            for name in off:
                del values["enabledPlugins"][name]

    def _propose(self, layer: Layer) -> Iterator[Proposal]:
        if layer.plugin:
            yield from plugin_proposals(layer, layer.plugin, self.root)
            return
        if any(layer.hooks.values()):
            pins = pin_scripts(layer.hooks, self.root, self._cwd)
            yield Proposal("hooks", "", layer.origin, layer.hooks, pins)
        for name, entry in layer.servers.items():
            pins = pin_scripts(entry, self.root, self._cwd)
            yield Proposal("server", name, layer.origin, entry, pins)
        if layer.extensions:
            yield Proposal("extensions", "", layer.origin, layer.extensions)
        if layer.claude:
            is_harmless = only_restricts(layer) and not layer.origin.endswith(_LOCAL)
            later = _later_rules(layer)
            grants = {
                "allow": [r.text for r in layer.rules if r.effect == "allow" and r not in later],
                "directory": layer.directories,
                "mode": None if is_harmless else layer.values.get("mode"),
            }
            if given := {key: value for key, value in grants.items() if value}:
                yield Proposal("grants", "", layer.origin, given)
            if later:
                yield Proposal("grants", _LATER, layer.origin, {"allow": [r.text for r in later]})

    def _propose_extensions(self) -> Iterator[Proposal]:
        for folder in dict.fromkeys((self.root, self._cwd)):
            for name, path in extensions_in(folder / PROJECT_FOLDER).items():
                yield Proposal("extension", name, str(path), {}, pin_extension(path))

    def _trusted(self, layer: Layer, kind: str, name: str = "") -> Proposal | None:
        wanted = (layer.origin, kind, name)
        found = (p for p in self.proposals if (p.origin, p.kind, p.name) == wanted)
        return next((p for p in found if p not in self.pending), None)

    def _merge_values(self) -> Settings:
        personal = [x for x in self._layers if not x.shared or x.claude]  # what needs trust is gone
        values: dict[str, Any] = {}
        for layer in personal:
            values = _overlay(values, layer.values)
        settings = _convert(values, personal)
        for layer in (x for x in self._layers if x.shared and not x.claude and x.values):
            # Laid over the personal values, a key that the file leaves out asks for no change.
            asked = _convert(_overlay(values, layer.values), [layer])
            settings.limits = _lower(settings.limits, asked.limits)
            for name in layer.values.keys() & SECTIONS:
                setattr(settings, name, getattr(settings, name).tightened_by(getattr(asked, name)))
        return settings

    def _add(self, layer: Layer, settings: Settings) -> None:
        def declare(kind: str, name: str, value: dict[str, Any]) -> Declared | None:
            pins: dict[str, str] = {}
            if layer.shared:
                wanted = ("plugin", layer.plugin.id) if layer.plugin else (kind, name)
                if (proposal := self._trusted(layer, *wanted)) is None:
                    return None
                pins = proposal.pins
            return Declared(value, layer.origin, pins, layer.claude, layer.managed, layer.plugin)

        if layer.hooks and (hooks := declare("hooks", "", layer.hooks)):
            settings.hooks.append(hooks)
        for name, entry in layer.servers.items():
            if server := declare("server", name, entry):
                settings.mcp_servers[name] = server
        if layer.extensions and declare("extensions", "", layer.extensions):
            settings.extensions = _overlay(settings.extensions, layer.extensions)
        settings.rules += layer.rules
        settings.warnings += layer.warnings
        waiting = [f"{p.kind} {p.name}".strip() for p in self.pending if p.origin == layer.origin]
        used = [*layer.values, *(["permissions"] if layer.rules or layer.directories else [])]
        used += ["hooks"] * bool(layer.hooks) + ["mcpServers"] * bool(layer.servers)
        used += ["extensions"] * bool(layer.extensions)
        used += layer.claude_values
        ignored = [] if layer.claude else layer.ignored  # in Claude's files they wait for trust
        if not layer.plugin:
            found = Found(layer.origin, layer.shared, used, ignored, waiting, layer.unhonoured)
            settings.files.append(found)

    def _untrusted_warning(self) -> str:
        what = " and ".join(dict.fromkeys(_NOUNS[p.kind] for p in self.pending))
        places = (
            p.name if p.kind == "plugin" else os.path.relpath(p.origin, self.root)
            for p in self.pending
        )
        named = list(dict.fromkeys(places))
        files = ", ".join(named[:4]) + (f" and {len(named) - 4} more" if named[4:] else "")
        changed = any(p.key in (self._record or {}) for p in self.pending)
        why = "have changed since you trusted them" if changed else "are not trusted"
        return f"The {what} in {files} {why}, so they are off. `treadle trust` shows them."


def _later_rules(layer: Layer) -> list[Rule]:
    """A local file's allow rules that the first release passed over, and so never showed."""
    if not layer.origin.endswith(_LOCAL):
        return []
    allowed = (rule for rule in layer.rules if rule.effect == "allow")
    return [rule for rule in allowed if not re.fullmatch(_FIRST_RULES, rule.text)]


def _suspends_trust(proposal: Proposal) -> bool:
    """Whether the project as a whole counts as untrusted while this waits.

    Earlier releases never showed the other kinds, and the trust that they recorded must last.
    """
    if proposal.kind == "grants":
        return proposal.origin.endswith(_LOCAL) and proposal.name != _LATER
    return proposal.kind not in ("settings", "plugin", "front_matter")


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        both = isinstance(value, dict) and isinstance(below.get(key), dict)
        merged[key] = _overlay(below[key], value) if both else value
    return merged


def _convert(values: dict[str, Any], layers: list[Layer]) -> Settings:
    try:
        written = msgspec.convert(values, Written, strict=False)
    except msgspec.ValidationError as error:  # each file was sound by itself
        files = " and ".join(layer.origin for layer in layers if layer.values)
        raise ConfigError(f"{files}, with the other settings: {error}") from error
    return Settings(**msgspec.structs.asdict(written))


def _lower(personal: Limits, shared: Limits) -> Limits:
    pairs = zip(*map(msgspec.structs.astuple, (personal, shared)), strict=True)
    lowest: list[Any] = [min(filter(None, pair), default=None) for pair in pairs]
    return Limits(**dict(zip(Limits.__struct_fields__, lowest, strict=True)))
