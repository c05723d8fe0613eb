"""Fitting values to a JSON Schema, and saying where they do not fit.

Only `type`, `enum`, `required`, `properties` and `items` are read; the rest is left to the tool.
"""

import re
from collections.abc import Iterator
from typing import Any

from treadle.llm.messages import Json

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
#: For each parameter name, what other agents' tools and small models call it.
_SYNONYMS = {
    "path": "filepath file filename targetfile absolutepath dir directory dirpath folder",
    "filepath": "path file filename",
    "command": "cmd script shellcommand",
    "content": "contents text filetext filecontent",
    "oldstring": "oldstr oldtext old search find",
    "newstring": "newstr newtext new replace replacement",
    "pattern": "regex query globpattern",
    "glob": "include",
    "background": "runinbackground isbackground",
    "agent": "subagenttype agenttype",
    "id": "taskid",
    "name": "skill skillname",
    "query": "q",
    "url": "uri link",
}
_WRAPPERS = ("arguments", "parameters", "args", "input", "properties")
_LABELS = ("description", "explanation")  # other agents' tools take one, only to display it


def fit_arguments(arguments: Json, schema: Json, *, strict: bool) -> Json:
    """A call's arguments with their names and types mended where only one thing can be meant.

    `strict` says that the tool refuses keys that it does not list, even if its schema is silent.
    """
    known = schema.get("properties")
    if isinstance(known, dict) and _is_closed(schema) and not arguments.keys() <= known.keys():
        key, inner = next(iter(arguments.items()))
        if known and len(arguments) == 1 and key in _WRAPPERS and isinstance(inner, dict):
            arguments = inner
        arguments = _rename(arguments, schema)
        if strict or "additionalProperties" in schema:
            arguments = {k: v for k, v in arguments.items() if k in known or k not in _LABELS}
    fitted: Json = _fit(arguments, schema)
    return fitted


def faults(value: Any, schema: Any, where: str = "") -> Iterator[str]:
    if not isinstance(schema, dict):
        return
    if not _has_type(value, schema):
        wanted = " or ".join(_types_of(schema))
        yield f"`{where}` must be of type {wanted}, not {_TYPES.get(type(value))}"
    elif isinstance(choices := schema.get("enum"), list) and value not in choices:
        yield f"`{where}` must be one of {', '.join(map(repr, choices[:20]))}"
    elif isinstance(value, dict):
        prefix = f"{where}." if where else ""
        required = _required(schema)
        known = schema.get("properties") or {}
        yield from (f"`{prefix}{key}` is missing" for key in required if key not in value)
        for key, item in value.items():
            if item is not None or key in required:  # null often stands for "not given"
                yield from faults(item, known.get(key), prefix + key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from faults(item, schema.get("items"), f"{where}[{index}]")


def _fit(value: Any, schema: Any) -> Any:
    if not isinstance(schema, dict):
        return value
    if len(options := [o for o in schema.get("anyOf", ()) if o != {"type": "null"}]) == 1:
        return value if value is None else _fit(value, options[0])
    if not _has_type(value, schema):
        readings = (_convert(value, wanted, schema) for wanted in _types_of(schema))
        value = next((reading for reading in readings if reading is not None), value)
    if isinstance(value, str) and value not in (choices := schema.get("enum") or [value]):
        alike = [c for c in choices if isinstance(c, str) and _plain(c) == _plain(value)]
        return alike[0] if len(alike) == 1 else value
    if isinstance(value, dict) and isinstance(known := schema.get("properties"), dict):
        return {key: _fit(item, known.get(key)) for key, item in _rename(value, schema).items()}
    if isinstance(value, list):
        return [_fit(item, schema.get("items")) for item in value]
    return value


def _convert(value: Any, wanted: str, schema: Json) -> Any:
    """The same value as another type, or None if anything would be lost or guessed."""
    if isinstance(value, float):
        return int(value) if wanted == "integer" and value.is_integer() else None
    if type(value) is int and wanted == "string":
        return str(value)
    if isinstance(value, str):
        word = value.strip()
        if wanted == "boolean":
            return {"true": True, "false": False}.get(word.lower())
        if wanted in ("integer", "number") and re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", word):
            return int(word)
        if wanted == "number" and re.fullmatch(r"-?[0-9]{1,17}\.[0-9]{1,17}", word):
            return float(word)
        if wanted in ("array", "object") and word[:1] in ("[", "{"):
            from treadle.guardrails.loose_json import read_loosely

            try:
                value = read_loosely(word)
            except ValueError:
                return None
            if _TYPES[type(value)] == wanted:
                return value
        elif "," in word or not word:
            return None  # one item, several or none?
    items = schema.get("items")
    if wanted == "array" and value is not None and isinstance(items, dict):
        return [value] if _has_type(value, items) else None
    return None


def _rename(arguments: Json, schema: Json) -> Json:
    known = schema["properties"]
    if arguments.keys() <= known.keys() or not _is_closed(schema):
        return arguments
    absent = [name for name in known if name not in arguments]
    meant = {key: _meant(key, absent, _required(schema)) for key in arguments if key not in known}
    claims = list(meant.values())
    renames = {key: name for key, name in meant.items() if name and claims.count(name) == 1}
    return {renames.get(key, key): value for key, value in arguments.items()}


def _meant(key: str, absent: list[str], required: list[str]) -> str | None:
    plain = _plain(key)
    names = [name for name in absent if _plain(name) == plain]
    names = names or [n for n in absent if plain in _SYNONYMS.get(_plain(n), "").split()]
    names = names or [n for n in absent if n in required and _one_slip(plain, _plain(n))]
    return names[0] if len(names) == 1 else None


def _one_slip(typed: str, name: str) -> bool:
    """One letter added or dropped, or two swapped. A changed letter may be another word."""
    short, long = sorted((typed, name), key=len)
    if len(long) < 4 or len(long) - len(short) > 1:
        return False
    return any(
        short in (long[:i] + long[i + 1 :], long[:i] + long[i : i + 2][::-1] + long[i + 2 :])
        for i in range(len(long))
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def _is_closed(schema: Json) -> bool:
    """Whether a key outside `properties` can only be a mistake."""
    others = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf")
    return all(schema.get(keyword, False) is False for keyword in others)


def _required(schema: Json) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def _types_of(schema: Json) -> list[str]:
    written = schema.get("type")
    names: list[Any] = written if isinstance(written, list) else [written]
    return names if all(name in _TYPES.values() for name in names) else []


def _has_type(value: Any, schema: Json) -> bool:
    actual = _TYPES.get(type(value))
    if actual == schema.get("type") or (value is None and schema.get("nullable")):
        return True
    wanted = _types_of(schema)
    return not wanted or actual in wanted or (actual == "integer" and "number" in wanted)
