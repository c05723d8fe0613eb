"""The OpenAPI description, made from the operations themselves."""

import functools
import http
import operator
import re
from typing import Any

import msgspec

from treadle import __version__
from treadle.coder import FooterChanged, SessionChanged
from treadle.coder.best_of import RaceChanged
from treadle.coder.follow_ups import QueueChanged
from treadle.coder.undo import FilesChanged, FilesRestored
from treadle.coder.until import AttemptEnd
from treadle.llm import Event, Json
from treadle.runner import events
from treadle.server.bodies import Position
from treadle.server.events import Gap, PermissionResolved, SessionClosed
from treadle.server.gate import OPEN_PATH, SIGN_IN_PATH
from treadle.server.operation import Operation
from treadle.server.refusal import STATUS, Error
from treadle.server.routes import OPERATIONS
from treadle.server.routes.stream import EventStream

_EVENTS = [
    *(getattr(events, name) for name in events.__all__ if getattr(events, name) is not Event),
    *(SessionChanged, FooterChanged, QueueChanged, FilesChanged, FilesRestored),
    *(AttemptEnd, RaceChanged, PermissionResolved, SessionClosed, Gap),
]
_STREAM = (
    "Each frame's data is an `Event` of the components, with `seq` and `session` added. "
    "Later versions may add types and fields."
)
_OVERVIEW_STREAM = "Each frame's data has `sessions`, a list of the `Summary` of the components."
_LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "schema": {"type": "integer", "minimum": 0, "maximum": 2**53},
}


@functools.cache
def describe() -> Json:
    """The whole OpenAPI document."""
    any_event = functools.reduce(operator.or_, _EVENTS)
    kinds: list[Any] = [Error, any_event]
    for operation in OPERATIONS:
        kinds += [kind for kind in operation.gives.values() if kind not in (None, EventStream)]
        kinds += [operation.takes] if operation.takes and operation.method != "GET" else []
    references, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schemas = dict(zip(kinds, references, strict=True))
    paths: dict[str, Json] = {}
    for operation in OPERATIONS:
        methods = paths.setdefault(operation.path, {})
        methods[operation.method.lower()] = _describe_operation(operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Treadle", "version": __version__},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": components | {"Event": schemas[any_event]},
            "responses": {"Error": {"description": "Refused", **_content(schemas[Error])}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_operation(operation: Operation, schemas: dict[Any, Json]) -> Json:
    responses: Json = {}
    for status, kind in operation.gives.items():
        responses[str(status)] = response = {"description": http.HTTPStatus(status).phrase}
        if kind is EventStream:
            about = _STREAM if operation.takes is Position else _OVERVIEW_STREAM
            response |= {"description": about, **_content({}, EventStream.media_type)}
        elif kind:
            response |= _content(schemas[kind])
    responses |= {
        str(status): {"$ref": "#/components/responses/Error"} for status in STATUS.values()
    }
    described: Json = {
        "operationId": operation.handler.__name__,
        "summary": operation.handler.__doc__,
        "parameters": _parameters(operation),
        "responses": responses,
    }
    if operation.takes and operation.method != "GET":
        required = any(field.required for field in msgspec.structs.fields(operation.takes))
        described["requestBody"] = {"required": required, **_content(schemas[operation.takes])}
    if operation.path in (OPEN_PATH, SIGN_IN_PATH):
        described["security"] = []
    return described


def _parameters(operation: Operation) -> list[Json]:
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", operation.path)
    ]
    if operation.takes and operation.method == "GET":
        fields = msgspec.json.schema(operation.takes)["$defs"][operation.takes.__name__]
        parameters += [
            {"name": name, "in": "query", "schema": schema}
            for name, schema in fields["properties"].items()
        ]
    return parameters + [_LAST_EVENT_ID] * (operation.takes is Position)


def _content(schema: Json, media_type: str = "application/json") -> Json:
    return {"content": {media_type: {"schema": schema}}}
