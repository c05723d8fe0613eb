"""Fitting values to a JSON Schema.

References and unions are followed. Wherever a schema leaves a doubt, the value stays as it is.
"""

import itertools
import re
from typing import Any
from urllib.parse import unquote

from treadle.llm.messages import Json
from treadle.tools.json_schema import JSON_TYPES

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
_MAX_REFERENCES = 8  # in a row; a schema may refer to itself
_WRAPPERS = ("arguments", "parameters", "args", "input", "properties")
_LABELS = ("description", "explanation")  # other agents' tools take one, only to display it


def fit_arguments(arguments: Json, schema: Json, *, strict: bool) -> Json:
    """A call's arguments with their names and types mended where only one thing can be meant.

    `strict` says that the tool refuses keys that it does not list, even if its schema is silent.
    """
    root = schema
    schema = _flatten(schema, root)
    known = schema.get("properties")
    if isinstance(known, dict) and not arguments.keys() <= known.keys() and _is_closed(schema):
        key, inner = next(iter(arguments.items()))
        if known and len(arguments) == 1 and key in _WRAPPERS and isinstance(inner, dict):
            arguments = inner
        arguments = _rename(arguments, schema)
        if strict or "additionalProperties" in schema:
            arguments = {k: v for k, v in arguments.items() if k in known or k not in _LABELS}
    fitted: Json = _fit(arguments, schema, root)
    return fitted


def _fit(value: Any, schema: Any, root: Json) -> Any:
    schema = _flatten(schema, root)
    options = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(options, list) and not {"type", "properties"} & schema.keys():
        return _fit_one_of(value, [_flatten(o, root) for o in options if o is not False], root)
    if not _has_type(value, schema):
        items = _flatten(schema.get("items"), root)
        readings = (_convert(value, wanted, items) for wanted in _types_of(schema))
        value = next((reading for reading in readings if reading is not None), value)
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(value, str) and isinstance(choices, list) and value not in choices:
        alike = [c for c in choices if isinstance(c, str) and _plain(c) == _plain(value)]
        return alike[0] if len(alike) == 1 else value
    if isinstance(value, dict):
        known = schema.get("properties")
        value = _rename(value, schema) if isinstance(known, dict) else value
        others = None if "patternProperties" in schema else schema.get("additionalProperties")
        known = known if isinstance(known, dict) else {}
        return {key: _fit(item, known.get(key, others), root) for key, item in value.items()}
    if isinstance(value, list):
        rest = schema.get("items")
        leading = rest if isinstance(rest, list) else schema.get("prefixItems") or []
        schemas = itertools.chain(leading, itertools.repeat(rest))
        return [_fit(item, each, root) for item, each in zip(value, schemas, strict=False)]
    return value


def _fit_one_of(value: Any, options: list[Json], root: Json) -> Any:
    """Fit a value to the one option that has its type, or else to the one that it converts to."""
    options = [{k: v for k, v in o.items() if k not in ("anyOf", "oneOf")} for o in options]
    if same_type := [option for option in options if _has_type(value, option)]:
        return _fit(value, same_type[0], root) if len(same_type) == 1 else value
    readings = [(_fit(value, option, root), option) for option in options]
    fitting = [reading for reading, option in readings if _has_type(reading, option)]
    return fitting[0] if fitting and all(each == fitting[0] for each in fitting) else value


def _flatten(schema: Any, root: Json, depth: int = 0) -> Json:
    """A schema with its `$ref` and `allOf` merged in. `true` and `false` say nothing of use."""
    if not isinstance(schema, dict) or depth > _MAX_REFERENCES:
        return {}
    if "$ref" not in schema and "allOf" not in schema:
        return schema
    parts = schema["allOf"] if isinstance(schema.get("allOf"), list) else []
    if isinstance(reference := schema.get("$ref"), str):
        parts = [_follow(reference, root), *parts]
    merged = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
    for part in (_flatten(each, root, depth + 1) for each in parts):
        both: Json = {"required": _required(part) + _required(merged)}
        if isinstance(part.get("properties"), dict) and isinstance(merged.get("properties"), dict):
            both["properties"] = part["properties"] | merged["properties"]
        merged = part | merged | both
    return merged


def _follow(reference: str, root: Json) -> Any:
    """What a pointer into the same schema names. Any other may allow keys of its own."""
    target: Any = root
    start, *steps = unquote(reference).split("/")
    try:
        for step in (step.replace("~1", "/").replace("~0", "~") for step in steps):
            target = target[int(step) if isinstance(target, list) else step]
    except (LookupError, ValueError, TypeError):
        start = ""
    return target if start == "#" else {"additionalProperties": True}


def _convert(value: Any, wanted: str, items: Json) -> Any:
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
            if JSON_TYPES[type(value)] == wanted:
                return value
        elif "," in word or not word:
            return None  # one item, several or none?
    if wanted == "array" and value is not None and items:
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
    others = (
        "additionalProperties",
        "patternProperties",
        "anyOf",
        "oneOf",
        "if",
        "dependentSchemas",
    )
    return all(schema.get(keyword, False) is False for keyword in others)


def _required(schema: Json) -> list[str]:
    required = schema.get("required")
    return required if isinstance(required, list) else []


def _types_of(schema: Json) -> list[str]:
    written = schema.get("type")
    names: list[Any] = written if isinstance(written, list) else [written]
    return names if all(name in JSON_TYPES.values() for name in names) else []


def _has_type(value: Any, schema: Json) -> bool:
    actual = JSON_TYPES.get(type(value))
    if actual == schema.get("type") or (value is None and schema.get("nullable")):
        return True
    wanted = _types_of(schema)
    return not wanted or actual in wanted or (actual == "integer" and "number" in wanted)
