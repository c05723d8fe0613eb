"""Who may ask: the Host, Origin and token checks that come before any route."""

import hmac
import ipaddress
import re

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from treadle.server.refusal import RefusedError, error_response

OPEN_PATH = "/v1/health"


def is_loopback(host: str) -> bool:
    """By its spelling alone. What a name resolves to is up to whoever owns the name."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def split_host(address: str) -> tuple[str, str | None] | None:
    """The host, without IPv6's brackets, and the port if there is one."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?", address, re.ASCII)
    return (match[1] or match[2], match[3]) if match else None


class Gate:
    def __init__(self, app: ASGIApp, token: str, *, allow_remote: bool) -> None:
        self._app = app
        self._token = token.encode()
        self._allow_remote = allow_remote

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        app = self._app
        try:
            self._check_place(request)
            if scope["path"] != OPEN_PATH:
                self._check_token(request)
        except RefusedError as refusal:
            app = error_response(refusal)
        await app(scope, receive, send)

    def _check_place(self, request: Request) -> None:
        """A web page can reach loopback by its own name (DNS rebinding), or across origins."""
        host = request.headers.get("host", "").lower()
        parts = split_host(host)
        if not self._allow_remote and not (parts and is_loopback(parts[0])):
            raise RefusedError(
                "forbidden", "the Host header must name loopback, unless --allow-remote is given"
            )
        origins = {origin.lower() for origin in request.headers.getlist("origin")}
        if origins - {f"http://{host}", f"https://{host}"}:
            raise RefusedError("forbidden", "pages of another origin may not use this server")

    def _check_token(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            # An EventSource cannot set headers.
            is_stream = request.method == "GET" and request.scope["path"].endswith("/events")
            given = request.query_params.get("token", "") if is_stream else ""
        if not hmac.compare_digest(given.strip().encode(errors="replace"), self._token):
            raise RefusedError(
                "unauthorized",
                "send the token that the server printed, as `Authorization: Bearer TOKEN`",
                {"WWW-Authenticate": "Bearer"},
            )
