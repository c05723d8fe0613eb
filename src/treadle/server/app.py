"""The ASGI application."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from treadle.errors import TreadleError
from treadle.server.gate import AccessCheck, Credentials
from treadle.server.operation import Call, Operation, json_response
from treadle.server.page import page_routes
from treadle.server.refusal import RefusedError, error_response
from treadle.server.routes import OPERATIONS
from treadle.server.sessions import Sessions

OPENAPI_PATH = "/v1/openapi.json"


def create_app(
    sessions: Sessions, credentials: Credentials, *, allow_remote: bool, page: bool
) -> ASGIApp:
    """Every route behind the checks of who may ask, and with `page` the web page too."""
    paths: dict[str, dict[str, Operation]] = {}
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method] = operation
    routes = [_route(path, methods, sessions) for path, methods in paths.items()]
    app = Starlette(
        routes=[*routes, Route(OPENAPI_PATH, _openapi), *(page_routes() if page else [])],
        exception_handlers=dict.fromkeys([HTTPException, TreadleError, Exception], _refuse),
    )
    app.router.redirect_slashes = False
    app.state.credentials = credentials
    return AccessCheck(app, credentials.token, allow_remote=allow_remote, page=page)


def _route(path: str, methods: dict[str, Operation], sessions: Sessions) -> Route:
    async def endpoint(request: Request) -> Response:
        operation = methods["GET" if request.method == "HEAD" else request.method]
        try:
            return await operation.respond(Call(request, sessions))
        finally:
            # Undo, for one, changes a session without an event, and other clients must hear.
            loaded = sessions.loaded.get(request.path_params.get("id", ""))
            if loaded and operation.method != "GET":
                loaded.tracker.touch(files=True)

    return Route(path, endpoint, methods=list(methods))


async def _openapi(request: Request) -> Response:
    from treadle.server.openapi import describe

    return json_response(describe(), 200)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 405:
        headers = dict(error.headers or {})
        error = RefusedError("method_not_allowed", f"this path takes {headers['Allow']}", headers)
    elif isinstance(error, HTTPException):
        error = RefusedError("not_found", f"there is no such path: {OPENAPI_PATH} lists them")
    return error_response(error)
