"""Who may ask: the Host, Origin and token checks that come before any route."""

import hmac
import ipaddress
import re
import secrets
import time

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from treadle.server.page import SECURITY_HEADERS, is_page_path
from treadle.server.refusal import RefusedError, error_response

OPEN_PATH = "/v1/health"
SIGN_IN_PATH = "/v1/sign-in"
CODE_SECONDS = 120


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


class Credentials:
    """The token, and a code that stands in for it once.

    The address that a browser is started with shows in `ps`, so it holds the code, not the token.
    """

    def __init__(self, token: str) -> None:
        self.token = token
        self._code = ""
        self._code_expires = 0.0

    def new_code(self) -> str:
        """A code that `redeem` accepts once, within `CODE_SECONDS`."""
        self._code = secrets.token_urlsafe(32)
        self._code_expires = time.monotonic() + CODE_SECONDS
        return self._code

    def redeem(self, code: str) -> str:
        """The token, for the right code. Raises `RefusedError` for any other."""
        if not (_same(code, self._code) and time.monotonic() < self._code_expires):
            raise RefusedError(
                "unauthorized",
                "that code is used or expired: open the link that the server printed",
                {"WWW-Authenticate": "Bearer"},
            )
        self._code_expires = 0
        return self.token


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class AccessCheck:
    """Wraps the application. With `page`, the page's own files need no token."""

    def __init__(self, app: ASGIApp, token: str, *, allow_remote: bool, page: bool) -> None:
        self._app = app
        self._token = token
        self._allow_remote = allow_remote
        self._page = page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SECURITY_HEADERS]
            await send(message)

        request = Request(scope)
        app = self._app
        path = scope["path"]
        try:
            self._check_place(request)
            if not (path in (OPEN_PATH, SIGN_IN_PATH) or (self._page and is_page_path(path))):
                self._check_token(request)
        except RefusedError as refusal:
            app = error_response(refusal)
        await app(scope, receive, send_guarded)

    def _check_place(self, request: Request) -> None:
        """A web page can reach loopback by its own name (DNS rebinding), or across origins."""
        host = request.headers.get("host", "").lower()
        parts = split_host(host)
        if not self._allow_remote and not (parts and is_loopback(parts[0])):
            raise RefusedError(
                "forbidden", "the Host header must name loopback, unless --allow-remote is given"
            )
        origins = {origin.lower() for origin in request.headers.getlist("origin")}
        # An image or a script is fetched with no Origin. Following a link to the page is harmless.
        foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        opens_page = request.headers.get("sec-fetch-dest") == "document"
        if origins - {f"http://{host}", f"https://{host}"} or (foreign and not opens_page):
            raise RefusedError("forbidden", "pages of another origin may not use this server")

    def _check_token(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            # An EventSource cannot set headers.
            is_stream = request.method == "GET" and request.scope["path"].endswith("/events")
            given = request.query_params.get("token", "") if is_stream else ""
        if not _same(given.strip(), self._token):
            raise RefusedError(
                "unauthorized",
                "send the token that the server printed, as `Authorization: Bearer TOKEN`",
                {"WWW-Authenticate": "Bearer"},
            )
