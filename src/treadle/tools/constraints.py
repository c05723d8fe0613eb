"""Finding whose constraints a type carries, since msgspec and pydantic ignore each other's."""

import dataclasses
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

#: What `msgspec.Meta` and `pydantic.Field` call by the same name.
_SHARED = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length")


def libraries_in(annotation: Any) -> set[str]:
    """Which of `msgspec` and `pydantic` have constraints anywhere inside a type."""
    found = set()
    for part in _parts(annotation, set()):
        if isinstance(part, msgspec.Meta):
            found.add("msgspec")
        elif _is_pydantic(part):
            found.add("pydantic")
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
    if (fields := _fields(origin or annotation)) is None:
        if origin is Literal or not arguments:
            return annotation
        twins = tuple(pydantic_twin(argument, made) for argument in arguments)
        return Union[twins] if origin in (Union, types.UnionType) else origin[twins]  # noqa: UP007
    if annotation in made:  # it may refer to itself, so it is looked up only once there is a value
        return (
            made[annotation]
            or Annotated[
                Any, pydantic.AfterValidator(lambda value: made[annotation].model_validate(value))
            ]
        )
    made[annotation] = None
    definitions: dict[str, Any] = {}
    for number, (name, (kind, required)) in enumerate(fields.items()):
        optional: dict[str, Any] = {} if required else {"default_factory": lambda: None}
        field = pydantic.Field(alias=name, **optional)
        definitions[f"field_{number}"] = (pydantic_twin(kind, made), field)
    made[annotation] = pydantic.create_model((origin or annotation).__name__, **definitions)
    return made[annotation]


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


def _fields(kind: Any) -> dict[str, tuple[Any, bool]] | None:
    """For a class with fields: each one's type and whether it is required, by its JSON name."""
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
    if typing.is_typeddict(kind) or hasattr(kind, "__required_keys__"):
        required = kind.__required_keys__  # type: ignore[attr-defined]
        return {name: (hint, name in required) for name, hint in _hints(kind).items()}
    if dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        return {
            f.name: _dataclass_field(f, hints.get(f.name, Any)) for f in dataclasses.fields(kind)
        }
    return None


def _dataclass_field(field: "dataclasses.Field[Any]", hint: Any) -> tuple[Any, bool]:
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


def _is_pydantic(part: Any) -> bool:
    if isinstance(part, type):
        return hasattr(part, "__pydantic_validator__")
    return type(part).__module__.startswith(("pydantic", "annotated_types"))


def _as_field(meta: msgspec.Meta) -> Any:
    import pydantic

    given = {name: getattr(meta, name) for name in (*_SHARED, "description")}
    return pydantic.Field(**{name: value for name, value in given.items() if value is not None})
