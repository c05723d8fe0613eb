"""The operations under `/v1`."""

from treadle.server.routes import (
    changes,
    commands,
    lifecycle,
    messages,
    overview,
    permissions,
    project,
    render,
    stream,
    tasks,
    turns,
    view,
)

_MODULES = (
    project,
    lifecycle,
    turns,
    changes,
    stream,
    permissions,
    commands,
    tasks,
    overview,
    view,
    messages,
    render,
)
OPERATIONS = [operation for module in _MODULES for operation in module.operations]
