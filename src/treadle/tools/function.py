"""`@tool`: a tool from a function's signature and docstring."""

import functools
import types
from collections.abc import Callable
from typing import (
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypedDict,
    TypeVar,
    Union,
    Unpack,
    get_args,
    get_origin,
    overload,
)

from treadle.llm.messages import Json
from treadle.tools.base import Tool, ToolError
from treadle.tools.context import RunContext
from treadle.tools.declaration import Preview, Subject, ToolKind
from treadle.tools.docstring import parse_docstring
from treadle.tools.shape import Shape
from treadle.tools.signature import Signature, deps_named_by

P = ParamSpec("P")
R = TypeVar("R")


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    read_only: bool
    parallel: bool
    repeatable: bool
    timeout: float | None
    kind: ToolKind
    subject: Subject
    title: str
    shows: Subject
    confined: bool
    polls: bool
    preview: Preview


class FunctionTool(Tool, Generic[P, R]):
    """What `@tool` makes. It can still be called as the function that it was made from."""

    def __init__(self, function: Callable[P, R], **options: Unpack[ToolOptions]) -> None:
        while isinstance(function, FunctionTool):
            function = function.function
        self.function: Callable[..., R] = function
        self.__wrapped__ = function  # for `inspect`, so that a partial of a tool works too
        self._signature = Signature(function, RunContext)
        self._context_name: str | None = None
        self._shapes: dict[str, Shape] = {}
        self._field_defaults: dict[str, Any] = {}
        name = self.__name__ = self._signature.name
        self.__doc__ = self._signature.doc
        description, notes = parse_docstring(self.__doc__)
        parameters = self._read_signature(name, notes)
        settings: dict[str, Any] = {"name": name, "description": description, **options}
        super().__init__(parameters=parameters, handler=self._invoke, **settings)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the function itself, with no validation."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        """On a method, bind the instance as Python would."""
        if instance is None:
            return self
        bound: FunctionTool[..., R] = object.__new__(type(self))
        method = types.MethodType(self.function, instance)
        vars(bound).update(vars(self), function=method, __wrapped__=method)
        bound.handler = bound._invoke
        return bound

    def _check_arguments(self, arguments: Json) -> None:
        self._parse(arguments)

    def _read_signature(self, tool_name: str, notes: dict[str, str]) -> Json:
        schema: Json = {"type": "object", "properties": {}, "required": []}
        for index, (name, parameter) in enumerate(self._signature.parameters.items()):
            if index == 0 and name == "self":
                continue
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{tool_name}: a model can only pass named arguments, not {name}")
            try:
                self._add_parameter(schema, name, notes.get(name))
            except (TypeError, NameError) as error:
                raise TypeError(f"{tool_name}: parameter {name}: {error}") from error
        self._required = frozenset(schema["required"])
        return schema

    def _add_parameter(self, schema: Json, name: str, note: str | None) -> None:
        parameter = self._signature.parameters[name]
        annotation = self._signature.hint(name)
        default = parameter.default
        if (deps_type := deps_named_by(annotation, RunContext)) is not None:
            self.deps_type = deps_type
            self._context_name = name
            return
        if type(default).__name__ == "FieldInfo":  # `x: int = pydantic.Field(...)`
            field = default
            default = parameter.empty
            annotation = Annotated[annotation, field]
            if not field.is_required():
                default = None
                self._field_defaults[name] = field
        self._shapes[name] = shape = Shape(_without_none(annotation, default))
        entry = schema["properties"][name] = dict(shape.schema)
        if definitions := entry.pop("$defs", None):
            schema.setdefault("$defs", {}).update(definitions)
        if note := note or _annotated_note(annotation):
            entry["description"] = note
        if default is parameter.empty:
            schema["required"].append(name)
        elif type(default) in (str, int, float, bool) and default:
            entry["default"] = default

    def _parse(self, arguments: Json) -> Json:
        """Strict about types, so that guardrails judge the very values that the function gets."""
        values = {}
        faults = []
        for name, value in arguments.items():
            if name not in self._shapes:
                faults.append(f"`{name}` is not a parameter")
                continue
            try:
                values[name] = self._shapes[name].parse(value)
            except ValueError as error:
                # Models that were trained on strict schemas send null for "not given".
                if value is not None or name in self._required:
                    faults.append(f"`{name}`: {error}")
        faults += [f"`{name}` is missing" for name in sorted(self._required - arguments.keys())]
        if faults:
            names = [name if name in self._required else f"{name}?" for name in self._shapes]
            raise ToolError(
                f"Invalid arguments: {'; '.join(faults)}.\n"
                f"Call it again as {self.name}({', '.join(names)})."
            )
        return values

    async def _invoke(self, arguments: Json, ctx: RunContext) -> Any:
        values = self._parse(arguments)
        for name, field in self._field_defaults.items():
            values.setdefault(name, field.get_default(call_default_factory=True))
        if self._context_name:
            values[self._context_name] = ctx
        return await self._signature.call(self.function, values)


@overload
def tool(function: Callable[P, R], /, **options: Unpack[ToolOptions]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Make a tool of a plain or async function. A plain one runs in a thread of its own."""
    if function is None:
        return functools.partial(FunctionTool, **options)
    return FunctionTool(function, **options)


def _without_none(annotation: Any, default: Any) -> Any:
    """`x: int | None = None` is simply an optional integer, which is shorter to tell a model."""
    if default is None and get_origin(annotation) in (Union, types.UnionType):
        return Union[tuple(a for a in get_args(annotation) if a is not type(None))]  # noqa: UP007
    return annotation


def _annotated_note(annotation: Any) -> str | None:
    extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return next((extra for extra in extras if isinstance(extra, str)), None)
