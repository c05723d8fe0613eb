"""The layers that lie beside the usual settings files: flags, managed settings and plugins."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from treadle.coder.config.claude.installs import Installs, plugin_folders, wanted_ids
from treadle.coder.config.claude.places import claude_dir, managed_dir
from treadle.coder.config.claude.policy import merge_claude
from treadle.coder.config.claude.schema import Overrides, Plugin
from treadle.coder.config.claude.servers import servers_layer
from treadle.coder.config.claude.settings import settings_layer
from treadle.coder.config.document import Document
from treadle.coder.config.layer import Layer
from treadle.errors import ConfigError

#: Where rules come from that flags such as --allowedTools give.
FLAGS_ORIGIN = "the command line"


def given_document(flag: str, text: str) -> Document:
    """A flag's value, which is JSON or names a file of it. Raises `ConfigError`."""
    if text.lstrip().startswith("{"):
        return Document(Path(flag), text)
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if path.is_fifo():  # as from <(command)
        return Document(Path(flag), path.read_text(errors="replace"))
    if (document := Document.read(path)) is None:
        raise ConfigError(f"{flag}: {text!r} is neither a JSON object nor a file")
    return document


def flag_layers(overrides: Overrides, cwd: Path) -> Iterator[Layer]:
    """What the command line gives. The user typed it, so it needs no trust."""
    documents = [given_document("--settings", text) for text in overrides.settings]
    documents += [Document(Path(FLAGS_ORIGIN), overrides.flags)] if overrides.flags else []
    for document in documents:
        layer = settings_layer(document, cwd, shared=False)
        layer.from_flag = True
        yield layer
    for text in overrides.mcp_configs:
        layer = servers_layer(given_document("--mcp-config", text), shared=False)
        if layer.warnings:
            raise ConfigError(layer.warnings[0])
        layer.from_flag = True
        yield layer


def managed_layers(root: Path) -> Iterator[Layer]:
    """The administrator's files, which win over all others."""
    folder = managed_dir()
    for path in [
        folder / "managed-settings.json",
        *sorted(folder.glob("managed-settings.d/*.json")),
    ]:
        if document := Document.read(path):
            yield settings_layer(document, root, shared=False, managed=True)
    if document := Document.read(folder / "managed-mcp.json"):
        layer = servers_layer(document, shared=False)
        layer.managed = True
        layer.bans.other_servers = layer.origin
        yield layer


class PluginLayers:
    """A layer for each plugin that is on. One that only a project asks for is `shared`."""

    def __init__(
        self,
        layers: Sequence[Layer],
        folders: Sequence[Path],
        overrides: Overrides,
    ) -> None:
        """`folders` are the project's root and the working directory."""
        self.layers: list[Layer] = []
        self.off: dict[str, str] = {}  # by id, why
        self.warnings: list[str] = []
        # A project's marketplaces must not stand in for those of the user's own plugins.
        own_layers = [layer for layer in layers if not layer.shared]
        self._installs = installs = Installs(merge_claude(own_layers), folders[0], folders[-1])
        self._by_id = wanted_ids([layer.claude_values for layer in layers])
        self._managed = wanted_ids([layer.claude_values for layer in layers if layer.managed])
        for folder in overrides.plugin_dirs:
            try:
                plugin = installs.in_folder(Path(os.path.expanduser(folder)), "inline")
            except ConfigError as error:
                raise ConfigError(f"--plugin-dir: {error}") from error
            self._keep(plugin, shared=False).from_flag = True
        if overrides.bare:
            return
        for plugin_id in installs.own_ids():
            if self._managed.get(plugin_id, True):
                self._add(plugin_id, functools.partial(installs.own, plugin_id), shared=False)
            else:
                self.off[plugin_id] = "the managed settings turn it off"
        personal = wanted_ids([layer.claude_values for layer in own_layers])
        for plugin_id in (each for each, on in self._by_id.items() if on):
            if not plugin_id.endswith("@skills-dir"):
                shared = not personal.get(plugin_id)
                finder = installs.under(merge_claude(layers)) if shared else installs
                self._add(plugin_id, functools.partial(finder.of_claude, plugin_id), shared=shared)
        for base in dict.fromkeys([claude_dir(), *(folder / ".claude" for folder in folders)]):
            for place in plugin_folders(base / "skills"):
                if self._by_id.get(plugin_id := f"{place.name}@skills-dir", True):
                    find = functools.partial(installs.in_folder, place, "skills-dir")
                    self._add(plugin_id, find, shared=base != claude_dir())

    def _add(self, plugin_id: str, find: Callable[[], Plugin], *, shared: bool) -> None:
        present = [layer.plugin for layer in self.layers if layer.plugin]
        if plugin_id in self.off or any(plugin.id == plugin_id for plugin in present):
            return
        if plugin_id in self._installs.registry.disabled and not self._managed.get(plugin_id):
            self.off[plugin_id] = f"`treadle plugin enable {plugin_id}` turns it on"
            return
        try:
            plugin = find()
        except ConfigError as error:
            self.off[plugin_id] = str(error)
            if not shared:  # a project may suggest plugins that the user never wanted
                self.warnings.append(f"The plugin {plugin_id} is off: {error}.")
            return
        if other := next((each for each in present if each.name == plugin.name), None):
            self.off[plugin_id] = f"{other.id} has the same name"
        else:
            self._keep(plugin, shared=shared).managed = self._managed.get(plugin_id, False)

    def _keep(self, plugin: Plugin, *, shared: bool) -> Layer:
        plugin.shared = shared
        layer = Layer(origin=str(plugin.root), shared=shared, claude=True, plugin=plugin)
        layer.hooks = dict(plugin.hooks)
        layer.servers = {f"plugin:{plugin.name}:{name}": s for name, s in plugin.servers.items()}
        layer.warnings = [f"The plugin {plugin.id}: {problem}." for problem in plugin.problems]
        self.layers.append(layer)
        return layer
