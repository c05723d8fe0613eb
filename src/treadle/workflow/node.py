"""A node: a function with typed inputs, and the terms on which it runs."""

import copy
import types
from collections.abc import Awaitable, Callable
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    TypedDict,
    Unpack,
    get_args,
    get_origin,
)

from msgspec import Struct

from treadle.errors import ConfigError
from treadle.llm import Emit, Json
from treadle.review import Reviewer, ReviewRequest
from treadle.runner import Ask, Verdict
from treadle.tools import Budget
from treadle.tools.generics import NO_OUTPUT, Deps, Output, TypeForm
from treadle.tools.shape import Shape, as_json
from treadle.tools.signature import Signature, deps_named_by, members


class NodeContext(Struct, Generic[Deps], kw_only=True):
    """What a node knows of its run. It gets this through a parameter of this type."""

    run_id: str
    step: str
    attempt: int  # from 1, counting those in earlier processes
    deps: Deps
    input: Any  # of the whole workflow, as JSON
    values: Json  # each finished node's latest output, as JSON
    memory: Json  # the step's own; `save` stores it, and a later attempt finds it again
    save: Callable[[], Awaitable[None]]
    emit: Emit
    reviewer: Reviewer
    budget: Budget
    asker: Callable[[str, Any], Awaitable[Any]] | None = None  # carries out `ask`

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this step, in any process."""
        return f"{self.run_id}/{self.step}"

    async def ask(self, question: str, output: TypeForm[Output] = NO_OUTPUT) -> Output:
        """Ask a person for a value of the type `output`, by default text.

        With no answer yet the run pauses. Once `request.answer(value)` is given, the node runs
        again from its start and this returns the value, so ask before doing anything only once.
        """
        if self.asker is None:
            raise ConfigError("only the context that a running workflow gives can ask")
        value: Output = await self.asker(question, str if output is None else output)
        return value


class NodeOptions(TypedDict, total=False):
    """The terms on which a node runs. For a map they apply to each item."""

    name: str
    retries: int
    retry_delay: float  #: seconds, doubling each time
    timeout: float | None
    repeatable: bool  #: it may run again, unasked, after it was interrupted
    review: Ask | Callable[..., Verdict | Awaitable[Verdict]] | None  #: given its arguments


class Waiting(BaseException):
    """Raised where a node needs a person's answer. Its own `except Exception` lets this pass."""

    def __init__(self, requests: list[ReviewRequest]) -> None:
        self.requests = requests


class Node:
    """A function with what it `takes` and `gives`, and its options."""

    def __init__(self, function: Callable[..., Any], **options: Unpack[NodeOptions]) -> None:
        if unknown := options.keys() - NodeOptions.__optional_keys__:
            raise TypeError(f"unknown node option: {', '.join(sorted(unknown))}")
        self.function = function
        self._signature = signature = Signature(function, NodeContext)
        self.name = options.get("name") or signature.name
        self.retries = options.get("retries", 0)
        if self.retries < 0:
            raise ConfigError(f"node {self.name}: retries must be 0 or more, not {self.retries}")
        self.retry_delay = options.get("retry_delay", 0.5)
        self.timeout = options.get("timeout")
        self.repeatable = options.get("repeatable", False)
        self.review = options.get("review")
        try:
            hints = {name: signature.hint(name) for name in signature.parameters}
            wanted = {name: deps_named_by(kind, NodeContext) for name, kind in hints.items()}
            self._context = [name for name in hints if wanted[name] is not None]
            self.deps_type = wanted[self._context[0]] if self._context else Any
            self.takes = {name: kind for name, kind in hints.items() if name not in self._context}
            self.gives = signature.hint("return")
            self.shapes = {name: Shape(kind) for name, kind in self.takes.items()}
            self.output = Shape(self.gives)
        except (TypeError, NameError) as error:
            raise TypeError(f"node {self.name} must take and give JSON values: {error}") from error
        optional = [name for name, p in signature.parameters.items() if p.default is not p.empty]
        self.needs = len(self.takes.keys() - optional)  #: how many values it must be given

    def parse(self, arguments: Json) -> Json:
        """Values that the node may change freely. Raises `ValueError`, naming the argument."""
        values = {}
        for name, value in arguments.items():
            try:
                values[name] = self.shapes[name].parse(copy.deepcopy(value))
            except (ValueError, KeyError) as error:
                fault = error if name in self.shapes else "there is no such parameter"
                raise ValueError(f"bad value for {self.name}({name}): {fault}") from None
        return values

    async def call(self, arguments: Json, ctx: NodeContext) -> Any:
        """Run the function with these JSON arguments."""
        values = self.parse(arguments) | dict.fromkeys(self._context, ctx)
        return await self._signature.call(self.function, values)

    def checked_output(self, value: Any) -> Any:
        """Its JSON form. Raises `ValueError` unless it is what the node promises."""
        try:
            self.output.parse(output := as_json(value))
        except (TypeError, ValueError) as error:
            raise ValueError(f"bad value from {self.name}: {error}") from None
        return output


class MapNode(Node):
    """Takes a list and gives a list, by running the node `item` once for each element."""

    def __init__(self, item: Node, concurrency: int) -> None:
        if not item.takes or item.needs > 1:
            raise ConfigError(f"map {item.name} must take one item, as its first parameter")
        if concurrency < 1:
            raise ConfigError(f"map {item.name}: concurrency must be at least 1, not {concurrency}")
        vars(self).update(vars(item))
        self.item = item
        self.concurrency = concurrency
        self.parameter, kind = next(iter(item.takes.items()))
        self.takes = {self.parameter: types.GenericAlias(list, (kind,))}
        self.gives = types.GenericAlias(list, (item.gives,))
        self.shapes = {self.parameter: Shape(self.takes[self.parameter])}
        self.output = Shape(self.gives)


def fits(given: Any, wanted: Any) -> bool:
    """Whether every value of type `given` will do for `wanted`."""
    given, wanted = (get_args(t)[0] if get_origin(t) is Annotated else t for t in (given, wanted))
    if Any in (given, wanted) or given == wanted or (given, wanted) == (int, float):
        return True
    if members(given)[1:] or members(wanted)[1:]:
        return all(any(fits(g, w) for w in members(wanted)) for g in members(given))
    if get_origin(given) is Literal:
        allowed = get_args(wanted) if get_origin(wanted) is Literal else ()
        return all(value in allowed or fits(type(value), wanted) for value in get_args(given))
    try:
        related = issubclass(get_origin(given) or given, get_origin(wanted) or wanted)
    except TypeError:
        return False
    pairs = zip(get_args(given), get_args(wanted), strict=False)
    return related and all(... in pair or fits(*pair) for pair in pairs)
