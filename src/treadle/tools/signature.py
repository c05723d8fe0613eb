"""Any callable, as a tool or a workflow needs to see it: its name, its parameters, and a call."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints, is_typeddict

from treadle.errors import ConfigError
from treadle.tools.threads import in_thread


class Signature:
    """Looks through partials, decorators and callable objects.

    `known` are types that an annotation may name though only the type checker imports them.
    """

    def __init__(self, function: Callable[..., Any], *known: type) -> None:
        bound: set[str] = set()
        inner: Any = function
        while isinstance(inner, functools.partial):
            bound |= inner.keywords.keys()
            inner = inner.func
        described = inner if hasattr(inner, "__name__") else type(inner)
        if described is not inner:
            inner = inner.__call__
        self.name: str = described.__name__
        self.doc: str | None = inner.__doc__ or described.__doc__
        self.is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
        signature = inspect.signature(function)
        #: What a partial has bound is settled, and is left out.
        self.parameters = {n: p for n, p in signature.parameters.items() if n not in bound}
        self._written = {name: each.annotation for name, each in self.parameters.items()}
        self._written["return"] = signature.return_annotation
        self._inner = inspect.unwrap(inner)
        self._known = {kind.__name__: kind for kind in known}

    def hint(self, name: str) -> Any:
        """The type of a parameter, or of `return`. Raises `NameError`."""
        if self._written[name] is inspect.Signature.empty:
            return Any
        # One at a time, so that a type which nobody needs may be missing.
        holder = types.SimpleNamespace(__annotations__={name: self._written[name]})
        module = inspect.getmodule(self._inner) if inspect.isclass(self._inner) else None
        names = vars(module) if module else getattr(self._inner, "__globals__", {})
        try:
            return get_type_hints(holder, names, {}, include_extras=True)[name]
        except NameError:
            names = self._known | names | _enclosing_locals(self._inner)
            return get_type_hints(holder, names, {}, include_extras=True)[name]

    async def call(self, function: Callable[..., Any], values: dict[str, Any]) -> Any:
        """A plain function runs in a thread. A generator's result is the list of its items."""
        result = function(**values) if self.is_async else await in_thread(function, **values)
        if inspect.isawaitable(result):
            result = await result
        if inspect.isasyncgen(result):
            return [item async for item in result]
        return await in_thread(lambda: list(result)) if inspect.isgenerator(result) else result


def deps_named_by(annotation: Any, context: type) -> Any:
    """`Deps` for `context[Deps]`, `Any` for a bare `context`, and None for any other type."""
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    for member in members(annotation):
        if (get_origin(member) or member) is context:
            return next(iter(get_args(member)), Any) or type(None)
    return None


def require_deps(who: str, wanted: Any, deps: object) -> None:
    """Raise `ConfigError` unless `deps` is of the type that `who` asks for."""
    if wanted is not Any and not any(_is_a(deps, member) for member in members(wanted)):
        name = wanted.__name__ if type(wanted) is type else wanted
        given = "no deps=" if deps is None else f"a {type(deps).__name__}"
        raise ConfigError(f"{who} needs deps of the type {name}, but the run was given {given}")


def members(kind: Any) -> tuple[Any, ...]:
    """The types of a union, or else the one type."""
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def _is_a(value: object, kind: Any) -> bool:
    if get_origin(kind) is Annotated:
        kind = get_args(kind)[0]
    try:
        return isinstance(value, dict if is_typeddict(kind) else get_origin(kind) or kind)
    except TypeError:  # a protocol or a type variable, which only a type checker can judge
        return value is not None or not isinstance(kind, type)


def _enclosing_locals(function: Any) -> dict[str, Any]:
    """The names in the functions and classes around a definition, while those still run."""
    names: dict[str, Any] = {}
    path = getattr(function, "__qualname__", "")
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        same_module = frame.f_globals.get("__name__") == function.__module__
        if same_module and path.startswith(f"{frame.f_code.co_qualname}."):
            names = {**frame.f_locals, **names}
    return names
