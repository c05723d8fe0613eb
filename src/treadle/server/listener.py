"""The server's life: bind, announce, serve, and end every session cleanly."""

import asyncio
import contextlib
import functools
import json
import os
import re
import secrets
import socket
import sys
import urllib.parse
import zlib
from collections.abc import Awaitable, Callable, Iterator

import uvicorn
from msgspec import Struct

from treadle.browser import open_browser
from treadle.coder import Options, Project
from treadle.errors import ConfigError, TreadleError
from treadle.server.app import create_app
from treadle.server.connections import BoundedConnection, max_connections, raise_file_limit
from treadle.server.gate import Credentials, is_loopback, split_host
from treadle.server.sessions import Sessions
from treadle.signals import on_stop_signals

#: How long clients get to read their last events, once every session is closed.
GRACE_SECONDS = 2


#: The page's default ports. A project always gets the same one, and so finds its drafts again.
PAGE_PORTS = range(21000, 23000)


class Page(Struct, frozen=True):
    """How to offer the web page."""

    open: Callable[[str], None] | None = open_browser  # is given a link that signs in once
    prepare: Callable[[Sessions], Awaitable[None]] | None = None  # runs before the server is ready


async def run_server(
    options: Options,
    *,
    address: str | None,
    token: str | None,
    allow_remote: bool,
    max_sessions: int,
    page: Page | None = None,
) -> None:
    """Serve the current directory until a signal comes. `options` are the sessions' defaults.

    With no `address` it listens on loopback, at a port of the project's own. With `page` it also
    serves the web page, and prints a link to that in place of the JSON line.
    """
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ConfigError("the token must be ASCII letters, digits and punctuation, and not empty")
    credentials = Credentials(token or secrets.token_urlsafe(32))
    os.environ.pop("TREADLE_SERVER_TOKEN", None)  # or the agent's commands would inherit it
    raise_file_limit()
    async with contextlib.aclosing(Project()) as project:
        sessions = Sessions(project, options, max_sessions, watched=page is not None)
        listener = _listen(address, allow_remote) if address is not None else _listen_for(project)
        with listener:
            config = uvicorn.Config(
                create_app(sessions, credentials, allow_remote=allow_remote, page=bool(page)),
                lifespan="off",
                ws="none",
                http=BoundedConnection,
                # This many are accepted at once, before any of them is counted against the limit.
                backlog=max(min(max_connections() // 8, 100), 1),
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=75,  # clients give up an idle connection before we do
                log_level="error",
                access_log=False,  # a query may hold the token
            )
            announce = functools.partial(_announce, _url(listener), credentials, page)
            async with contextlib.aclosing(sessions):
                if page and page.prepare:
                    await page.prepare(sessions)
                await _Server(config, sessions, announce).serve([listener])


def _announce(url: str, credentials: Credentials, page: Page | None) -> None:
    if page is None:
        print(json.dumps({"url": url, "token": credentials.token}), flush=True)
        return
    # A fragment is never sent to a server, so the secret reaches no log and no proxy.
    print(f"{url}/#token={urllib.parse.quote(credentials.token, safe='')}", flush=True)
    print("That link is as good as your shell, so keep it private. Ctrl+C stops.", file=sys.stderr)
    if page.open:
        page.open(f"{url}/#code={credentials.new_code()}")


class _Server(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, sessions: Sessions, announce: Callable[[], None]
    ) -> None:
        super().__init__(config)
        self._sessions = sessions
        self._announce = announce

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(socket.SOMAXCONN)  # those that the kernel holds for us cost no file
        self._announce()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Sessions first, so that streams end with `done` and `session_closed`."""
        await self._sessions.aclose()
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._drop_clients)
        await super().shutdown(sockets)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The first signal ends the server cleanly. A second does not wait."""
        main = asyncio.current_task()
        assert main is not None

        def stop() -> None:
            if self.should_exit:
                main.cancel()
            self.should_exit = True

        on_stop_signals(stop)
        yield

    def _drop_clients(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def _listen_for(project: Project) -> socket.socket:
    """At the project's own port, or if that is taken at any free one."""
    port = PAGE_PORTS[zlib.crc32(os.fsencode(project.root)) % len(PAGE_PORTS)]
    try:
        return _listen(f"127.0.0.1:{port}", allow_remote=False)
    except TreadleError:
        return _listen("127.0.0.1:0", allow_remote=False)


def _listen(address: str, allow_remote: bool) -> socket.socket:
    host, port = split_host(address) or ("", None)
    if port is None or int(port) > 65535:
        raise ConfigError(f"--addr takes HOST:PORT, such as 127.0.0.1:4096, not {address!r}")
    if not is_loopback(host):
        if not allow_remote:
            raise ConfigError(f"{host} is not loopback: add --allow-remote to serve other machines")
        print("treadle: traffic is not encrypted: put a tunnel or TLS in front", file=sys.stderr)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio turns off Nagle's delay only on sockets that name their protocol.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, int(port)))
        listener.listen()
    except OSError as error:
        listener.close()
        raise TreadleError(
            f"cannot listen on {address}: {error.strerror}. With port 0, --addr picks a free one"
        ) from error
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
