"""Reading one plugin's folder: its manifest, and the default places of its parts."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from treadle.coder.config.claude.places import MANIFEST
from treadle.coder.config.claude.schema import Plugin
from treadle.coder.config.document import Document, nearest
from treadle.errors import ConfigError

NAME = r"\w[\w.-]{0,99}"
_PARTS = ("skills", "commands", "agents", "outputStyles", "hooks", "mcpServers", "lspServers")
_HONOURED = (*_PARTS, "name", "version", "userConfig", "dependencies", "defaultEnabled")
_DESCRIPTIVE = r"""(?x) \$schema | description | displayName | author | homepage | repository
    | license | keywords | category | tags | source | strict | relativeSource | metadata"""
_UNUSED_PLACES = ("workflows", "monitors", "themes", "settings.json")


def read_plugin(
    root: Path,
    plugin_id: str,
    data: Path,
    entry: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Plugin:
    """Read the plugin in `root`, with what its marketplace `entry` adds and the user's `options`.

    Raises `ConfigError` if the folder or its manifest cannot be read. Any other fault leaves that
    part out, and is named in the plugin's `problems`.
    """
    if not root.is_dir():
        raise ConfigError(f"{root} is not a folder")
    root = Path(os.path.realpath(root))
    entry = entry or {}
    document = Document.read(root / MANIFEST)
    manifest = document.data if document else {}
    name = manifest.get("name") or plugin_id.partition("@")[0]
    if entry.get("strict") is False:  # several plugins may be cut from this one folder
        name = plugin_id.partition("@")[0]
    if not isinstance(name, str) or not re.fullmatch(NAME, name.strip()):
        raise ConfigError(f"{root / MANIFEST}: {name!r} cannot be a name: use letters, digits, -")
    version = manifest.get("version") or entry.get("version") or ""
    plugin = Plugin(name=name.strip(), id=plugin_id, root=root, data=data, version=str(version))
    if document and not manifest:
        plugin.problems.append(f"its {MANIFEST} is empty")
    reader = _Reader(plugin, manifest, entry)
    reader.read_options(options or {})
    reader.read_markdown()
    reader.read_programs()
    reader.name_the_rest()
    return plugin


class _Reader:
    def __init__(
        self, plugin: Plugin, manifest: Mapping[str, Any], entry: Mapping[str, Any]
    ) -> None:
        self._plugin = plugin
        self._manifest = manifest
        self._entry = entry

    def read_options(self, chosen: Mapping[str, Any]) -> None:
        plugin = self._plugin
        for declared in self._listed("userConfig"):
            for key, about in declared.items() if isinstance(declared, dict) else ():
                about = about if isinstance(about, dict) else {}
                variable = f"CLAUDE_PLUGIN_OPTION_{key.upper()}"
                value = chosen.get(key, os.environ.get(variable, about.get("default")))
                if value is None and about.get("required"):
                    plugin.problems.append(f"its option {key} has no value: set {variable}")
                    continue
                plugin.options[key] = _as_text(value)
                if about.get("sensitive"):
                    plugin.secret_options.append(key)

    def read_markdown(self) -> None:
        plugin = self._plugin
        plugin.commands = self._paths("commands", "commands")
        plugin.agents = self._paths("agents", "agents")
        plugin.output_styles = self._paths("outputStyles", "output-styles")
        plugin.skills = self._paths("skills", "skills")
        # A manifest's skills add to the folder's. A marketplace's list picks among them.
        if not self._entry.get("skills") and (plugin.root / "skills").is_dir():
            plugin.skills = list(dict.fromkeys([plugin.root / "skills", *plugin.skills]))
        if not plugin.skills and (plugin.root / "SKILL.md").is_file():
            plugin.skills = [plugin.root]

    def read_programs(self) -> None:
        plugin = self._plugin
        for events in self._objects("hooks", "hooks/hooks.json"):
            for event, groups in events.items():
                if isinstance(groups, list | dict):
                    plugin.hooks.setdefault(event, []).extend(_as_list(groups))
        for key, default, found in (
            ("mcpServers", ".mcp.json", plugin.servers),
            ("lspServers", ".lsp.json", plugin.language_servers),
        ):
            for servers in self._objects(key, default):
                for name, server in servers.items():
                    if isinstance(server, dict):
                        found[name] = plugin.fill(server)
                    elif name != "$schema":
                        plugin.problems.append(f"{key}.{name} is not an object")
        for needed in self._listed("dependencies"):
            plugin.dependencies.append(str(needed.get("name") if type(needed) is dict else needed))

    def name_the_rest(self) -> None:
        plugin = self._plugin
        for key in dict.fromkeys([*self._manifest, *self._entry]):
            if key in _HONOURED or re.fullmatch(_DESCRIPTIVE, key):
                continue
            if near := nearest(key, _HONOURED, 0.8):
                plugin.problems.append(f"there is no key {key!r}. Did you mean {near!r}?")
            else:
                plugin.unhonoured.append(key)
        plugin.unhonoured += [name for name in _UNUSED_PLACES if (plugin.root / name).exists()]

    def _listed(self, key: str) -> list[Any]:
        given = (source.get(key) for source in (self._manifest, self._entry))
        return [item for value in given if value is not None for item in _as_list(value)]

    def _paths(self, key: str, default: str) -> list[Path]:
        if not (written := self._listed(key)):
            folder = self._plugin.root / default
            return [folder] if folder.is_dir() else []
        return list(dict.fromkeys(filter(None, (self._inside(key, item) for item in written))))

    def _inside(self, key: str, written: Any) -> Path | None:
        root = self._plugin.root
        if not isinstance(written, str) or not written.strip() or "\0" in written:
            self._plugin.problems.append(f"{key} must hold paths, not {written!r:.80}")
            return None
        relative = self._plugin.fill(written.strip()).replace("\\", "/")
        path = Path(os.path.normpath(root / relative))
        if not path.is_relative_to(root):
            self._plugin.problems.append(f"{key}: {written} is outside the plugin")
        elif not path.exists():
            self._plugin.problems.append(f"{key}: {written} does not exist")
        else:
            return path
        return None

    def _objects(self, key: str, default: str) -> Iterator[dict[str, Any]]:
        """The default file's and the manifest's, each without its wrapper."""
        listed = self._listed(key)
        named = (self._inside(key, item) for item in listed if not isinstance(item, dict))
        found = []
        for path in dict.fromkeys(filter(None, [self._plugin.root / default, *named])):
            try:
                found += [document.data] if (document := Document.read(path)) else []
            except ConfigError as error:
                self._plugin.problems.append(f"its {key} are off: {error}")
        for each in [*found, *(item for item in listed if isinstance(item, dict))]:
            yield each[key] if isinstance(each.get(key), dict) else each


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_as_text, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)
