"""The server's life: bind, announce, serve, and end every session cleanly."""

import asyncio
import contextlib
import json
import re
import secrets
import socket
import sys
from collections.abc import Iterator

import uvicorn

from treadle.coder.options import Options
from treadle.coder.project import Project
from treadle.errors import ConfigError, TreadleError
from treadle.server.app import create_app
from treadle.server.connections import BoundedConnection, max_connections, raise_file_limit
from treadle.server.gate import is_loopback, split_host
from treadle.server.sessions import Sessions
from treadle.signals import on_stop_signals

#: How long clients get to read their last events, once every session is closed.
GRACE_SECONDS = 2


async def run_server(
    options: Options, *, address: str, token: str | None, allow_remote: bool, max_sessions: int
) -> None:
    """Serve the current directory until a signal comes. `options` are the sessions' defaults."""
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ConfigError("the token must be ASCII letters, digits and punctuation, and not empty")
    token = token or secrets.token_urlsafe(32)
    raise_file_limit()
    async with contextlib.aclosing(Project()) as project:
        sessions = Sessions(project, options, max_sessions)
        with _listen(address, allow_remote) as listener:
            config = uvicorn.Config(
                create_app(sessions, token, allow_remote=allow_remote),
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
            server = _Server(config, sessions, {"url": _url(listener), "token": token})
            await server.serve([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, sessions: Sessions, ready: dict[str, str]) -> None:
        super().__init__(config)
        self._sessions = sessions
        self._ready = ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            listener.listen(socket.SOMAXCONN)  # those that the kernel holds for us cost no file
        print(json.dumps(self._ready), flush=True)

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
