"""Adding servers to the settings files, and removing them."""

import re
from pathlib import Path
from typing import Any, Literal, get_args

from treadle.coder.config import jsonc, load_settings, save_personal
from treadle.coder.config.claude.policy import server_refusal
from treadle.coder.config.document import Document
from treadle.coder.config.loading import personal_path
from treadle.coder.config.saving import locked
from treadle.coder.places import project_root
from treadle.errors import ConfigError
from treadle.mcp import McpServer
from treadle.storage import replace_file

#: For the user in this project, for the user everywhere, or for everyone in this project.
Scope = Literal["local", "user", "project"]


def save_server(cwd: Path, name: str, entry: dict[str, Any], scope: Scope = "local") -> str:
    """Add an entry of `mcpServers`, and say where. Raises `ConfigError`, with nothing written."""
    root = project_root(cwd.resolve())
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise ConfigError(f"{name!r} cannot name a server: use letters, digits, - and _")
    # A variable need not be set yet.
    unset = dict.fromkeys(re.findall(r"\$\{(\w+)\}", repr(entry)), ".")
    checked = entry | {"url": "https://host"} if "${" in str(entry.get("url")) else entry
    if problem := McpServer(name, checked, cwd=root, variables=unset).problem:
        raise ConfigError(f"{name} {problem}")
    if refusal := server_refusal(name, entry, load_settings(cwd).claude):
        raise ConfigError(f"{name} cannot be added: {refusal}")
    path = _path(root, scope)
    if name in _servers(path):
        raise ConfigError(f"{path} already has a server {name}: remove it first")
    _put(root, scope, name, entry)
    advice = " It starts once you run `treadle trust`." if scope == "project" else ""
    return f"Added {name} to {path}.{advice}"


def remove_server(cwd: Path, name: str, scope: Scope | None = None) -> str:
    """Remove it from the one scope that has it, and say where. Raises `ConfigError`."""
    root = project_root(cwd.resolve())
    scopes: tuple[Scope, ...] = (scope,) if scope else get_args(Scope)
    holders = [each for each in scopes if name in _servers(_path(root, each))]
    if len(holders) > 1:
        raise ConfigError(f"{name} is in the scopes {' and '.join(holders)}: give --scope")
    if not holders:
        declared = load_settings(cwd).mcp_servers.get(name)
        where = f": it comes from {declared.origin}" if declared else ""
        raise ConfigError(f"there is no server {name!r} that Treadle can remove{where}")
    _put(root, holders[0], name, None)
    return f"Removed {name} from {_path(root, holders[0])}."


def _path(root: Path, scope: Scope) -> Path:
    if scope == "project":
        return root / ".mcp.json"
    return personal_path(root if scope == "local" else None)


def _servers(path: Path) -> dict[str, Any]:
    if (document := Document.read(path)) is None:
        return {}
    return document.convert(document.data.get("mcpServers") or {}, dict[str, Any], "mcpServers")


def _put(root: Path, scope: Scope, name: str, entry: dict[str, Any] | None) -> None:
    if scope != "project":
        save_personal({"mcpServers": {name: entry}}, project=root if scope == "local" else None)
        return
    path = _path(root, scope)
    with locked(path):
        document = Document.read(path) or Document(path, "{}\n")
        text = jsonc.put(document.text, ["mcpServers", name], entry)
        replace_file(path, text.encode(), private=False)
