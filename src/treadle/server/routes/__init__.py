"""The operations under `/v1`."""

from treadle.server.routes import changes, commands, lifecycle, permissions, project, stream, turns

_MODULES = (project, lifecycle, turns, changes, stream, permissions, commands)
OPERATIONS = [operation for module in _MODULES for operation in module.operations]
