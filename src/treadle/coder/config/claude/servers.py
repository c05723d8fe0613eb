"""Claude Code's files of MCP servers, as layers."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from treadle.coder.config.document import Document, read_bytes
from treadle.coder.config.layer import Layer, add_servers, present, read_servers
from treadle.errors import ConfigError

MAX_STATE_BYTES = 500_000_000


class _Servers(Struct, rename="camel"):
    mcp_servers: dict[str, Any] | None = None
    disabled_mcp_servers: list[str] | None = None
    disabled_mcpjson_servers: list[str] | None = None


class _State(_Servers):
    projects: dict[str, Raw] | None = None  # megabytes of history, left undecoded


def servers_layer(document: Document, *, shared: bool) -> Layer:
    """A project's `.mcp.json`, or another file of that shape."""
    layer = Layer(origin=str(document.path), shared=shared, claude=True)
    read_servers(document, layer)
    if "mcpServers" not in document.data and (keys := list(present(document.data))):
        layer.warnings.append(document.at(keys[:1], 'servers belong under "mcpServers"'))
    return layer


def state_layer(path: Path, root: Path, cwd: Path) -> Layer | None:
    """The servers in `~/.claude.json`. It holds no restriction, so a fault in it only warns."""
    layer = Layer(origin=str(path), shared=False, claude=True)
    try:
        if (state := _read_state(path)) is None:
            return None
        entries = (raw for key in (str(root), str(cwd)) if (raw := (state.projects or {}).get(key)))
        for part in (state, *(msgspec.json.decode(raw, type=_Servers) for raw in entries)):
            skipped = add_servers(layer, present(part.mcp_servers or {}))
            layer.warnings += (f"{path}: {complaint}" for complaint in skipped.values())
            layer.no_servers += part.disabled_mcp_servers or []
            layer.no_servers += part.disabled_mcpjson_servers or []
    except (ConfigError, msgspec.DecodeError, UnicodeError) as error:
        cause = error if isinstance(error, ConfigError) else f"{path}: {error}"
        layer.warnings.append(f"Claude's MCP servers were not loaded. {cause}")
    return layer


def _read_state(path: Path) -> _State | None:
    if (data := read_bytes(path, MAX_STATE_BYTES)) is None:
        return None
    try:
        return msgspec.json.decode(data, type=_State)
    except (msgspec.DecodeError, UnicodeError):  # edited by hand, or holding half an emoji
        document = Document.read(path, MAX_STATE_BYTES)
    if document is None:
        return None

    def needed(holder: Any) -> Any:
        fields = _Servers.__struct_encode_fields__
        return {key: holder.get(key) for key in fields} if isinstance(holder, dict) else {}

    projects = document.convert(document.data.get("projects") or {}, dict[str, Any], "projects")
    kept = needed(document.data) | {"projects": {k: needed(v) for k, v in projects.items()}}
    return msgspec.json.decode(msgspec.json.encode(kept), type=_State)
