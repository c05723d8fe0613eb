"""Serving the web page's files, and the headers that keep other origins away from every answer."""

import functools
import hashlib
from importlib import resources

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from treadle.server.refusal import RefusedError

PAGE_FOLDER = "/page/"
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
#: Only the page's own files run or load. With trusted types, the browser also refuses to parse any
#: string as HTML, so text from a model or a file could not become markup even by mistake.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types notifier"
)
SECURITY_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-dns-prefetch-control", b"off"),
]


def is_page_path(path: str) -> bool:
    """The page's files hold no secret, and load before the browser has the token."""
    return path == "/" or path.startswith(PAGE_FOLDER)


def page_routes() -> list[Route]:
    """The routes of the page and of its files."""
    return [Route("/", _serve), Route(f"{PAGE_FOLDER}{{name}}", _serve)]


async def _serve(request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    if name not in _files():
        raise RefusedError("not_found", "the page has no such file")
    content, tag = _files()[name]
    headers = {"Cache-Control": "no-cache", "ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[name.rpartition(".")[2]])


@functools.cache
def _files() -> dict[str, tuple[bytes, str]]:
    """All are read at once, so that an upgrade under a running server cannot mix two versions."""
    found = {}
    for file in (resources.files("treadle.server") / "static").iterdir():
        if file.name.rpartition(".")[2] in _TYPES:
            content = file.read_bytes()
            found[file.name] = (content, f'"{hashlib.sha256(content).hexdigest()[:20]}"')
    return found
