"""The proxy that a command sees: plain HTTP, CONNECT and SOCKS5, all on one port."""

import asyncio
import contextlib
import re
import struct
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from urllib.parse import urlsplit

import h11

from treadle.coder.sandbox.network.sockets import CHUNK, RefusedError, Stream, relay
from treadle.coder.sandbox.network.upstream import Route

#: Takes a host, a port, and whether a tunnel is wanted. Raises `RefusedError` or `OSError`.
Opener = Callable[[str, int, bool], Awaitable[Route]]

_HOP_BY_HOP = (
    b"connection",
    b"keep-alive",
    b"proxy-authorization",
    b"proxy-connection",
    b"upgrade",
)
_SOCKS_REFUSED = 2
_SOCKS_UNREACHABLE = 4
_SOCKS_UNSUPPORTED = 7


async def serve(client: Stream, open_route: Opener) -> None:
    """Answer one connection."""
    first = await client[0].readexactly(1)
    try:
        if first == b"\x05":
            await _serve_socks(client, open_route)
        else:
            await _serve_http(client, first, open_route)
    except RefusedError as error:
        refuse(client, str(error))
    except OSError as error:
        _answer(client, "502 Bad Gateway", f"Treadle's sandbox could not connect: {error}")
    except (h11.ProtocolError, ValueError) as error:
        _answer(client, "400 Bad Request", f"Treadle's sandbox cannot pass this on: {error}")


def refuse(client: Stream, reason: str) -> None:
    """Tell an HTTP client that it may not connect. Most do not retry after this status."""
    _answer(client, "403 Blocked by Treadle's sandbox", reason)


def _answer(client: Stream, status: str, text: str) -> None:
    body = f"{text}\n".encode(errors="replace")
    head = f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {len(body)}\r\n"
    if not client[1].is_closing():
        client[1].write(f"{head}Connection: close\r\n\r\n".encode() + body)


def _host(name: str) -> str:
    """In the one spelling that rules are matched against, and that is safe to pass on."""
    with contextlib.suppress(ValueError):
        if "%" not in name:
            return str(ip_address(name))
    name = name.lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name):
        raise ValueError("that is not a host's name")
    return name


async def _serve_socks(client: Stream, open_route: Opener) -> None:
    reader, writer = client

    def reply(code: int) -> None:
        writer.write(bytes([5, code, 0, 1]) + bytes(6))

    await reader.readexactly((await reader.readexactly(1))[0])  # the ways to sign in
    writer.write(b"\x05\x00")
    _, command, _, kind = await reader.readexactly(4)
    if kind == 3:
        name = (await reader.readexactly((await reader.readexactly(1))[0])).decode("latin-1")
    else:
        name = str(ip_address(await reader.readexactly(4 if kind == 1 else 16)))
    (port,) = struct.unpack("!H", await reader.readexactly(2))
    if command != 1:
        return reply(_SOCKS_UNSUPPORTED)
    try:
        route = await open_route(_host(name), port, True)
    except RefusedError:
        return reply(_SOCKS_REFUSED)
    except (OSError, ValueError):
        return reply(_SOCKS_UNREACHABLE)
    reply(0)
    return await relay(client, route.stream)


async def _serve_http(client: Stream, received: bytes, open_route: Opener) -> None:
    near = h11.Connection(h11.SERVER)
    near.receive_data(received)
    request = await _next_event(near, client)
    if not isinstance(request, h11.Request):
        return
    tunnel = request.method == b"CONNECT"
    target = request.target.decode("latin-1")
    url = urlsplit(f"//{target}" if tunnel else target)
    if not tunnel and url.scheme != "http":
        raise ValueError("a proxy needs CONNECT, or a full http:// URL")
    host = _host(url.hostname or "")
    route = await open_route(host, url.port or (443 if tunnel else 80), tunnel)
    if tunnel:
        client[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        route.stream[1].write(near.trailing_data[0])
        await relay(client, route.stream)
        return
    # The target is built anew, so that the next proxy cannot read another host into it.
    place = (f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else "")
    path = (url.path or "/") + (f"?{url.query}" if "?" in target else "")
    headers = [(b"Host", place.encode()), *_passed_on(request, b"host")]
    if route.proxy_headers is not None:
        path = f"http://{place}{path}"
        headers += route.proxy_headers
    with contextlib.closing(route.stream[1]):
        forwarded = h11.Request(method=request.method, target=path, headers=headers)
        await _exchange(forwarded, near, client, route.stream)


async def _exchange(
    request: h11.Request, near: h11.Connection, client: Stream, server: Stream
) -> None:
    """One request and its answer. A second on the same connection could be for another host."""
    far = h11.Connection(h11.CLIENT)

    async def send_body() -> None:
        with contextlib.suppress(OSError, h11.ProtocolError):
            while not isinstance(event := await _next_event(near, client), h11.ConnectionClosed):
                await _send(far, server, event)
                if isinstance(event, h11.EndOfMessage):
                    return

    await _send(far, server, request)
    sending = asyncio.create_task(send_body())
    try:
        while near.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event = await _next_event(far, server)
            if isinstance(event, h11.Response):
                headers = _passed_on(event)
                event = h11.Response(
                    status_code=event.status_code, reason=event.reason, headers=headers
                )
            await _send(near, client, event)
    except (OSError, h11.ProtocolError) as error:
        if near.our_state is h11.SEND_RESPONSE:  # else the client sees its answer break off
            raise OSError(str(error)) from error
    finally:
        sending.cancel()


def _passed_on(message: h11.Request | h11.Response, *also: bytes) -> list[tuple[bytes, bytes]]:
    dropped = [*_HOP_BY_HOP, *also]
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.append(b"content-length")  # with both, two parsers may disagree on the body's end
    kept = [header for header in message.headers.raw_items() if header[0].lower() not in dropped]
    return [*kept, (b"Connection", b"close")]


async def _next_event(connection: h11.Connection, stream: Stream) -> h11.Event:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await stream[0].read(CHUNK))
    assert isinstance(event, h11.Event)
    return event


async def _send(connection: h11.Connection, stream: Stream, event: h11.Event) -> None:
    stream[1].write(connection.send(event) or b"")
    await stream[1].drain()
