"""The servers that settings declare, held to the coding agent's trust and image checks."""

import asyncio
import os
import re
from pathlib import Path

from treadle.coder.config import Declared, Settings, still_trusted
from treadle.coder.files.images import load_image
from treadle.coder.mcp.host import FolderHost
from treadle.coder.output import shorten
from treadle.coder.places import config_dir
from treadle.coder.project import Project
from treadle.coder.sandbox.keys import key_variables
from treadle.errors import ConfigError
from treadle.llm import Image
from treadle.mcp import McpServer, basic_environment

_PROJECT_VARIABLES = ("TREADLE_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "workspaceFolder")


class DeclaredServer(McpServer):
    """A server of the settings, a plugin, an agent or an editor."""

    def __init__(self, name: str, declared: Declared, project: Project, settings: Settings) -> None:
        self.declared = declared
        self._root = project.root
        origin = Path(declared.origin)
        own = dict.fromkeys(_PROJECT_VARIABLES, str(project.root))
        own |= declared.plugin.variables if declared.plugin else {}
        variables = settings.claude.variables | own
        environment = None
        self.unset: list[str] = []  #: variables that its entry names in vain
        if declared.claude:
            # As in Claude Code, it starts even if a variable that it names is unset.
            keys = key_variables(settings)
            inherited = {**os.environ, **variables}
            given = _users_variables(declared) | variables
            environment = {name: value for name, value in given.items() if name not in keys}
            del environment["workspaceFolder"]
            named = re.findall(r"\$\{(?:env:)?([A-Za-z_]\w*)\}", repr(declared.value))
            self.unset = sorted(set(named) - inherited.keys())
            variables |= dict.fromkeys(self.unset, "")
        self.host = FolderHost([project.root])
        super().__init__(
            name,
            declared.value,
            cwd=origin.parent if origin.name == ".mcp.json" else project.root,
            variables=variables,
            token_folder=config_dir() / "mcp-auth",
            host=self.host,
            environment=environment,
        )

    def check_start(self) -> None:
        if not still_trusted(self.declared):
            raise ConfigError(
                "its script has changed since you trusted it. "
                "Run `treadle trust`, then start Treadle again"
            )
        if self.declared.plugin:
            self.declared.plugin.data.mkdir(parents=True, exist_ok=True)

    def shorten(self, text: str, limit: int) -> str:
        return shorten(text, limit, self._root)

    def check_image(self, data: bytes, kind: str) -> Image:
        return load_image(data, kind, "It").images[0]


def _users_variables(declared: Declared) -> dict[str, str]:
    """What a server in Claude's format gets of the user's environment.

    Claude Code gives it all, and a plugin counts on that. Other servers were trusted on the
    understanding that they get no secrets, so they get only those that their entry names.
    """
    if declared.plugin:
        return dict(os.environ)
    named = set(re.findall(r"\w+", repr(declared.value)))
    return basic_environment() | {name: os.environ[name] for name in named & os.environ.keys()}


class ProjectServers:
    """One process or connection for each server, however many sessions the project has."""

    def __init__(self, project: Project, settings: Settings) -> None:
        self.servers = {
            name: DeclaredServer(name, declared, project, settings)
            for name, declared in settings.mcp_servers.items()
        }

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self.servers.values()))
