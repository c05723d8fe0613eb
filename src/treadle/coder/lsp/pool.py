"""A project's running servers, which all of its sessions share."""

import asyncio
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from treadle.coder.lsp.server import Server

MAX_SERVERS = 8
MAX_STARTS = 3

#: A server's name, its root, and whatever else must be equal for two sessions to share it.
Key = tuple[str, Path, object]


class Pool:
    """At most `MAX_SERVERS` servers. The least recently used makes way for a new one."""

    def __init__(self) -> None:
        self._servers: dict[Key, Server] = {}  # the least recently used first
        self._failures: Counter[Key] = Counter()
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def servers(self) -> list[Server]:
        """Those that have been started, whether or not they have since failed."""
        return list(self._servers.values())

    def get(self, key: Key, start: Callable[[], Server]) -> Server:
        """A server that failed is started again, up to a limit; after it, it stays failed."""
        server = self._servers.pop(key, None)
        if server and server.failure and self._failures[key] < MAX_STARTS - 1:
            self._failures[key] += 1
            self._dismiss(server)
            server = None
        for other in [k for k, known in self._servers.items() if not known.root.is_dir()]:
            self._dismiss(self._servers.pop(other))  # its worktree is gone
        if len(self._servers) >= MAX_SERVERS:
            self._dismiss(self._servers.pop(next(iter(self._servers))))
        self._servers[key] = server = server or start()
        return server

    def expect_changes(self) -> None:
        """Have every server look for changed files before it next answers."""
        for server in self._servers.values():
            server.watch.expect_changes()

    async def reset(self) -> None:
        """Stop them all. Whoever needs one next starts it afresh."""
        self._failures.clear()
        while self._servers:
            self._dismiss(self._servers.popitem()[1])
        if self._closing:
            await asyncio.wait(self._closing)

    async def aclose(self) -> None:
        """Stop them all."""
        await self.reset()

    def _dismiss(self, server: Server) -> None:
        self._closing.add(task := asyncio.create_task(server.aclose()))
        task.add_done_callback(self._closing.discard)
