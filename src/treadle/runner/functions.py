"""Plain functions in the place of seams: prompts, gates, sinks, guardrails, guards, validators."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any, cast

from treadle.llm.conversation import Conversation
from treadle.llm.events import Event
from treadle.llm.messages import Message, ToolUse
from treadle.review.policies import Policy
from treadle.review.types import Reviewer
from treadle.runner.seams import Ask, Deny, Gate, Guardrail, PromptSource, Sink, Verdict
from treadle.tools.context import RunContext
from treadle.tools.signature import Signature, deps_named_by

#: A plain or async function, which takes its seam's value and perhaps the `RunContext`.
Function = Callable[..., Any]

_log = logging.getLogger(__name__)


class Callback:
    """Calls a user's function with a value, and with the context if it has a parameter for that.

    That is one annotated `RunContext` or named `ctx`, in any place, or else one more than needed.
    """

    def __init__(self, function: Function, role: str, value: str | None) -> None:
        if not callable(function) or inspect.isclass(function):
            raise TypeError(f"{function!r} cannot be {role}: give a function or an instance")
        self.name = getattr(function, "__name__", type(function).__name__)
        self.deps_type: Any = Any  #: from its `RunContext[Deps]`
        self._function = function
        self._context: int | str | None = None  # a position, or a keyword
        try:
            signature = Signature(function, RunContext)
        except ValueError:  # some built-in functions do not tell theirs
            return
        values = [] if value is None else [value]
        self._find_context(signature, len(values))
        arguments, keywords = self._arguments(None, values)
        try:
            inspect.signature(function).bind(*arguments, **keywords)
        except TypeError:
            wanted = f"{value}, and perhaps the context" if value else "the context, or nothing"
            raise TypeError(f"{self.name} cannot be {role}, which takes {wanted}") from None

    async def __call__(self, context: object, *values: Any) -> Any:
        arguments, keywords = self._arguments(context, values)
        result = self._function(*arguments, **keywords)
        return await result if inspect.isawaitable(result) else result

    def refusal(self, result: object, wanted: str) -> TypeError:
        """For a result that means nothing in its role, and must not pass for consent."""
        return TypeError(f"{self.name} returned {result!r}, but must return {wanted}")

    def _find_context(self, signature: Signature, count: int) -> None:
        needed = 0
        for index, (name, parameter) in enumerate(signature.parameters.items()):
            try:
                deps_type = deps_named_by(signature.hint(name), RunContext)
            except NameError:
                deps_type = None
            if deps_type is not None or name == "ctx":
                self.deps_type = deps_type or Any
                self._context = name if parameter.kind == parameter.KEYWORD_ONLY else index
                return
            needed += (
                parameter.default is parameter.empty and parameter.kind < parameter.VAR_POSITIONAL
            )
        if needed == count + 1:
            self._context = count

    def _arguments(
        self, context: object, values: Iterable[Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        arguments = list(values)
        if isinstance(self._context, int):
            arguments.insert(self._context, context)
        return arguments, {self._context: context} if isinstance(self._context, str) else {}


class FunctionPrompt(PromptSource):
    """`function()` gives a part of the system prompt, or None for no part."""

    def __init__(self, function: Function) -> None:
        self.callback = Callback(function, "a system prompt", None)

    async def system_prompt(self, ctx: RunContext) -> str:
        text = await self.callback(ctx)
        if not isinstance(text, str | None):
            raise self.callback.refusal(text, "text or None")
        return text or ""


class _FunctionGate(Gate):
    def __init__(self, function: Function) -> None:
        self.callback = Callback(function, "a gate", "the reply")

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        objection = await self.callback(ctx, reply)
        if not isinstance(objection, str | None):
            raise self.callback.refusal(objection, "text for the model, or None to let it finish")
        return objection


class _FunctionGuardrail(Guardrail):
    def __init__(self, function: Function) -> None:
        self.callback = Callback(function, "a guardrail", "the call")

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        verdict = await self.callback(ctx, call)
        if not isinstance(verdict, Deny | Ask | None):
            raise self.callback.refusal(verdict, "Deny, Ask or None")
        return verdict


class _FunctionSink(Sink):
    def __init__(self, function: Function) -> None:
        self._callback = Callback(function, "a sink", "the event")

    async def emit(self, event: Event, conversation: Conversation) -> None:
        await self._callback(conversation, event)


def as_prompt(part: Any) -> str | PromptSource:
    """A part of a system prompt, from text, a `PromptSource` or a function."""
    return part if isinstance(part, str) or _has(part, "system_prompt") else FunctionPrompt(part)


def as_gate(gate: Any) -> Gate:
    """A `Gate`, from one or from a function."""
    return gate if _has(gate, "check") else _FunctionGate(gate)


def as_guardrail(guardrail: Any) -> Guardrail:
    """A `Guardrail`, from one or from a function."""
    if not _has(guardrail, "before"):
        return _FunctionGuardrail(guardrail)
    steps = [name for name in vars(Guardrail) if not name.startswith("_")]
    own = (getattr(getattr(guardrail, step, None), "__func__", None) for step in steps)
    if type(guardrail) is not Guardrail and list(own) == [vars(Guardrail)[step] for step in steps]:
        name = type(guardrail).__name__
        _log.warning("%s guards nothing: it overrides none of %s", name, ", ".join(steps))
    return cast(Guardrail, guardrail)


def as_sink(sink: Any) -> Sink:
    """A `Sink`, from one or from a function."""
    return sink if _has(sink, "emit") else _FunctionSink(sink)


def as_reviewer(reviewer: Any) -> Reviewer | None:
    """A `Reviewer`, from one or from a function."""
    return reviewer if reviewer is None or _has(reviewer, "review") else Policy(reviewer)


async def objection_of(guards: Iterable[Callback], text: str, ctx: RunContext) -> str | None:
    """Why the first of these input or output guards to object does so."""
    for guard in guards:
        verdict = await guard(ctx, text)
        if isinstance(verdict, Deny):
            return verdict.reason or f"{guard.name} objected"
        if verdict is not None:
            raise guard.refusal(verdict, "Deny(reason), or None to let the text pass")
    return None


def _has(seam: object, method: str) -> bool:
    return hasattr(seam, method) and not inspect.isclass(seam)
