"""Tool schemas in the subsets that vendors accept.

A converted schema may allow more than the original, never less. Arguments are checked against
the original.
"""

from typing import Any
from urllib.parse import unquote

from treadle.llm.messages import Json

MAX_NODES = 2000  # after inlining, which can double a schema at every level
MAX_DEPTH = 40

_COMBINERS = ("allOf", "anyOf", "oneOf")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "contains", "propertyNames")
_SCHEMA_LISTS = (*_COMBINERS, "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_STRICT_KEYWORDS = ("type", "description", "enum", "anyOf", "items", "properties", "required")
_LIMIT_KEYWORDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "format"),
    *("minLength", "maxLength", "pattern", "minItems", "maxItems", "uniqueItems", "default"),
)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}


class UnusableSchemaError(Exception):
    """The message says why, to follow the tool's name."""


def object_schema(schema: Json) -> Json:
    """What every vendor asks for: a plain object at the root, and `items` in every array."""
    try:
        root = _tidy(_flatten(schema, schema, 0), 0)
    except (AttributeError, TypeError) as error:
        raise UnusableSchemaError("its schema is not valid JSON Schema") from error
    kind = root.get("type", "object")
    if kind != "object" and not (isinstance(kind, list) and "object" in kind):
        raise UnusableSchemaError("its arguments are not an object")
    root = {k: v for k, v in root.items() if k not in ("$schema", "enum", "not")}
    return {**root, "type": "object", "properties": root.get("properties", {})}


def self_contained(schema: Json) -> Json:
    """An `object_schema` with no references, `const`, `oneOf` or `allOf`.

    A type that refers to itself is spelled out once, and is "any object" below that.
    """
    budget = MAX_NODES

    def expand(node: Any, inside: tuple[str, ...]) -> Any:
        nonlocal budget
        if not isinstance(node, dict):
            return node
        if (budget := budget - 1) < 0:
            raise UnusableSchemaError(f"its schema has over {MAX_NODES:,} parts when spelled out")
        node = {k: v for k, v in node.items() if k not in ("$defs", "definitions", "$id")}
        if isinstance(reference := node.pop("$ref", None), str):
            target = _target(schema, reference)
            if reference in inside or len(inside) > MAX_DEPTH:
                return {"type": target.get("type", "object"), **node}
            return expand(target | node, (*inside, reference))
        node = _map_children(node, lambda child: expand(child, inside))
        for part in node.pop("allOf", ()):
            node = _both(node, part) if isinstance(part, dict) else node
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if "const" in node:
            node["enum"] = [node.pop("const")]
        if "type" not in node and node.get("enum"):
            kinds = {_TYPES.get(type(value)) for value in node["enum"]}
            if len(kinds) == 1 and None not in kinds:
                node["type"] = kinds.pop()
        return node

    try:
        expanded: Json = expand(schema, ())
    except (AttributeError, TypeError, RecursionError) as error:
        raise UnusableSchemaError("its schema is not valid JSON Schema") from error
    return expanded


def closed_schema(schema: Json, *, all_required: bool) -> Json | None:
    """The schema of an answer for a vendor's strict mode, or None if that cannot express it.

    Those modes need an object at the root, and objects that name all their properties. With
    `all_required` no property may be optional. Limits on values move to the descriptions.
    """

    def close(node: Any) -> Json:
        if not isinstance(node, dict) or not node.keys() & {"type", "anyOf", "enum"}:
            raise UnusableSchemaError("it allows any value")
        kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
        if node.keys() & {"prefixItems", "patternProperties", "not", "if"}:
            raise UnusableSchemaError("it has a tuple or a condition")
        if "array" in kinds and "items" not in node:
            raise UnusableSchemaError("it has a list of any values")
        kept = {name: value for name, value in node.items() if name in _STRICT_KEYWORDS}
        if "object" in kinds:
            properties = node.get("properties")
            if not properties or node.get("additionalProperties"):
                raise UnusableSchemaError("it has a mapping, or refers to itself")
            if all_required and properties.keys() != set(node.get("required", ())):
                raise UnusableSchemaError("it has an optional property")
        kept = _map_children(kept, close)
        if limits := {name: value for name, value in node.items() if name in _LIMIT_KEYWORDS}:
            words = ", ".join(f"{name}: {value}" for name, value in limits.items())
            kept["description"] = f"{node.get('description', '')} ({words})".lstrip()
        return kept | {"additionalProperties": False} if "object" in kinds else kept

    try:
        closed = close(self_contained(schema))
    except UnusableSchemaError:
        return None
    return closed if closed.get("type") == "object" else None


def answer_schema(schema: Json) -> Json | None:
    """The schema of an answer with no references, or None if it cannot be written so."""
    try:
        whole = self_contained(schema)
    except UnusableSchemaError:
        return None
    return {name: value for name, value in whole.items() if name != "$schema"} or None


def answer_format(schema: Json) -> Json | None:
    """OpenAI's description of a JSON answer, strict if it can be. None unless it is an object."""
    if closed := closed_schema(schema, all_required=True):
        return {"name": "answer", "schema": closed, "strict": True}
    whole = answer_schema(schema) or {}
    is_object = whole.get("type") == "object" and "properties" in whole
    return {"name": "answer", "schema": whole, "strict": False} if is_object else None


def _flatten(node: Json, root: Json, depth: int) -> Json:
    """Fold a reference and any alternatives at the root into one object."""
    if depth > MAX_DEPTH:
        raise UnusableSchemaError("its schema refers only to itself")
    node = dict(node)
    if "$ref" in node:
        return _flatten(_target(root, node.pop("$ref")) | node, root, depth + 1)
    for part in node.pop("allOf", ()):
        node = _both(node, _flatten(part, root, depth + 1))
    options = [*node.pop("anyOf", ()), *node.pop("oneOf", ())]
    options = [_flatten(option, root, depth + 1) for option in options]
    options = [option for option in options if option.get("type", "object") == "object"]
    return _both(node, _either(options)) if options else node


def _both(first: Json, second: Json) -> Json:
    merged = second | first
    if "properties" in merged:
        merged["properties"] = second.get("properties", {}) | first.get("properties", {})
        merged.pop("additionalProperties", None)  # each side knew only its own properties
    if "required" in merged:
        names = [*first.get("required", ()), *second.get("required", ())]
        merged["required"] = list(dict.fromkeys(names))
    return merged


def _either(options: list[Json]) -> Json:
    choices: dict[str, list[Any]] = {}
    for option in options:
        for name, schema in option.get("properties", {}).items():
            if schema not in choices.setdefault(name, []):
                choices[name].append(schema)
    always = options[0].get("required", ())
    return {
        "properties": {n: c[0] if len(c) == 1 else {"anyOf": c} for n, c in choices.items()},
        "required": [n for n in always if all(n in o.get("required", ()) for o in options)],
    }


def _tidy(node: Any, depth: int) -> Any:
    if not isinstance(node, dict):
        return node
    if depth > MAX_DEPTH:
        raise UnusableSchemaError(f"its schema is over {MAX_DEPTH} levels deep")
    node = dict(node)
    if isinstance(node.get("items"), list):  # a tuple, as drafts before 2020 wrote it
        node["prefixItems"] = node.pop("items")
    if not isinstance(node.get("required", []), list):
        del node["required"]
    kind = node.get("type", "object")
    kinds = kind if isinstance(kind, list) else [kind]
    if "array" in kinds and not isinstance(node.get("items"), dict):
        node["items"] = {"anyOf": node["prefixItems"]} if node.get("prefixItems") else {}
    if "object" not in kinds:
        node.pop("properties", None)
        node.pop("required", None)
    return _map_children(node, lambda child: _tidy(child, depth + 1))


def _map_children(node: Json, change: Any) -> Json:
    """Keywords are told from the user's own names: a property may well be called `items`."""
    changed = dict(node)
    for key, value in node.items():
        if key in _ONE_SCHEMA:
            changed[key] = change(value)
        elif key in _SCHEMA_LISTS:
            changed[key] = [change(child) for child in value]
        elif key in _SCHEMA_MAPS:
            children = (value or {}).items()
            changed[key] = {n: change({} if child is True else child) for n, child in children}
    return changed


def _target(root: Json, reference: str) -> Json:
    node: Any = root
    try:
        if not reference.startswith("#"):
            raise KeyError(reference)
        for step in unquote(reference).split("/")[1:]:
            step = step.replace("~1", "/").replace("~0", "~")
            node = node[int(step)] if isinstance(node, list) else node[step]
    except (LookupError, TypeError, ValueError):
        raise UnusableSchemaError(f"its schema refers to {reference}, which it lacks") from None
    return node if isinstance(node, dict) else {}
