"""An operation is declared once: routing, parsing and the OpenAPI description all read that."""

import asyncio
import codecs
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from treadle.llm.text import to_json
from treadle.server.loaded import LoadedSession
from treadle.server.refusal import RefusedError
from treadle.server.sessions import Sessions

MAX_BODY_BYTES = 8 << 20
BODY_SECONDS = 60
SESSION = "/v1/sessions/{id}"

T = TypeVar("T")


class Call(Struct):
    """A request, with the server's sessions."""

    request: Request
    sessions: Sessions

    @property
    def loaded(self) -> LoadedSession:
        """The session that the path names."""
        return self.sessions[self.request.path_params["id"]]


Handler = Callable[..., Awaitable[Any]]


class Operation(Struct, frozen=True):
    """Its handler takes the `Call`, then the parsed `takes` if there is one, and its docstring is
    the summary. It returns a `Response`, or a value whose type picks the status in `gives`.
    """

    method: str
    path: str
    handler: Handler
    takes: type[Struct] | None  # the query of a GET, else the body
    gives: Mapping[int, type | None]

    async def respond(self, call: Call) -> Response:
        """Parse the request, run the handler, and encode what it returns."""
        arguments = [await self._parse(call.request, self.takes)] if self.takes else []
        value = await self.handler(call, *arguments)
        if isinstance(value, Response):
            return value
        kind = None if value is None else type(value)
        return json_response(value, next(s for s, given in self.gives.items() if given is kind))

    async def _parse(self, request: Request, kind: type[Struct]) -> Struct:
        if self.method == "GET":
            return parse_text(dict(request.query_params), kind, "the query")
        data = (await _read_body(request)).removeprefix(codecs.BOM_UTF8).strip()
        try:
            return msgspec.json.decode(data or b"{}", type=kind)
        except msgspec.ValidationError as error:
            raise RefusedError("invalid", f"the body is wrong: {error}") from error
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise RefusedError("invalid", f"the body is not JSON: {error}") from error


class Operations(list[Operation]):
    """A module's routes."""

    def add(
        self,
        method: str,
        path: str,
        gives: Mapping[int, type | None],
        takes: type[Struct] | None = None,
    ) -> Callable[[Handler], Handler]:
        """A decorator that registers a handler. `gives` maps each status to its body's type."""

        def register(handler: Handler) -> Handler:
            self.append(Operation(method, path, handler, takes, gives))
            return handler

        return register


def json_response(value: object, status: int) -> Response:
    """`value` as JSON that is never cached, or an empty body for None."""
    if value is None:
        return Response(status_code=status)
    return Response(to_json(value), status, {"Cache-Control": "no-store"}, "application/json")


def parse_text(values: Mapping[str, str], kind: type[T], where: str) -> T:
    """Convert a query or a header. Raises `RefusedError`, naming `where`, if it is wrong."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise RefusedError("invalid", f"{where} is wrong: {error}") from error


async def _read_body(request: Request) -> bytes:
    too_large = RefusedError("too_large", f"the body is over {MAX_BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    data = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                data += chunk
                if len(data) > MAX_BODY_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise RefusedError("timeout", f"the body did not arrive in {BODY_SECONDS} s") from None
    return bytes(data)
