"""The stored form of a workflow's state, in which a map's checkpoints each cost the same.

A store rewrites a checkpoint's `state` every time, but only the new part of its `log`. So while a
map is under way, its results and the other values that grow with its list go in the log, once,
and the state says where they belong. That is format 2. Any other checkpoint has format 1: the
whole state, and only the path in the log.
"""

from itertools import islice, takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.checkpoint import Checkpoint
from treadle.llm import Json
from treadle.workflow.state import State, Step

#: The keys and indexes that lead to a place in the state's JSON.
Route = tuple[str | int, ...]
#: The key in a step's memory of the state of the workflow that it runs. While that is running, the
#: value is its `State` itself.
NESTED = "workflow"
#: The fields that hold what nodes took and gave, and how many levels down.
_DEPTHS = {"input": 0, "values": 1, "ended": 1, "ended_earlier": 2, "arrived": 3}


class Packer:
    """Makes the checkpoints of one run, in order."""

    def __init__(self, state: State, latest: Checkpoint | None) -> None:
        self._state = state
        self._log: list[Any] = list(takewhile(_is_name, latest.log if latest else ()))
        self._names = len(self._log)  # how much of the path is in the log
        self._plain = len(self._log)  # how much of the log is the path alone
        #: How much of the log the store has. The caller raises it after each write.
        self.unchanged = len(self._log)
        # By an object's id: the object, which keeps the id its own, its entry, and its size then.
        self._logged: dict[int, tuple[Any, int, int]] = {}
        self._places: list[tuple[Route, int]] = []

    def pack(self, checkpoint: Checkpoint) -> Checkpoint:
        """`checkpoint` with the state as it now is."""
        state = self._state
        if checkpoint.status != "running" or not _is_mapping(state):
            self.unchanged = min(self.unchanged, self._plain)
            self._log = list(state.path)
            self._names = self._plain = len(state.path)
            self._logged = {}
            head = msgspec.to_builtins(replace(state, path=[]))
            return replace(checkpoint, state=head, log=list(self._log))
        self._log += state.path[self._names :]
        self._names = len(state.path)
        self._places = []
        thin = self._thin_state(replace(state, path=[]), ())
        head = msgspec.to_builtins(thin, str_keys=True) | {"logged": self._places}
        return replace(checkpoint, version=2, state=head, log=list(self._log))

    def _thin_state(self, state: State, route: Route) -> State:
        fields = {
            name: self._set_aside(getattr(state, name), depth, (*route, name))
            for name, depth in _DEPTHS.items()
        }
        steps = []
        for index, step in enumerate(state.steps):
            place = (*route, "steps", index)
            arguments = self._set_aside(step.arguments, 1, (*place, "arguments"))
            steps.append(replace(self._thin_step(step, place), arguments=arguments))
        return replace(state, steps=steps, **fields)

    def _thin_step(self, step: Step, route: Route) -> Step:
        memory = step.memory
        if _is_mapping(memory.get(NESTED)):
            thin = self._thin_state(memory[NESTED], (*route, "memory", NESTED))
            memory = memory | {NESTED: thin}
        items = {
            index: self._thin_step(item, (*route, "items", str(index)))
            for index, item in step.items.items()
        }
        if step.outputs:
            self._places.append(((*route, "outputs"), self._log_outputs(step.outputs)))
        return replace(step, memory=memory, items=items, outputs={})

    def _set_aside(self, value: Any, depth: int, route: Route) -> Any:
        """`value`, with None for all that lies `depth` levels down in it, which is logged."""
        if depth == 0:
            if id(value) not in self._logged:
                self._log.append({"value": msgspec.to_builtins(value)})
                self._logged[id(value)] = value, len(self._log) - 1, 0
            self._places.append((route, self._logged[id(value)][1]))
            return None
        if isinstance(value, dict):
            return {k: self._set_aside(v, depth - 1, (*route, k)) for k, v in value.items()}
        return [self._set_aside(v, depth - 1, (*route, i)) for i, v in enumerate(value)]

    def _log_outputs(self, outputs: dict[int, Any]) -> int:
        """Log those that are new, in an entry that points to the one before. Gives its position."""
        unlogged: tuple[Any, int, int] = outputs, -1, 0
        _, position, count = self._logged.get(id(outputs), unlogged)
        if count < len(outputs):
            new = dict(islice(reversed(outputs.items()), len(outputs) - count))
            self._log.append(
                {"outputs": msgspec.to_builtins(new, str_keys=True), "after": position}
            )
            position = len(self._log) - 1
            self._logged[id(outputs)] = outputs, position, len(outputs)
        return position


def unpack(checkpoint: Checkpoint) -> Json:
    """The whole state of a checkpoint of either format, as JSON."""
    state: Json = msgspec.to_builtins(checkpoint.state)  # a copy
    log = checkpoint.log
    for (*route, last), position in state.pop("logged", ()):
        holder: Any = state
        for key in route:
            holder = holder[key]
        if "value" in log[position]:
            holder[last] = msgspec.to_builtins(log[position]["value"])
            continue
        while position >= 0:
            holder[last].update(log[position]["outputs"])
            position = log[position]["after"]
    return state | {"path": list(filter(_is_name, log))}


def _is_name(entry: object) -> bool:
    return isinstance(entry, str)


def _is_mapping(state: object) -> bool:
    """Whether a map has begun and not finished, in this state or in one that is nested in it."""
    steps = state.steps if isinstance(state, State) else ()
    return any(s.items or s.outputs or _is_mapping(s.memory.get(NESTED)) for s in steps)
