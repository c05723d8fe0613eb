"""Which plugins are installed, by Claude Code or by `treadle plugin`, and which of them apply."""

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

from msgspec import Struct

from treadle.coder.config.claude.places import MANIFEST, claude_dir
from treadle.coder.config.claude.schema import ClaudeSettings, Plugin
from treadle.coder.config.document import FORMAT_VERSION, Document
from treadle.coder.places import data_dir
from treadle.errors import ConfigError

MARKETPLACE = ".claude-plugin/marketplace.json"
_OFFICIAL = "claude-plugins-official"  # which Claude Code knows without being told


class Marketplace(Struct, kw_only=True):
    """A marketplace that `treadle plugin` knows."""

    source: dict[str, Any]  # in Claude Code's format
    path: str  # its folder on this machine
    commit: str = ""


class Install(Struct, kw_only=True):
    """A plugin that `treadle plugin` installed."""

    path: str
    commit: str  # for a folder outside git, a digest of its files
    source: dict[str, Any]  # of its marketplace, or of the plugin itself if it has none
    entry: dict[str, Any] = {}  # what its marketplace says of it
    projects: list[str] = []  # the only projects that it is for; none means all


class Registry(Struct, kw_only=True):
    """The file in which `treadle plugin` keeps what it did."""

    version: int = FORMAT_VERSION
    marketplaces: dict[str, Marketplace] = {}
    plugins: dict[str, Install] = {}
    disabled: list[str] = []  # ids, also of plugins that Claude Code installed


class _ClaudeInstall(Struct, rename="camel"):
    install_path: str
    project_path: str | None = None
    entry_declarations: dict[str, Any] = {}


def plugins_dir() -> Path:
    """Where `treadle plugin` keeps marketplaces, plugins and their data."""
    return data_dir() / "plugins"


def read_registry() -> Registry:
    """Raises `ConfigError` if the file is damaged or of a newer format."""
    if (document := Document.read(plugins_dir() / "installed.json")) is None:
        return Registry()
    document.require_known_version()
    return document.convert(document.data, Registry)


def marketplace_entries(folder: Path) -> tuple[str, dict[str, dict[str, Any]]]:
    """A marketplace's name, and its entries by name. Relative sources start from `folder`."""
    if (document := Document.read(folder / MARKETPLACE, 50_000_000)) is None:
        raise ConfigError(f"{folder} has no {MARKETPLACE}")
    name = document.convert(document.data.get("name"), str, "name")
    listed = document.convert(document.data.get("plugins"), list[dict[str, Any]], "plugins")
    metadata = document.convert(document.data.get("metadata") or {}, dict[str, Any], "metadata")
    for entry in listed:
        source = entry.get("source")
        if isinstance(source, str) and not source.startswith("."):
            entry["source"] = f"{metadata.get('pluginRoot', '.')}/{source}"
    return name, {str(entry.get("name")): entry for entry in listed}


def known_marketplaces(settings: ClaudeSettings, root: Path) -> dict[str, Marketplace]:
    """Those that Claude Code's settings name or that it has fetched. `path` may be empty."""
    official = {"source": "github", "repo": f"anthropics/{_OFFICIAL}"}
    known = {_OFFICIAL: Marketplace(source=official, path="")}
    for name, declared in settings.extra_known_marketplaces.items():
        if isinstance(source := declared.get("source"), dict):
            local = source.get("source") == "directory"
            path = root / os.path.expanduser(str(source.get("path", ""))) if local else ""
            known[name] = Marketplace(source=source, path=str(path))
    document = Document.read(claude_dir() / "plugins/known_marketplaces.json")
    for name, fetched in document.data.items() if document else ():
        if isinstance(fetched, dict) and isinstance(source := fetched.get("source"), dict):
            known[name] = Marketplace(source=source, path=str(fetched.get("installLocation", "")))
    return known


def check_source(source: Mapping[str, Any], settings: ClaudeSettings) -> None:
    """Raises `ConfigError` if the administrator's lists of marketplaces bar this one."""
    allowed = settings.strict_known_marketplaces
    if any(_is_source(source, pattern) for pattern in settings.blocked_marketplaces):
        raise ConfigError("the managed settings block its marketplace (blockedMarketplaces)")
    if allowed is not None and not any(_is_source(source, pattern) for pattern in allowed):
        raise ConfigError("the managed settings do not list its source (strictKnownMarketplaces)")


class Installs:
    """Finds plugins for the project at `root`. Each finder raises `ConfigError` to say why not."""

    def __init__(self, settings: ClaudeSettings, root: Path, cwd: Path) -> None:
        self.registry = read_registry()
        self._settings = settings
        self._root = root
        self._cwd = cwd
        self._of_claude: Document | None = None

    def under(self, settings: ClaudeSettings) -> Self:
        """The same installs, with the marketplaces that other settings name."""
        other = copy.copy(self)
        other._settings = settings
        return other

    def own_ids(self) -> list[str]:
        """What `treadle plugin` installed for this project."""
        installs = self.registry.plugins.items()
        return [key for key, i in installs if not i.projects or str(self._root) in i.projects]

    def own(self, plugin_id: str) -> Plugin:
        """One that `treadle plugin` installed."""
        install = self.registry.plugins[plugin_id]
        check_source(install.source, self._settings)
        return self._read(Path(install.path), plugin_id, plugins_dir(), install.entry)

    def of_claude(self, plugin_id: str) -> Plugin:
        """One that Claude Code installed, or that lies in a marketplace on this machine."""
        name, _, market = plugin_id.partition("@")
        marketplace = known_marketplaces(self._settings, self._root).get(market)
        check_source(marketplace.source if marketplace else {}, self._settings)
        home = claude_dir() / "plugins"
        if install := self._claude_install(plugin_id):
            entry = install.entry_declarations or _entry_in(marketplace, name)
            return self._read(Path(install.install_path), plugin_id, home, entry)
        entry = _entry_in(marketplace, name)
        if marketplace and isinstance(source := entry.get("source"), str):
            return self._read(Path(marketplace.path, source), plugin_id, home, entry)
        raise ConfigError(f"it is not installed: run `treadle plugin install {plugin_id}`")

    def in_folder(self, folder: Path, market: str) -> Plugin:
        """One that is used where it lies."""
        if market == "skills-dir":
            check_source({"source": market}, self._settings)
        name = re.sub(r"[^\w.-]+", "-", Path(os.path.abspath(folder)).name).strip(".-")
        return self._read(folder, f"{name}@{market}", plugins_dir(), {})

    def _claude_install(self, plugin_id: str) -> _ClaudeInstall | None:
        path = claude_dir() / "plugins/installed_plugins.json"
        document = self._of_claude = self._of_claude or Document.read(path)
        if document is None:
            return None
        listed = document.convert(document.data.get("plugins", {}), dict[str, Any], "plugins")
        written = listed.get(plugin_id, [])
        written = written if isinstance(written, list) else [written]  # as in its first format
        installs = document.convert(written, list[_ClaudeInstall], "plugins", plugin_id)
        here = (str(self._root), str(self._cwd))
        installs.sort(key=lambda i: (i.project_path not in here, i.project_path is not None))
        return installs[0] if installs else None

    def _read(self, folder: Path, plugin_id: str, home: Path, entry: Mapping[str, Any]) -> Plugin:
        from treadle.coder.config.claude.manifest import read_plugin

        data = home / "data" / re.sub(r"[^A-Za-z0-9_-]", "-", plugin_id)
        options = self._settings.plugin_configs.get(plugin_id, {}).get("options")
        return read_plugin(folder, plugin_id, data, entry, options if type(options) is dict else {})


def plugin_folders(skills: Path) -> Iterator[Path]:
    """The folders among skills that have a manifest, and so are plugins."""
    return (manifest.parents[1] for manifest in sorted(skills.glob(f"*/{MANIFEST}")))


def _entry_in(marketplace: Marketplace | None, name: str) -> dict[str, Any]:
    if (
        marketplace is None
        or not marketplace.path
        or not Path(marketplace.path, MARKETPLACE).exists()
    ):
        return {}
    return marketplace_entries(Path(marketplace.path))[1].get(name, {})


def _is_source(source: Mapping[str, Any], pattern: Mapping[str, Any]) -> bool:
    address = _address(source)
    try:
        if pattern.get("source") == "hostPattern":
            host = "" if source.get("source") == "directory" else address.partition("/")[0]
            return bool(host and re.search(str(pattern.get("hostPattern")), host))
        if pattern.get("source") == "pathPattern":
            local = source.get("source") in ("directory", "file")
            return local and bool(re.search(str(pattern.get("pathPattern")), address))
    except re.error as error:
        raise ConfigError(f"a marketplace pattern in the managed settings: {error}") from error
    same_ref = pattern.get("ref") in (None, source.get("ref"))
    return same_ref and fnmatchcase(address, _address(pattern))


def _address(source: Mapping[str, Any]) -> str:
    """One spelling for a repository, whether it is named by `repo`, HTTPS or SSH."""
    if repo := source.get("repo"):
        return f"github.com/{repo}".lower()
    if url := source.get("url"):
        bare = re.sub(r"^(\w+://)?([^@/]+@)?|(\.git)?/?$", "", str(url))
        return bare.replace(":", "/", 1).lower()
    return str(source.get("path") or source.get("source", ""))


def wanted_ids(settings: Sequence[Mapping[str, Any]]) -> dict[str, bool]:
    """Whether each plugin is on, by the `enabledPlugins` of these files. The last one wins."""
    return {
        plugin_id: bool(enabled)
        for values in settings
        for plugin_id, enabled in values.get("enabledPlugins", {}).items()
    }
