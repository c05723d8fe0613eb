"""Where a URL really leads."""

import re

import httpx2
from msgspec import Struct

from treadle.coder.addresses import (
    Address,
    ForbiddenAddressError,
    Resolver,
    addresses_of,
    all_public,
    users_proxy,
)
from treadle.tools import ToolError


class Target(Struct, frozen=True):
    """A URL, with the addresses that its host was found at."""

    url: httpx2.URL
    addresses: list[Address]  # empty if only the proxy can find the host
    proxy: str | None

    @property
    def public(self) -> bool:
        """Whether all those addresses are on the public internet."""
        return all_public(self.addresses)


async def locate(text: str, resolver: Resolver | None = None) -> Target:
    """Look the host up, once: the fetch connects to these addresses and no others."""
    url = _parse(text)
    host = url.raw_host.decode()
    try:
        addresses = await addresses_of(host, resolver)
    except ForbiddenAddressError as error:
        raise ToolError(f"Refused: {error}") from error
    proxy = users_proxy(url.scheme, url.netloc.decode(), addresses)
    if not addresses and proxy is None:
        raise ToolError(f"Cannot find the host {host}. Check the URL.")
    return Target(url, addresses, proxy)


def _parse(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip())
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"That is not a valid URL: {error}") from error
    named = re.fullmatch(rb"[\w.:-]+", url.raw_host)
    if url.scheme not in ("http", "https") or not named or (url.port or 0) > 65535:
        raise ToolError("Give a full URL that starts with http:// or https://.")
    if url.userinfo or "\\" in text.partition("?")[0]:  # parsers disagree on the host of these
        raise ToolError("A URL with a user name or a backslash cannot be fetched.")
    return url
