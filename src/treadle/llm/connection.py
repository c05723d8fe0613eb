"""One HTTP/1.1 connection: asyncio moves the bytes, and h11 speaks the protocol."""

import asyncio
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from typing import Any, cast

import h11

IDLE_SECONDS = 60.0
MAX_HEAD_BYTES = 100 * 2**10
NEXT_ADDRESS_SECONDS = 0.25  # before a host's other addresses are tried too


class TransportError(Exception):
    """A connection failed, or what came over it is not HTTP."""


class Connection(asyncio.Protocol):
    """Unlike asyncio's streams, it hands over what arrived before a reset, such as a 413."""

    def __init__(self) -> None:
        self._transport: asyncio.Transport
        self._http = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._unread: deque[bytes] = deque()
        self._changed = asyncio.Event()
        self._ended = False  # nothing more will arrive
        self._closed = False
        self._error: Exception | None = None
        self._idle_since = 0.0

    @classmethod
    async def to(cls, host: str, port: int, tls: ssl.SSLContext | None) -> "Connection":
        _, connection = await asyncio.get_running_loop().create_connection(
            cls, host, port, ssl=tls, happy_eyeballs_delay=NEXT_ADDRESS_SECONDS
        )
        return connection

    async def tunnel(
        self, host: str, port: int, tls: ssl.SSLContext, headers: Mapping[str, str]
    ) -> None:
        """Have the proxy at the other end pass TLS through to `host`."""
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        head = await self.request("CONNECT", target, {"host": target, **headers})
        if not 200 <= head.status_code < 300:
            reason = head.reason.decode("ascii", "ignore")
            raise TransportError(f"the proxy answered {head.status_code} {reason}".rstrip())
        self._http = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._unread.clear()  # nothing sent in the clear may pass for the server's reply
        loop = asyncio.get_running_loop()
        secured = await loop.start_tls(self._transport, self, tls, server_hostname=host)
        self._transport = cast(asyncio.Transport, secured)

    async def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes = b""
    ) -> h11.Response:
        """Returns at the head of the reply."""
        fields = [(name.encode(), value.encode()) for name, value in headers.items()]
        try:
            head = h11.Request(method=method, target=target.encode(), headers=fields)
        except h11.LocalProtocolError:  # its own message would quote a key
            raise TransportError("the URL or a header holds a character that HTTP bans") from None
        self._transport.write(self._http.send(head))  # whole, or each line would be a packet
        for event in (h11.Data(data=body), h11.EndOfMessage()):
            for piece in self._http.send_with_data_passthrough(event) or ():
                self._transport.write(memoryview(piece))  # a long history is not copied
        while not isinstance(reply := await self._next_event(), h11.Response):
            if not isinstance(reply, h11.InformationalResponse):
                raise TransportError("the server did not answer the request")
        return reply

    async def body(self) -> AsyncGenerator[bytes]:
        """All that has arrived comes as one piece, so a reader that is behind catches up."""
        while True:
            arrived = bytearray()
            try:
                while isinstance(event := self._parse(), h11.Data):
                    arrived += event.data
            except TransportError:
                if arrived:
                    yield bytes(arrived)
                raise
            if arrived:
                yield bytes(arrived)
            if event is not h11.NEED_DATA:
                return
            self._http.receive_data(await self._receive())

    def rest(self) -> bool:
        """Make ready for another request. False if this one's end does not allow that."""
        http = self._http
        finished = http.our_state is http.their_state is h11.DONE and not http.trailing_data[0]
        if not finished or self._ended:
            return False
        http.start_next_cycle()
        self._idle_since = time.monotonic()
        return True

    @property
    def is_stale(self) -> bool:
        expired = time.monotonic() - self._idle_since > IDLE_SECONDS
        return expired or self._ended or bool(self._unread)

    def close(self) -> None:
        if not self._closed:
            self._transport.abort()

    async def _next_event(self) -> Any:
        while (event := self._parse()) is h11.NEED_DATA:
            self._http.receive_data(await self._receive())
        return event

    def _parse(self) -> Any:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            hung_up = self._ended and self._http.trailing_data[1]
            raise TransportError("the server hung up" if hung_up else str(error)) from None

    async def _receive(self) -> bytes:
        """Empty at the end."""
        while not self._unread:
            if self._error:
                raise TransportError(str(self._error)) from self._error
            if self._ended:
                return b""
            self._changed.clear()
            self._transport.resume_reading()
            await self._changed.wait()
        return self._unread.popleft()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._unread:  # the reader is behind, so the server must wait
            self._transport.pause_reading()
        self._unread.append(data)
        self._changed.set()

    def eof_received(self) -> None:
        self._ended = True
        self._changed.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._error = None if self._ended else exc
        self._ended = self._closed = True
        self._changed.set()
