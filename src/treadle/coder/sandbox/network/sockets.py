"""Listening, connecting and relaying, on the user's loopback or on a sandbox's."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Awaitable, Callable, Sequence

from treadle.coder.sandbox.process import Launcher

LOOPBACK = ("127.0.0.1", "::1")
CHUNK = 1 << 16
#: Of one listener. More are closed at once, so that a command cannot use up Treadle's descriptors.
MAX_CONNECTIONS = 256

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Handler = Callable[[Stream], Awaitable[None]]


class RefusedError(Exception):
    """A rule or the user keeps this host closed. The message says which."""


class Loopback:
    """The loopback network of a launcher's sandbox, or with none the user's own."""

    def __init__(self, launcher: Launcher | None = None) -> None:
        self._launcher = launcher
        #: The proxy's port of a command that has ended. The next one need not wait for a new one.
        self.spare: Listener | None = None

    @property
    def is_private(self) -> bool:
        """Whether it is a sandbox's."""
        return self._launcher is not None

    async def connect(self, port: int, hosts: Sequence[str] = LOOPBACK) -> Stream:
        """Connect to the first of `hosts` that answers. Raises `OSError`."""
        failures = []
        for host in hosts:
            with contextlib.ExitStack() as stack:
                try:
                    made = stack.enter_context(await self._socket(host))
                    await asyncio.get_running_loop().sock_connect(made, (host, port))
                except OSError as error:
                    failures.append(error)
                    continue
                stack.pop_all()
            return await asyncio.open_connection(sock=made)
        raise failures[0]

    async def listen(
        self, port: int, handle: Handler, hosts: Sequence[str] = LOOPBACK
    ) -> "Listener":
        """Listen on IPv4 and, where it exists, IPv6. Port 0 takes a free one.

        Raises `OSError` if either is in use, since `localhost` may mean either.
        """
        bound: list[socket.socket] = []
        with contextlib.ExitStack() as stack:
            for host in hosts:
                try:
                    made = stack.enter_context(await self._socket(host))
                    made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    made.bind((host, port))
                    made.listen(socket.SOMAXCONN)
                except OSError as error:
                    if not bound or error.errno == errno.EADDRINUSE:
                        raise
                    continue
                port = made.getsockname()[1]
                bound.append(made)
            return Listener(bound, handle, stack.pop_all())

    async def _socket(self, host: str) -> socket.socket:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if self._launcher:
            return await self._launcher.make_socket(family)
        # Only with the protocol named does asyncio send small writes without delay.
        made = socket.socket(family, proto=socket.IPPROTO_TCP)
        made.setblocking(False)
        return made


class Listener:
    """A port whose connections go to a handler."""

    def __init__(
        self, sockets: list[socket.socket], handle: Handler, owner: contextlib.ExitStack
    ) -> None:
        self.port: int = sockets[0].getsockname()[1]
        self._handle: Handler | None = handle
        self._owner = owner
        self._sockets = sockets
        self._connections: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        for listening in sockets:
            self._loop.add_reader(listening, self._accept, listening)
            owner.callback(self._loop.remove_reader, listening)

    def close(self) -> None:
        """Free the port at once, and end its connections."""
        self._owner.close()
        for task in self._connections:
            task.cancel()

    def hand_over(self, handle: Handler | None) -> None:
        """End its connections, waiting ones too. New ones go to `handle`, or with None end."""
        self._handle = handle
        for task in self._connections:
            task.cancel()
        for listening in self._sockets:
            with contextlib.suppress(OSError):
                while True:
                    listening.accept()[0].close()

    def _accept(self, listening: socket.socket) -> None:
        try:
            accepted, _ = listening.accept()
        except OSError:
            return
        if self._handle is None or len(self._connections) >= MAX_CONNECTIONS:
            accepted.close()
            return
        self._connections.add(task := asyncio.create_task(self._serve(accepted, self._handle)))
        task.add_done_callback(self._connections.discard)

    async def _serve(self, accepted: socket.socket, handle: Handler) -> None:
        with contextlib.suppress(OSError, EOFError):  # one side has gone
            stream = await asyncio.open_connection(sock=accepted)
            with contextlib.closing(stream[1]):
                await handle(stream)


async def relay(client: Stream, server: Stream) -> None:
    """Copy both ways until both sides have finished, or one fails. Then close `server`."""
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(client[0], server[1]))
            group.create_task(_copy(server[0], client[1]))
    except* OSError:
        pass
    finally:
        server[1].close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while chunk := await reader.read(CHUNK):
        writer.write(chunk)
        await writer.drain()
    if writer.can_write_eof():
        writer.write_eof()
    else:
        writer.close()
