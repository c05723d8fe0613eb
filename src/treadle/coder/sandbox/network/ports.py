"""Loopback ports, joined between sandboxes and the user's machine."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from treadle.coder.access.protected import git_folders
from treadle.coder.sandbox.launcher import listening, wire
from treadle.coder.sandbox.network.sockets import LOOPBACK, Listener, Loopback, Stream, relay
from treadle.coder.sandbox.plain_files import read_plain
from treadle.coder.sandbox.process import Server

#: Variables whose loopback URL is a service that a command will use, rather than start.
_SERVICE_VARIABLE = r"(?i)index|registr|goproxy|mirror|repo|database|redis|_dsn"
#: Files that name registries, in a project or in the home directory.
_SERVICE_FILES = (
    ".cargo/config.toml",
    ".config/go/env",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".m2/settings.xml",
    ".npmrc",
    "uv.toml",
)
_LOOPBACK_URL = r"\w://(?:[^\s/@]{0,512}@)?(?:localhost|127\.0\.0\.1|\[::1\]):(\d{1,5})\b"
_ANY_ADDRESS = ("0.0.0.0", "::")


class Forwarding:
    """Ports of one network that lead to servers in another."""

    def __init__(self, network: Loopback) -> None:
        self._network = network
        self._listeners: dict[int, tuple[Loopback, Listener]] = {}

    async def update(self, wanted: Mapping[int, Loopback]) -> None:
        """Lead each port to the same one in its network, and free the rest.

        A port that is in use here is left to its server.
        """
        for port, (target, listener) in list(self._listeners.items()):
            if wanted.get(port) is not target:
                listener.close()
                del self._listeners[port]
        for port in wanted.keys() - self._listeners.keys():
            with contextlib.suppress(OSError):
                handle = functools.partial(forward, wanted[port], port, LOOPBACK)
                self._listeners[port] = (wanted[port], await self._network.listen(port, handle))

    def close(self) -> None:
        """Free all its ports."""
        while self._listeners:
            self._listeners.popitem()[1][1].close()


async def forward(network: Loopback, port: int, hosts: Iterable[str], client: Stream) -> None:
    """Join a client to the server at this port."""
    await relay(client, await network.connect(port, list(hosts)))


async def publish(user: Loopback, sandbox: Loopback, port: int, hosts: list[str]) -> Listener:
    """Offer a sandbox's server on the user's loopback: at its own port, or else at a free one."""
    handle = functools.partial(forward, sandbox, port, hosts)
    try:
        return await user.listen(port, handle)
    except OSError:
        return await user.listen(0, handle)


def by_port(servers: Iterable[Server]) -> dict[int, list[str]]:
    """The addresses at which each port answers."""
    ports: dict[int, list[str]] = {}
    for host, port in servers:
        ports.setdefault(port, []).extend(LOOPBACK if host in _ANY_ADDRESS else [host])
    return ports


def users_ports() -> set[int]:
    """The ports that servers listen on outside the sandbox. It reads /proc, so use a thread."""
    return {wire.SERVER.unpack(server)[1] for server in listening.sockets().values()}


def named_ports(command: str, environment: Mapping[str, str], root: Path) -> set[int]:
    """The ports of the loopback URLs that a command is likely to use. It reads the disk."""
    urls = ((name, text) for name, text in environment.items() if "://" in text)
    texts = [text for name, text in urls if re.search(_SERVICE_VARIABLE, name)]
    folders = (str(root), os.path.expanduser("~"))
    files = [f"{folder}/{name}" for folder in folders for name in _SERVICE_FILES]
    if not os.access(config := f"{root}/.git/config", os.F_OK):
        config = f"{git_folders(root)[1]}/config"
    ports = {port for text in (command, *texts) for port in _ports_in(text)}
    for file in (file for file in (*files, config) if os.access(file, os.R_OK)):
        with contextlib.suppress(OSError):
            status = os.stat(file)
            ports |= _ports_in_file(file, (status.st_ino, status.st_size, status.st_ctime_ns))
    return ports


def _ports_in(text: str) -> frozenset[int]:
    return frozenset(map(int, re.findall(_LOOPBACK_URL, text))) if "://" in text else frozenset()


@functools.lru_cache(maxsize=64)
def _ports_in_file(file: str, stamp: object) -> frozenset[int]:
    """It is read again only when its `stamp` has changed."""
    return _ports_in((read_plain(os.path.realpath(file)) or b"").decode(errors="replace"))
