"""A session's way to the project's servers: which one takes a file, and whether it may run."""

import asyncio
import contextlib
import os
from functools import cached_property
from pathlib import Path

from treadle.coder.access import Access
from treadle.coder.lsp.catalog import Spec
from treadle.coder.lsp.connection import ServerError
from treadle.coder.lsp.pool import Pool
from treadle.coder.lsp.server import Server
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.sandbox.keys import key_variables
from treadle.coder.session import CodingSession

_NEEDS_TRUST = "can run this project's code, so it needs a sandbox or `treadle trust`"


class Client:
    """Chooses, starts and confines the language servers for one session."""

    def __init__(self, session: CodingSession, installed: list[Spec]) -> None:
        self.access = session.get(Access)
        self._session = session
        self._installed = installed
        self._sandbox = session.get(Sandbox)
        self._warming: dict[str, asyncio.Task[None]] = {}
        self._warned: set[str] = set()

    @cached_property
    def pool(self) -> Pool:
        """Made late, so that the project closes it before what the sandbox shares."""
        return self._session.project.shared(Pool, Pool)

    async def server_for(self, path: Path, workspace: Workspace) -> Server:
        """Started if need be. Raises `ServerError` if there is none that may run."""
        specs = [spec for spec in self._installed if path.suffix.lower() in spec.extensions]
        if not specs:
            taken = " ".join(dict.fromkeys(e for spec in self._installed for e in spec.extensions))
            raise ServerError(f"There are language servers only for {taken}. Use grep.")
        for spec in specs:
            if await self._may_run(spec):
                return await self._server(spec, _root_for(path, spec, workspace), workspace)
        raise ServerError(f"{specs[0].name} {_NEEDS_TRUST}")

    async def servers_for_project(self, workspace: Workspace) -> list[Server]:
        """One for each language that is in use, or that the project's root has a marker for."""
        servers: dict[str, Server] = {}
        for spec in self._installed:
            roots = [s.root for s in self.pool.servers if s.spec.name == spec.name]
            roots = [root for root in roots if root.is_relative_to(workspace.root)]
            if any((workspace.root / marker).exists() for marker in spec.root_markers):
                roots.append(workspace.root)
            if roots and spec.extensions[0] not in servers and await self._may_run(spec):
                servers[spec.extensions[0]] = await self._server(spec, roots[-1], workspace)
        return list(servers.values())

    def warm(self, path: Path, workspace: Workspace) -> None:
        """Have the server for a kind of file load the project before the first edit needs it."""

        async def load() -> None:
            with contextlib.suppress(ServerError):
                server = await self.server_for(path, workspace)
                async with server.ready():
                    server.show(path)

        if path.suffix not in self._warming and path.is_relative_to(workspace.root):
            self._warming[path.suffix] = asyncio.create_task(load())

    def warn_once(self, text: str) -> None:
        """Tell the user why edits are not being checked, once for each reason."""
        if text not in self._warned:
            self._warned.add(text)
            self._session.warn(f"Edits are not being checked: {text}. See /lsp.")

    async def describe(self, spec: Spec) -> str:
        """A server's state, for `/lsp`."""
        if not await self._may_run(spec):
            return _NEEDS_TRUST
        show = self._session.workspace.show
        running = [server for server in self.pool.servers if server.spec.name == spec.name]
        states = [f"{server.state} in {show(server.root)}" for server in running]
        confinement = "sandboxed" if await self._sandbox.confines() else "not sandboxed"
        return f"{'; '.join(states) or 'starts when first needed'}, {confinement}"

    async def aclose(self) -> None:
        """Stop any loading that this session started. The servers belong to the project."""
        for task in self._warming.values():
            task.cancel()
        await asyncio.gather(*self._warming.values(), return_exceptions=True)

    async def _may_run(self, spec: Spec) -> bool:
        harmless = not spec.runs_project_code or self._session.settings.trusted
        return harmless or await self._sandbox.confines()

    async def _server(self, spec: Spec, root: Path, workspace: Workspace) -> Server:
        # Trust does not lift the sandbox: the server would run whatever the agent wrote.
        confined = await self._sandbox.confines()

        async def launch() -> tuple[list[str], dict[str, str]]:
            argv = [spec.program, *spec.command[1:]]
            keys = key_variables(self._session.settings)
            environment = {name: value for name, value in os.environ.items() if name not in keys}
            return await self._sandbox.wrap(argv, workspace) if confined else argv, environment

        key = (spec.name, root, (confined, self._session.options.deny))
        return self.pool.get(key, lambda: Server(spec, root, launch))


def _root_for(path: Path, spec: Spec, workspace: Workspace) -> Path:
    """The outermost folder of the workspace that has one of the server's markers."""
    folders = [folder for folder in reversed(path.parents) if folder.is_relative_to(workspace.root)]
    marked = (f for f in folders if any(os.path.exists(f / name) for name in spec.root_markers))
    return next(marked, workspace.root)
