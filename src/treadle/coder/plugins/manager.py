"""Adding marketplaces, and installing, updating and removing plugins."""

import contextlib
import difflib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from treadle.coder.config import Plugin, load_settings
from treadle.coder.config.claude.installs import (
    MARKETPLACE,
    Install,
    Marketplace,
    Registry,
    check_source,
    known_marketplaces,
    marketplace_entries,
    plugins_dir,
    read_registry,
)
from treadle.coder.config.claude.manifest import NAME, read_plugin
from treadle.coder.config.claude.places import MANIFEST
from treadle.coder.config.saving import locked
from treadle.coder.places import project_root
from treadle.coder.plugins import sources
from treadle.coder.plugins.describe import describe_plugin
from treadle.errors import ConfigError
from treadle.storage import replace_file

#: The marketplace in the id of a plugin that has none.
DIRECT = "direct"


class PluginManager:
    """Changes the plugins in Treadle's data, never Claude Code's. Methods raise `TreadleError`.

    `agree` gets a description of all that a plugin would run, and says whether to go on.
    Each method returns what it did, for a person.
    """

    def __init__(self, cwd: Path, agree: Callable[[str], bool]) -> None:
        self._root = project_root(Path(os.path.realpath(cwd)))
        self._settings = load_settings(cwd)
        self._agree = agree

    # Marketplaces

    def add_marketplace(self, source: str | Mapping[str, Any]) -> str:
        """Fetch a marketplace from a folder, `OWNER/REPO` or a git address."""
        source = sources.parse_source(source) if isinstance(source, str) else dict(source)
        name, count = self._fetch_marketplace(source)
        return f"The marketplace {name} has {count} plugin{'s' * (count != 1)}."

    def update_marketplaces(self, name: str | None = None) -> str:
        """Fetch one again, or all. Installed plugins stay at their commits."""
        known = read_registry().marketplaces
        chosen = [_named(name, known, "marketplace")] if name else list(known)
        return "\n".join(self.add_marketplace(known[each].source) for each in chosen)

    def remove_marketplace(self, name: str) -> str:
        """Forget a marketplace from which nothing is installed."""
        with _changing() as registry:
            name = _named(name, registry.marketplaces, "marketplace")
            if used := [each for each in registry.plugins if each.endswith(f"@{name}")]:
                raise ConfigError(f"remove its plugins first: {', '.join(used)}")
            del registry.marketplaces[name]
        shutil.rmtree(plugins_dir() / "marketplaces" / name, ignore_errors=True)
        return f"Removed the marketplace {name}."

    def list_marketplaces(self) -> str:
        """Each with its source and the plugins that it offers."""
        lines = []
        for name, each in read_registry().marketplaces.items():
            offered = ", ".join(marketplace_entries(Path(each.path))[1])
            lines.append(f"{name}: {sources.show_source(each.source)} {each.commit[:12]}".rstrip())
            lines.append(f"  {offered}")
        return "\n".join(lines) or "There are no marketplaces. Add one by its folder or address."

    # Plugins

    def install(self, wanted: str, *, only_here: bool = False) -> str:
        """Install `NAME`, `NAME@MARKETPLACE`, a folder or a git address, and what it depends on."""
        if "/" in wanted or wanted in (".", "..") or Path(wanted, MANIFEST).exists():
            return self._install(None, sources.parse_source(wanted), only_here)
        return self._install(self._find(wanted), None, only_here)

    def update(self, wanted: str | None = None) -> str:
        """Move one plugin, or each, to what its source now holds."""
        installs = read_registry().plugins
        chosen = [_named(wanted, installs, "installed plugin")] if wanted else list(installs)
        for market in {each.partition("@")[2] for each in chosen} - {DIRECT}:
            self.update_marketplaces(market)
        reports = (
            self._install(
                each, installs[each].source if each.endswith(f"@{DIRECT}") else None, None
            )
            for each in chosen
        )
        return "\n".join(reports) or "No plugins are installed."

    def remove(self, wanted: str) -> str:
        """Remove a plugin's files. What it stored in its data folder stays."""
        of_claude = {plugin.id for plugin in self._settings.plugins}
        with _changing() as registry:
            plugin_id = _named(wanted, {*registry.plugins, *of_claude}, "installed plugin")
            if registry.plugins.pop(plugin_id, None) is None:
                advice = f"`treadle plugin disable {plugin_id}` turns it off here"
                raise ConfigError(f"{plugin_id} comes from Claude Code's files: {advice}")
            registry.disabled = [each for each in registry.disabled if each != plugin_id]
        shutil.rmtree(_cache(plugin_id), ignore_errors=True)
        return f"Removed {plugin_id}."

    def switch(self, wanted: str, *, on: bool) -> str:
        """Turn a plugin off for Treadle, or on again, whoever installed it."""
        with _changing() as registry:
            ids = {*registry.plugins, *registry.disabled, *(p.id for p in self._settings.plugins)}
            plugin_id = _named(wanted, ids, "installed plugin")
            others = [each for each in registry.disabled if each != plugin_id]
            registry.disabled = others if on else [*others, plugin_id]
        return f"{plugin_id} is {'on' if on else 'off'}."

    def _find(self, wanted: str) -> str:
        name, _, market = wanted.partition("@")
        if market and market not in read_registry().marketplaces:
            known = known_marketplaces(self._settings.claude, self._root)
            if market not in known:
                advice = "add it with `treadle plugin marketplace add SOURCE`"
                raise ConfigError(f"there is no marketplace {market!r}: {advice}")
            source = known[market].source
            local = source.get("source") == "directory"
            self._fetch_marketplace(source | {"path": known[market].path} if local else source)
        offered = [
            f"{plugin}@{each}"
            for each, marketplace in read_registry().marketplaces.items()
            for plugin in marketplace_entries(Path(marketplace.path))[1]
        ]
        return _named(wanted if market else name, offered, "plugin on offer")

    def _install(
        self, plugin_id: str | None, direct: dict[str, Any] | None, only_here: bool | None
    ) -> str:
        with _staging() as stage:
            install, left_out = self._fetch(plugin_id or "", direct, stage)
            if plugin_id is None:
                stem = Path(sources.show_source(install.source).partition("#")[0]).stem
                plugin_id = f"{read_plugin(stage / 'plugin', stem, stage).name}@{DIRECT}"
            plugin = read_plugin(stage / "plugin", plugin_id, stage, install.entry)
            plugin.problems += left_out
            _require_parts(plugin)
            earlier = read_registry().plugins.get(plugin_id)
            install.path = str(_cache(plugin_id) / install.commit[:12])
            install.projects = self._projects(earlier, only_here)
            if earlier == install and os.path.isdir(install.path):
                return f"{plugin_id} is up to date, at {install.commit[:12]}."
            origin = f"{sources.show_source(install.source)} at {install.commit[:12]}"
            warning = "Hooks and servers run outside the sandbox, with all your rights."
            if not self._agree(f"{plugin_id}, from {origin}\n{describe_plugin(plugin)}\n{warning}"):
                raise ConfigError(f"{plugin_id} was not {'updated' if earlier else 'installed'}")
            with _changing() as registry:
                # An earlier version stays on disk, since a running session's hooks are in it.
                if not os.path.isdir(install.path):
                    _cache(plugin_id).mkdir(parents=True, exist_ok=True)
                    os.rename(stage / "plugin", install.path)
                registry.plugins[plugin_id] = install
        done = f"{'Updated' if earlier else 'Installed'} {plugin_id}, at {install.commit[:12]}."
        return "\n".join([done, *self._install_dependencies(plugin, bool(install.projects))])

    def _projects(self, earlier: Install | None, only_here: bool | None) -> list[str]:
        before = earlier.projects if earlier else []
        if only_here is None:
            return before
        return list(dict.fromkeys([*before, str(self._root)])) if only_here else []

    def _install_dependencies(self, plugin: Plugin, only_here: bool) -> Iterator[str]:
        market = plugin.id.partition("@")[2]
        for needed in plugin.dependencies:
            present = [*read_registry().plugins, *(each.id for each in self._settings.plugins)]
            if any(needed in (each, each.partition("@")[0]) for each in present):
                continue
            if market == DIRECT:
                yield f"It needs the plugin {needed}, which is not installed."
            else:
                wanted = needed if "@" in needed else f"{needed}@{market}"
                yield self.install(wanted, only_here=only_here)

    def _fetch(
        self, plugin_id: str, direct: dict[str, Any] | None, stage: Path
    ) -> tuple[Install, list[str]]:
        """Put the plugin's files in `stage/plugin`. Also returns what was left out."""
        entry: dict[str, Any] = {}
        source: Any = direct
        commit = ""
        if direct is None:
            name, _, market = plugin_id.partition("@")
            marketplace = read_registry().marketplaces[market]
            offered = marketplace_entries(Path(marketplace.path))[1]
            entry = offered[_named(name, offered, f"plugin in {market}")]
            source = entry.get("source")
        origin = marketplace.source if direct is None else direct
        check_source(origin, self._settings.claude)
        if isinstance(source, str):
            top = Path(marketplace.path)
            inner = source
            commit = marketplace.commit
        elif direct and direct.get("source") == "directory":
            top = Path(direct["path"])
            inner = "."
        elif isinstance(source, dict):
            top = stage / "checkout"
            inner = str(source.get("path", "."))
            commit = sources.check_out(source, top)
        else:
            raise ConfigError(f"the marketplace gives {plugin_id} no source")
        if direct and (top / MARKETPLACE).exists() and not (top / MANIFEST).exists():
            raise ConfigError("that is a marketplace: add it with `treadle plugin marketplace add`")
        links = sources.copy_files(top / inner, stage / "plugin", top)
        left_out = [f"{link} is left out: it is a link to outside its source" for link in links]
        install = Install(
            path="",
            commit=commit or sources.revision_of(top / inner, stage / "plugin"),
            source=origin,
            entry=entry,
        )
        return install, left_out

    def _fetch_marketplace(self, source: dict[str, Any]) -> tuple[str, int]:
        check_source(source, self._settings.claude)
        with _staging() as stage:
            local = source.get("source") == "directory"
            folder = Path(source["path"]) if local else stage / "new"
            commit = "" if local else sources.check_out(source, folder)
            name, entries = marketplace_entries(folder)
            if not re.fullmatch(NAME, name) or name == DIRECT:
                raise ConfigError(f"{name!r} cannot be the name of a marketplace")
            with _changing() as registry:
                earlier = registry.marketplaces.get(name)
                if earlier and earlier.source != source:
                    where = sources.show_source(earlier.source)
                    raise ConfigError(f"the marketplace {name} is {where}: remove that one first")
                if not local:
                    folder = plugins_dir() / "marketplaces" / name
                    folder.parent.mkdir(exist_ok=True)
                    if folder.exists():
                        folder.rename(stage / "old")
                    (stage / "new").rename(folder)
                registry.marketplaces[name] = Marketplace(
                    source=source, path=str(folder), commit=commit
                )
        return name, len(entries)


def _require_parts(plugin: Plugin) -> None:
    markdown = plugin.skills or plugin.commands or plugin.agents or plugin.output_styles
    programs = plugin.hooks or plugin.servers or plugin.language_servers or plugin.programs
    if not (markdown or programs or plugin.dependencies or (plugin.root / MANIFEST).exists()):
        why = "; ".join(plugin.problems) or "it has no manifest, skills, commands, agents or hooks"
        raise ConfigError(f"{plugin.id} is not a plugin: {why}")


def _named(wanted: str, known: Any, noun: str) -> str:
    """The one of the `known` ids that `wanted` is, or is the name in."""
    found = [each for each in known if wanted in (each, each.partition("@")[0])]
    if len(found) > 1:
        raise ConfigError(f"{wanted} may be {' or '.join(sorted(found))}: give the whole name")
    if not found:
        spellings = [*known, *(each.partition("@")[0] for each in known)]
        near = difflib.get_close_matches(wanted, spellings, n=1)
        raise ConfigError(
            f"there is no {noun} named {wanted!r}" + (f": try {near[0]}" if near else "")
        )
    return str(found[0])


def _cache(plugin_id: str) -> Path:
    name, _, market = plugin_id.partition("@")
    if not (re.fullmatch(NAME, name) and re.fullmatch(NAME, market)):
        raise ConfigError(f"{plugin_id!r} cannot be the name of a plugin")
    return plugins_dir() / "cache" / market / name


@contextlib.contextmanager
def _staging() -> Iterator[Path]:
    """A temporary folder from which files can be moved into place in one step."""
    plugins_dir().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=plugins_dir(), prefix=".fetching-") as folder:
        yield Path(os.path.realpath(folder))


@contextlib.contextmanager
def _changing() -> Iterator[Registry]:
    path = plugins_dir() / "installed.json"
    with locked(path):
        registry = read_registry()
        yield registry
        replace_file(path, msgspec.json.format(msgspec.json.encode(registry)) + b"\n")
