"""Any callable, as a tool or a workflow needs to see it: its name, its parameters, and a call."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, get_type_hints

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
