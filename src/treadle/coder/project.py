"""A directory that sessions work in, and what they share."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from treadle.coder.config.loading import Stack
from treadle.coder.places import project_root, real_path
from treadle.errors import ConfigError


class Closable(Protocol):
    async def aclose(self) -> None: ...


C = TypeVar("C", bound=Closable)


class TempPaths(Protocol):
    """Where the temporary files of a workspace's commands really are."""

    def locate(self, path: str, workspace: "Workspace") -> str:
        """`path`, with `$TMPDIR` or a sandbox's own `/tmp` replaced by the real folder."""

    def holds(self, path: Path, root: Path) -> bool:
        """Whether a resolved path is one of those files."""


class Workspace(Struct, frozen=True):
    """Where one agent works. Every coding tool and seam gets it as `ctx.deps`.

    The main agent and its children share tools and seams, and differ only in this.
    """

    root: Path  # resolved; changes stay below it. A worktree, for an isolated child
    cwd: Path  # resolved; relative paths start here
    agent: str | None = None  # a child's id
    agent_type: str | None = None
    variables: tuple[tuple[str, str], ...] = ()  # added to the environment of its commands
    read_only: bool = False  # its commands may change nothing but temporary files
    temp: "TempPaths | None" = None

    def resolve(self, path: str) -> Path:
        """The real place that a tool's path argument names. Tools and permissions both ask here."""
        if self.temp:
            path = self.temp.locate(path, self)
        if path == "~" or path.startswith("~/"):
            path = os.path.join(Path.home(), path[2:].lstrip("/"))
        return real_path(path if path.startswith("/") else os.path.join(self.cwd, path))

    def show(self, path: Path) -> str:
        """A path as the model and the person should read it."""
        if path == self.cwd:
            return "."
        return str(path).removeprefix(f"{self.cwd}".rstrip("/") + "/")


class Project:
    """The folder that sessions work in, with its settings and the services that they share."""

    def __init__(self, cwd: Path | str = ".") -> None:
        try:
            self.cwd = Path(cwd).resolve(strict=True)
        except OSError as error:
            raise ConfigError(f"cannot work in {cwd}: {error.strerror}") from error
        self.root = project_root(self.cwd)
        self.settings = Stack(self.cwd).merge()
        self._shared: dict[type, Any] = {}
        self._exit = AsyncExitStack()

    def shared(self, kind: type[C], make: Callable[[], C]) -> C:
        """The project's one `kind`, such as its MCP servers. It is closed with the project."""
        if kind not in self._shared:
            self._shared[kind] = resource = make()
            self._exit.push_async_callback(resource.aclose)
        found: C = self._shared[kind]
        return found

    async def aclose(self) -> None:
        """Close the shared services, once no session uses them."""
        await self._exit.aclose()
