"""Finding whose constraints a type carries, since msgspec and pydantic ignore each other's."""

import collections
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeGuard, Union, get_args, get_origin

import msgspec

if typing.TYPE_CHECKING:
    import dataclasses

    from _typeshed import DataclassInstance

#: By the name that each has in JSON: its type, and whether it is required.
Fields = dict[str, tuple[Any, bool]]
#: What `msgspec.Meta` and `pydantic.Field` call by the same name.
_SHARED = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length")


def libraries_in(annotation: Any) -> set[str]:
    """Which of `msgspec` and `pydantic` are needed for the constraints anywhere inside a type."""
    parts = list(_parts(annotation, set()))
    found = {"pydantic"} if any(map(_is_pydantic, parts)) else set()
    # pydantic does not fill in the type variables of a dataclass's base, so it cannot do it alone.
    inherits = any(_is_dataclass(part) and dict(_type_arguments(part)) for part in parts)
    if (found and inherits) or any(isinstance(part, msgspec.Meta) for part in parts):
        found.add("msgspec")
    return found


def pydantic_twin(annotation: Any, made: dict[Any, Any] | None = None) -> Any:
    """A type that takes the same JSON, with every constraint in a form that pydantic enforces."""
    import pydantic

    made = {} if made is None else made
    annotation = _unaliased(annotation)
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        extras = [_as_field(x) if isinstance(x, msgspec.Meta) else x for x in arguments[1:]]
        return Annotated[pydantic_twin(arguments[0], made), *extras]
    if (fields := _fields(annotation)) is None:
        if origin is Literal or not arguments:
            return annotation
        twins = tuple(pydantic_twin(argument, made) for argument in arguments)
        return Union[twins] if origin in (Union, types.UnionType) else origin[twins]  # noqa: UP007
    if annotation in made:  # it may refer to itself, so it is looked up only once there is a value
        return (
            made[annotation]
            or Annotated[
                Any, pydantic.AfterValidator(lambda value: _validated(made[annotation], value))
            ]
        )
    made[annotation] = None
    fields = {name: (pydantic_twin(kind, made), needed) for name, (kind, needed) in fields.items()}
    made[annotation] = _twin_class(origin or annotation, fields)
    return made[annotation]


def _twin_class(kind: Any, fields: Fields) -> Any:
    import pydantic

    if getattr(kind, "__pydantic_root_model__", False):
        return fields["root"][0]
    definitions: dict[str, Any] = {}
    for number, (name, (twin, required)) in enumerate(fields.items()):
        optional: dict[str, Any] = {} if required else {"default_factory": lambda: None}
        definitions[f"field_{number}"] = (twin, pydantic.Field(alias=name, **optional))
    is_struct = issubclass(kind, msgspec.Struct)
    if not (kind.__struct_config__.array_like if is_struct else issubclass(kind, tuple)):
        return pydantic.create_model(kind.__name__, **definitions)
    defaults = [None for _, required in fields.values() if not required]
    row: Any = collections.namedtuple("Row", definitions, defaults=defaults)  # type: ignore[misc]
    row.__annotations__ = {name: twin for name, (twin, _) in definitions.items()}
    return row


def _validated(twin: Any, value: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(twin).validate_python(value)


def _parts(annotation: Any, seen: set[Any]) -> Iterator[Any]:
    """The type, its metadata, and the same for every type inside it."""
    yield annotation
    inner: list[Any] = list(get_args(annotation))
    named = get_origin(annotation) or annotation
    if (isinstance(named, type) or _unaliased(named) is not named) and named not in seen:
        seen.add(named)
        inner += [kind for kind, _ in (_fields(named) or {}).values()]
        inner.append(_unaliased(named))
    for part in inner:
        yield from _parts(part, seen)


def _fields(annotation: Any) -> Fields | None:
    """For a class with fields, generic or not: each one's type and whether it is required."""
    if (fields := _declared_fields(get_origin(annotation) or annotation)) is None:
        return None
    given = dict(_type_arguments(annotation))
    return {name: (_filled(kind, given), required) for name, (kind, required) in fields.items()}


def _declared_fields(kind: Any) -> Fields | None:
    if not isinstance(kind, type):
        return None
    if issubclass(kind, msgspec.Struct):
        fields = {f.encode_name: (f.type, f.required) for f in msgspec.structs.fields(kind)}
        config = kind.__struct_config__
        tag = {config.tag_field: (Literal[config.tag], True)} if config.tag_field else {}
        return tag | fields
    if hasattr(kind, "__pydantic_fields__"):
        return {
            field.alias or name: (field.rebuild_annotation(), field.is_required())
            for name, field in kind.__pydantic_fields__.items()
        }
    if _is_dataclass(kind):
        import dataclasses

        hints = _hints(kind)
        return {
            f.name: _dataclass_field(f, hints.get(f.name, Any)) for f in dataclasses.fields(kind)
        }
    if hasattr(kind, "__required_keys__"):  # a TypedDict
        required = kind.__required_keys__
    elif hasattr(kind, "_field_defaults"):  # a NamedTuple
        required = _hints(kind).keys() - kind._field_defaults.keys()
    elif hasattr(kind, "__attrs_attrs__"):
        required = {a.name for a in kind.__attrs_attrs__ if repr(a.default) == "NOTHING"}
    else:
        return None
    return {name: (hint, name in required) for name, hint in _hints(kind).items()}


def _type_arguments(annotation: Any) -> Iterator[tuple[Any, Any]]:
    """What each type variable of a generic class stands for, its bases' included."""
    kind = get_origin(annotation) or annotation
    variables = getattr(kind, "__parameters__", ()) if get_args(annotation) else ()
    given = dict(zip(variables, get_args(annotation), strict=False))
    for base in vars(kind).get("__orig_bases__", ()) if isinstance(kind, type) else ():
        yield from ((variable, _filled(value, given)) for variable, value in _type_arguments(base))
    yield from given.items()


def _filled(annotation: Any, given: dict[Any, Any]) -> Any:
    if isinstance(annotation, typing.TypeVar):
        return given.get(annotation, annotation)
    variables = getattr(annotation, "__parameters__", ()) if get_origin(annotation) else ()
    return annotation[tuple(given.get(v, v) for v in variables)] if variables else annotation


def _dataclass_field(field: "dataclasses.Field[Any]", hint: Any) -> tuple[Any, bool]:
    import dataclasses

    default: Any = field.default
    if type(default).__name__ == "FieldInfo":  # `x: int = pydantic.Field(gt=0)`
        return Annotated[hint, default], default.is_required()
    return hint, default is field.default_factory is dataclasses.MISSING


def _hints(kind: type) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    except NameError:  # whichever library takes the type then says what is missing
        return {}
    optional = (typing.Required, typing.NotRequired)
    return {n: get_args(h)[0] if get_origin(h) in optional else h for n, h in hints.items()}


def _unaliased(annotation: Any) -> Any:
    """What a `NewType` or a `type` statement stands for."""
    if isinstance(annotation, typing.NewType):
        return annotation.__supertype__
    return annotation.__value__ if type(annotation).__name__ == "TypeAliasType" else annotation


def _is_dataclass(part: Any) -> "TypeGuard[type[DataclassInstance]]":
    """Without importing `dataclasses`, which a program that has none can be spared."""
    return hasattr(part, "__dataclass_fields__")


def _is_pydantic(part: Any) -> bool:
    if isinstance(part, type):
        return hasattr(part, "__pydantic_validator__")
    return type(part).__module__.startswith(("pydantic", "annotated_types"))


def _as_field(meta: msgspec.Meta) -> Any:
    import pydantic

    given = {name: getattr(meta, name) for name in (*_SHARED, "description")}
    return pydantic.Field(**{name: value for name, value in given.items() if value is not None})
