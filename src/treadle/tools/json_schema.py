"""Checking a call's arguments against a plain JSON Schema."""

import copy
import functools
import itertools
import logging
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from treadle.errors import describe_error
from treadle.llm.messages import Json
from treadle.llm.text import clip

if TYPE_CHECKING:
    from jsonschema import ValidationError

MAX_FAULTS = 10
#: Beside the faults, so many nulls are looked at.
MAX_ERRORS = 1000

#: What JSON Schema calls each kind of value.
JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_log = logging.getLogger(__name__)


def faults(value: Any, schema: Json) -> list[str]:
    """A line for each place where `value` does not fit, ten at most.

    A property that may not be null counts as not given if it is, as strict models mean it.
    """
    errors = _errors(value, schema)
    if nulls := [error.absolute_path for error in errors if _is_null_property(error)]:
        value = copy.deepcopy(value)
        for *parents, key in nulls:
            functools.reduce(operator.getitem, parents, value).pop(key, None)
        errors = _errors(value, schema)
    return [_describe(error) for error in errors[:MAX_FAULTS]]


def _is_null_property(error: "ValidationError") -> bool:
    path = error.absolute_path
    return error.instance is None and bool(path) and isinstance(path[-1], str)


def _errors(value: Any, schema: Json) -> list["ValidationError"]:
    # Imported here, because it takes longer than all the rest of the toolkit.
    from jsonschema import Draft7Validator, Draft202012Validator, validators
    from referencing import Registry

    # An unlabelled schema may use the older way to describe a tuple.
    kinds: list[Any] = [validators.validator_for(schema, Draft202012Validator), Draft7Validator]
    for kind in kinds:
        try:
            # An empty registry keeps a `$ref` from being fetched over the network.
            found = kind(schema, registry=Registry()).iter_errors(value)
            return list(itertools.islice(found, MAX_ERRORS))
        except RecursionError:
            from jsonschema import ValidationError

            return [ValidationError("it is nested too deeply", instance=value)]
        except Exception as error:  # a faulty schema fails in many ways
            failure = error
    _log.warning("A tool's schema is faulty, so it checks nothing: %s", describe_error(failure))
    return []


def _describe(error: "ValidationError") -> str:
    from jsonschema.exceptions import best_match

    error = best_match([error])
    where = _path(error.absolute_path)
    wanted: Any = error.validator_value
    if error.validator == "type" and where:
        types = " or ".join([wanted] if isinstance(wanted, str) else wanted)
        return f"`{where}` must be of type {types}, not {JSON_TYPES.get(type(error.instance))}"
    if error.validator == "enum" and where:
        return f"`{where}` must be one of {', '.join(map(repr, wanted[:20]))}"
    if error.validator == "required":
        name = next(key for key in wanted if error.message.startswith(repr(key)))
        return f"`{_path([*error.absolute_path, name])}` is missing"
    message = clip(error.message, 300)
    return f"`{where}`: {message}" if where else message


def _path(parts: Iterable[str | int]) -> str:
    return "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in parts).removeprefix(".")
