"""Every way in which a request fails, and its one JSON form."""

from typing import Literal

from msgspec import Struct
from starlette.responses import Response

from treadle.coder import SessionBusyError
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.llm.text import to_json

Code = Literal[
    "invalid",
    "unauthorized",
    "forbidden",
    "not_found",
    "method_not_allowed",
    "timeout",
    "busy",
    "conflict",
    "too_large",
    "too_many",
    "internal",
    "shutting_down",
]
STATUS: dict[Code, int] = {
    "invalid": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "busy": 409,
    "conflict": 409,
    "too_large": 413,
    "too_many": 429,
    "internal": 500,
    "shutting_down": 503,
}


class Error(Struct):
    """`error` is one line for a person, and `code` is for programs."""

    error: str
    code: Code


class RefusedError(TreadleError):
    """A request is refused. `code` picks the status."""

    def __init__(self, code: Code, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.headers = headers


def error_response(error: Exception) -> Response:
    """The JSON answer for any exception."""
    code = _code_of(error)
    headers = error.headers if isinstance(error, RefusedError) else None
    body = to_json(Error(describe_error(error), code))
    return Response(body, STATUS[code], headers, "application/json")


def _code_of(error: Exception) -> Code:
    match error:
        case RefusedError():
            return error.code
        case SessionBusyError():
            return "busy"
        case ConfigError():
            return "invalid"
        case TreadleError():
            return "conflict"
    return "internal"
