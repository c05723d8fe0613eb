"""Connecting to a host that has been allowed, directly or through the user's own proxy."""

import asyncio
import base64
import struct
from urllib.parse import SplitResult, unquote, urlsplit

from msgspec import Struct

from treadle.coder.addresses import Address, users_proxy
from treadle.coder.sandbox.network.sockets import Stream

CONNECT_SECONDS = 30
#: How long an address gets before the next is tried beside it.
_STAGGER_SECONDS = 0.25
_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Route(Struct, frozen=True):
    """A connection towards a host."""

    stream: Stream
    #: If set, `stream` leads to an HTTP proxy, which needs the full URL and these headers.
    proxy_headers: list[tuple[bytes, bytes]] | None = None


def authority(host: str, port: int) -> str:
    """`HOST:PORT`, as a URL has it."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def connect(host: str, port: int, addresses: list[Address], *, tunnel: bool) -> Route:
    """Without `tunnel` the caller sends a plain HTTP request. Raises `OSError`, with the cause."""
    scheme = "https" if tunnel and port != 80 else "http"
    proxy = users_proxy(scheme, authority(host, port), addresses)
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            if proxy:
                return await _through(urlsplit(proxy), host, port, tunnel)
            if not addresses:
                raise OSError("there is no such host")
            return Route(await _first_to_answer(addresses, port))
    except TimeoutError:
        raise OSError(f"there was no answer in {CONNECT_SECONDS} s") from None
    except (ValueError, EOFError, asyncio.LimitOverrunError) as error:
        raise OSError("your proxy's address or answer is not valid") from error


async def _first_to_answer(addresses: list[Address], port: int) -> Stream:
    """An address that drops packets, as broken IPv6 does, must not hold up the others."""
    waiting = list(addresses)
    attempts: set[asyncio.Task[Stream]] = set()
    failure = None
    try:
        while waiting or attempts:
            if waiting:
                opening = asyncio.open_connection(str(waiting.pop(0)), port)
                attempts.add(asyncio.create_task(opening))
            done, attempts = await asyncio.wait(
                attempts, timeout=_STAGGER_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            streams = [task.result() for task in done if not task.exception()]
            for _, spare in streams[1:]:
                spare.close()
            if streams:
                return streams[0]
            failure = next((task.exception() for task in done), failure)
    finally:
        for task in attempts:
            task.cancel()
    assert failure is not None
    raise failure


async def _through(proxy: SplitResult, host: str, port: int, tunnel: bool) -> Route:
    if proxy.scheme not in _PROXY_PORTS or not proxy.hostname:
        raise OSError(f"your proxy must be one of {', '.join(_PROXY_PORTS)}, not {proxy.scheme}")
    context = None
    if proxy.scheme == "https":
        import ssl

        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    place = (proxy.hostname, proxy.port or _PROXY_PORTS[proxy.scheme])
    try:
        stream = await asyncio.open_connection(*place, ssl=context)
    except OSError as error:
        raise OSError(f"your proxy at {authority(*place)} does not answer: {error}") from error
    user = unquote(proxy.username or "").encode()
    password = unquote(proxy.password or "").encode()
    basic = b"Basic " + base64.b64encode(user + b":" + password)
    headers = [(b"Proxy-Authorization", basic)] if user else []
    try:
        if proxy.scheme.startswith("socks"):
            await _socks_handshake(stream, host, port, user, password)
        elif tunnel:
            await _connect_handshake(stream, authority(host, port), headers)
        else:
            return Route(stream, headers)
    except BaseException:
        stream[1].close()
        raise
    return Route(stream)


async def _connect_handshake(
    stream: Stream, target: str, headers: list[tuple[bytes, bytes]]
) -> None:
    reader, writer = stream
    lines = [f"CONNECT {target} HTTP/1.1".encode(), f"Host: {target}".encode()]
    lines += [b"%s: %s" % header for header in headers]
    writer.write(b"\r\n".join([*lines, b"", b""]))
    status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].partition(b" ")[2]
    if not status.startswith(b"2"):
        raise OSError(f"your proxy answered {status[:80].decode(errors='replace')}")


async def _socks_handshake(
    stream: Stream, host: str, port: int, user: bytes, password: bytes
) -> None:
    """RFC 1928, and RFC 1929 for the password."""
    reader, writer = stream
    writer.write(b"\x05\x02\x00\x02" if user else b"\x05\x01\x00")
    refused = (await reader.readexactly(2))[1]
    if refused == 2:
        writer.write(bytes([1, len(user), *user, len(password), *password]))
        refused = (await reader.readexactly(2))[1]
    if refused:
        raise OSError("your SOCKS proxy refused the sign-in")
    writer.write(bytes([5, 1, 0, 3, len(host), *host.encode()]) + struct.pack("!H", port))
    _, code, _, kind = await reader.readexactly(4)
    if code:
        raise OSError(f"your SOCKS proxy answered with error {code}")
    length = {1: 4, 4: 16}.get(kind) or (await reader.readexactly(1))[0]
    await reader.readexactly(length + 2)
