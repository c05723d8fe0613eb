"""The servers that settings declare, held to the coding agent's trust and image checks."""

import asyncio
from pathlib import Path

from treadle.coder.config import Declared, still_trusted
from treadle.coder.files.images import load_image
from treadle.coder.output import shorten
from treadle.coder.places import config_dir
from treadle.coder.project import Project
from treadle.errors import ConfigError
from treadle.mcp import McpServer

_PROJECT_VARIABLES = ("TREADLE_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "workspaceFolder")


class DeclaredServer(McpServer):
    def __init__(self, name: str, declared: Declared, project: Project) -> None:
        self.declared = declared
        self._root = project.root
        origin = Path(declared.origin)
        super().__init__(
            name,
            declared.value,
            cwd=origin.parent if origin.name == ".mcp.json" else project.root,
            variables=dict.fromkeys(_PROJECT_VARIABLES, str(project.root)),
            token_folder=config_dir() / "mcp-auth",
        )

    def check_start(self) -> None:
        if not still_trusted(self.declared):
            raise ConfigError(
                "its script has changed since you trusted it. "
                "Run `treadle trust`, then start Treadle again"
            )

    def shorten(self, text: str, limit: int) -> str:
        return shorten(text, limit, self._root)

    def check_image(self, data: bytes, kind: str) -> None:
        load_image(data, kind, "It")


class ProjectServers:
    """One process or connection for each server, however many sessions the project has."""

    def __init__(self, project: Project) -> None:
        declared = project.settings.mcp_servers
        self.servers = {name: DeclaredServer(name, declared[name], project) for name in declared}

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self.servers.values()))
