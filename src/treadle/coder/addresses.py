"""Where a host name really leads. `web_fetch` and the sandbox's proxy both judge by this."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from treadle.errors import TreadleError
from treadle.tools import in_thread

LOOKUP_SECONDS = 10
Address = IPv4Address | IPv6Address
Resolver = Callable[[str], Awaitable[list[str]]]

#: The clouds' metadata services that lie outside the link-local ranges.
_METADATA = ("100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254")
#: No real server has these. A proxy that intercepts all traffic hands them out for any name.
_STAND_INS = ("198.18.0.0/15", "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24")
_NAT64 = ip_network("64:ff9b::/96")


class ForbiddenAddressError(TreadleError):
    """The host leads somewhere that no rule and no answer opens."""


async def addresses_of(host: str, resolver: Resolver | None = None) -> list[Address]:
    """Look the host up. Connect to these addresses, since a second look-up may give others.

    Empty if it cannot be found. Raises `ForbiddenAddressError`.
    """
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            found = await (resolver or look_up)(host)
    except (OSError, UnicodeError):
        return []
    addresses = [ip_address(address) for address in found]
    for address in addresses:
        if _forbidden(unwrapped(address)):
            raise ForbiddenAddressError(
                f"{host} leads to {address}, a link-local, metadata or multicast address."
            )
    return addresses


def all_public(addresses: Sequence[Address]) -> bool:
    """False for a host that was not found, since the user's proxy may find it to be private."""
    return bool(addresses) and all(unwrapped(address).is_global for address in addresses)


def all_stand_ins(addresses: Sequence[Address]) -> bool:
    """Whether the look-up says nothing of where the host is, since a proxy will decide that."""
    ranges = list(map(ip_network, _STAND_INS))
    return bool(addresses) and all(any(unwrapped(a) in each for each in ranges) for a in addresses)


def users_proxy(scheme: str, authority: str, addresses: Sequence[Address]) -> str | None:
    """The URL of the proxy that the environment names for this `HOST[:PORT]`, if any."""
    import urllib.request

    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(scheme) or proxies.get("all")
    local = any(address.is_loopback for address in addresses)
    if not proxy or local or urllib.request.proxy_bypass(authority):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if any; else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


async def look_up(host: str) -> list[str]:
    """The system's resolver."""
    found = await in_thread(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _forbidden(address: Address) -> bool:
    special = address.is_link_local or address.is_multicast or address.is_unspecified
    return special or str(address) in _METADATA
