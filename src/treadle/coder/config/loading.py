"""Finding the settings files, and merging them as far as each is trusted."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from treadle.coder.config import claude
from treadle.coder.config.document import Document
from treadle.coder.config.extensions import PROJECT_FOLDER, extensions_in, pin_extension
from treadle.coder.config.layer import Layer, drop_grants, treadle_layer
from treadle.coder.config.pins import pin_scripts
from treadle.coder.config.proposals import Proposal, trusted_digests
from treadle.coder.config.rules import EFFECTS, reject_unknown_tools
from treadle.coder.config.schema import (
    SECTIONS,
    Declared,
    Found,
    PermissionSettings,
    Settings,
    Written,
)
from treadle.coder.places import config_dir, project_key, project_root
from treadle.errors import ConfigError
from treadle.tools import Limits

_LOCAL = "settings.local.json"


def personal_path(root: Path | None = None) -> Path:
    """The user's own settings: for every project, or for the one at `root`."""
    return config_dir() / (f"projects/{project_key(root)}.json" if root else "config.json")


def load_settings(cwd: Path) -> Settings:
    """Raises `ConfigError`, naming the file, line and column, rather than drop a restriction."""
    settings = Stack(cwd).merge()
    reject_unknown_tools(settings.rules)
    return settings


class Stack:
    """A project's layers, lowest first, with what in them needs trust."""

    def __init__(self, cwd: Path) -> None:
        self._cwd = cwd = Path(os.path.realpath(cwd))
        self.root = project_root(cwd)
        self._layers = [layer for layer in self._read() if layer]
        self._record = trusted_digests(self.root)
        self._switch_off()
        self.proposals = [p for layer in self._layers if layer.shared for p in self._propose(layer)]
        self.proposals += self._propose_extensions()
        agreed = self._record or {}
        self.pending = [p for p in self.proposals if agreed.get(p.key) != p.digest]
        self.trusted = self._record is not None and not self.pending

    def merge(self) -> Settings:
        for layer in self._layers:
            if layer.shared and not self._trusted(layer, "grants"):
                drop_grants(layer)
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
        if self.pending:
            settings.warnings.append(self._untrusted_warning())
        return settings

    def _read(self) -> Iterator[Layer | None]:
        home = Path(os.path.realpath(Path.home()))
        folders = list(dict.fromkeys((self.root, self._cwd)))
        if document := Document.read(home / ".claude/settings.json"):
            yield claude.settings_layer(document, shared=False)
        for folder in folders:
            if document := Document.read(folder / ".mcp.json"):
                yield claude.servers_layer(document)
            for name in [_LOCAL] if folder == home else ["settings.json", _LOCAL]:
                if document := Document.read(folder / ".claude" / name):
                    yield claude.settings_layer(document, shared=True)
            if document := Document.read(folder / ".treadle/settings.json"):
                yield treadle_layer(document, shared=True)
        yield claude.state_layer(home / ".claude.json", self.root, self._cwd)
        for path in (personal_path(), personal_path(self.root)):
            if document := Document.read(path):
                yield treadle_layer(document, shared=False)

    def _switch_off(self) -> None:
        """Claude's switches reach Claude's files only, and a project's only the project's."""
        for switch in self._layers:
            for layer in self._layers:
                if layer.claude and (layer.shared or not switch.shared):
                    layer.hooks = {} if switch.no_hooks else layer.hooks
                    for name in switch.no_servers:
                        layer.servers.pop(name, None)

    def _propose(self, layer: Layer) -> Iterator[Proposal]:
        if any(layer.hooks.values()):
            pins = pin_scripts(layer.hooks, self.root, self._cwd)
            yield Proposal("hooks", "", layer.origin, layer.hooks, pins)
        for name, entry in layer.servers.items():
            pins = pin_scripts(entry, self.root, self._cwd)
            yield Proposal("server", name, layer.origin, entry, pins)
        if layer.extensions:
            yield Proposal("extensions", "", layer.origin, layer.extensions)
        if layer.origin.endswith(_LOCAL):
            grants = {
                "allow": [rule.text for rule in layer.rules if rule.effect == "allow"],
                "directory": layer.directories,
                "mode": layer.values.get("mode"),
            }
            if given := {key: value for key, value in grants.items() if value}:
                yield Proposal("grants", "", layer.origin, given)

    def _propose_extensions(self) -> Iterator[Proposal]:
        for folder in dict.fromkeys((self.root, self._cwd)):
            for name, path in extensions_in(folder / PROJECT_FOLDER).items():
                yield Proposal("extension", name, str(path), {}, pin_extension(path))

    def _trusted(self, layer: Layer, kind: str, name: str = "") -> Proposal | None:
        wanted = (layer.origin, kind, name)
        found = (p for p in self.proposals if (p.origin, p.kind, p.name) == wanted)
        return next((p for p in found if p not in self.pending), None)

    def _merge_values(self) -> Settings:
        personal = [x for x in self._layers if not x.shared or self._trusted(x, "grants")]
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
            if not layer.shared:
                return Declared(value, layer.origin)
            proposal = self._trusted(layer, kind, name)
            return Declared(value, layer.origin, proposal.pins) if proposal else None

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
        settings.files.append(Found(layer.origin, layer.shared, used, layer.ignored, waiting))

    def _untrusted_warning(self) -> str:
        names = {"hooks": "hooks", "server": "MCP servers", "grants": "allowances"}
        names |= {"extension": "extensions", "extensions": "extensions"}
        what = " and ".join(dict.fromkeys(names[p.kind] for p in self.pending))
        files = ", ".join(dict.fromkeys(os.path.relpath(p.origin, self.root) for p in self.pending))
        changed = any(p.key in (self._record or {}) for p in self.pending)
        why = "have changed since you trusted them" if changed else "are not trusted"
        return f"The {what} in {files} {why}, so they are off. `treadle trust` shows them."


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
