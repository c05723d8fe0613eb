"""A Python type seen from JSON: its schema, and the way back to a value."""

from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import msgspec

from treadle.llm.messages import Json
from treadle.tools.constraints import libraries_in, pydantic_twin

Validate = Callable[[Any], Any]
_NAMED_SCHEMAS = ("properties", "$defs", "patternProperties")
_DATA = ("default", "enum", "const", "examples", "required")
#: Most parameters have one of these types, in which there is nothing to inspect.
_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Shape:
    """Of a type, or of a plain JSON Schema. It imports pydantic only for a type that needs it."""

    def __init__(self, annotation: Any) -> None:
        self._check: Validate | None = None
        if isinstance(annotation, dict):
            self.schema: Json = annotation
            self._validate: Validate = partial(_fitting, annotation)
        elif isinstance(annotation, list):
            raise TypeError(f"{annotation!r} is no type: for a choice of types, write A | B")
        elif type(annotation) is type and annotation in _PLAIN:
            self.schema = {"type": _PLAIN[annotation]}
            self._validate = partial(msgspec.convert, type=annotation)
        else:
            self._inspect(annotation)

    def _inspect(self, annotation: Any) -> None:
        libraries = libraries_in(annotation)
        order = [_through_msgspec, _through_pydantic]
        if "pydantic" in libraries:
            order.reverse()
        try:
            schema, self._validate = order[0](annotation)
            enforces_all = len(libraries) < 2
        except TypeError:
            import importlib.util

            if importlib.util.find_spec("pydantic") is None:
                raise
            schema, self._validate = order[1](annotation)
            enforces_all = not libraries
        if not enforces_all:
            schema, self._check = _through_pydantic(pydantic_twin(annotation))
        self.schema = _inline(schema)

    def parse(self, value: Any) -> Any:
        """The typed value for a JSON one. Raises `ValueError`, saying where it is wrong."""
        try:
            if self._check:
                self._check(value)
            return self._validate(value)
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        except AssertionError as error:  # in a `__post_init__`; pydantic reads it likewise
            raise ValueError(str(error) or "it fails the type's own check") from None


def as_json(value: Any) -> Any:
    """The way there: a value as JSON would bring it back. Raises `TypeError`."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_as_builtin))


def as_text(value: Any) -> str:
    """Any value for a model to read: text as it is, and data as JSON. It never fails."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    try:
        return msgspec.json.encode(value, enc_hook=_as_readable).decode()
    except (TypeError, ValueError, RecursionError):  # JSON cannot carry it
        return repr(value)


def _as_readable(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


def _as_builtin(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _fitting(schema: Json, value: Any) -> Any:
    from treadle.tools.json_schema import faults

    if found := faults(value, schema):
        raise ValueError("; ".join(found))
    return value


def _through_msgspec(annotation: Any) -> tuple[Json, Validate]:
    schema = msgspec.json.schema(annotation, schema_hook=_path_schema)
    return schema, partial(msgspec.convert, type=annotation, dec_hook=_to_path, str_keys=True)


def _path_schema(kind: type) -> Json:
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return {"type": "string"}
    raise NotImplementedError


def _to_path(kind: type, value: Any) -> Any:
    if not isinstance(value, str):
        raise TypeError(f"Expected `str`, got `{type(value).__name__}`")
    return Path(value)


def _through_pydantic(annotation: Any) -> tuple[Json, Validate]:
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(annotation)
        schema = adapter.json_schema()
    except pydantic.PydanticUserError as error:
        raise TypeError(f"{annotation!r} has no JSON form") from error

    def validate(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            faults = [(e["msg"], ".".join(map(str, e["loc"]))) for e in error.errors()]
            text = "; ".join(f"{fault} - at `$.{at}`" if at else fault for fault, at in faults)
            raise ValueError(text) from None

    return schema, validate


def _inline(schema: Json) -> Json:
    """Without titles, and with references only where a type refers to itself."""
    definitions = schema.pop("$defs", {})
    recursive: list[str] = []

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if (name := node.get("$ref", "").rpartition("/")[2]) in definitions:
            if name in within:
                recursive.extend({name} - set(recursive))
                return node
            rest = {key: value for key, value in node.items() if key != "$ref"}
            return expand(definitions[name] | rest, (*within, name))
        expanded: Json = {}
        for key, value in node.items():
            if key in _NAMED_SCHEMAS:
                expanded[key] = {field: expand(item, within) for field, item in value.items()}
            elif key not in ("title", "discriminator"):  # its mapping names the definitions
                expanded[key] = value if key in _DATA else expand(value, within)
        if "enum" in expanded and all(isinstance(item, str) for item in expanded["enum"]):
            expanded.setdefault("type", "string")
        return expanded

    result: Json = expand(schema, ())
    for name in recursive:  # grows as the definitions are expanded
        result.setdefault("$defs", {})[name] = expand(definitions[name], (name,))
    return result
