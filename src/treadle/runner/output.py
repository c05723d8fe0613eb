"""Typed output. It is a gate and not a tool, so it suits any model and leaves the prefix alone."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import msgspec

from treadle.llm.events import Notice
from treadle.llm.messages import Json, Message
from treadle.runner.events import RunEvent
from treadle.runner.functions import Callback
from treadle.runner.seams import Gate
from treadle.tools.base import ToolError
from treadle.tools.context import RunContext
from treadle.tools.shape import Shape, as_json

MAX_CORRECTIONS = 3

_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_JSON_START = re.compile(r"^(?:```(?:json)?)?[ \t]*([\[{])", re.MULTILINE | re.IGNORECASE)
_NOT_JSON = object()
#: A section of the conversation's state, which is there while a typed answer is awaited.
_AWAITED = "output"


class ModelRetry(ToolError):  # noqa: N818
    """Raise this in a validator or a tool, with what the model should do differently."""


class OutputGate(Gate):
    """Holds one run until its reply is a valid value, which it then has in `value`."""

    def __init__(self, output: Any, retries: int = MAX_CORRECTIONS) -> None:
        self.shape = None if output in (None, str) else Shape(output)
        self.validators: Sequence[Callback] = ()
        self.passed = False
        self.value: Any = None
        self._retries_left = retries
        schema: Json = self.shape.schema if self.shape else {"type": "string"}
        self._options: list[Json] = [
            o for o in schema.get("anyOf", [schema]) if isinstance(o, dict)
        ]
        self._takes_text = {"type": "string"} in self._options

    @property
    def schema(self) -> Json | None:
        """For a vendor's schema mode, unless plain text will do."""
        return self.shape.schema if self.shape and not self._takes_text else None

    @property
    def instructions(self) -> str:
        """What the model is told of the answer's form."""
        if self.shape is None:
            return ""
        schema = msgspec.json.encode(self.shape.schema).decode()
        form = "plain text, or as " if self._takes_text else ""
        return (
            f"Give your final answer as {form}one JSON value and nothing else. Its schema: {schema}"
        )

    async def begin(self, ctx: RunContext, *, prompted: bool) -> None:
        """Tell the model the form along with a prompt, or notice that a resumed run has lost it."""
        if prompted:
            ctx.conversation.state.pop(_AWAITED, None)
            if self.shape:
                ctx.note(self.instructions)
                ctx.state(_AWAITED)["typed"] = True
        elif not self.shape and _AWAITED in ctx.conversation.state:
            text = "This run began with output=, and was resumed without: its answer is unchecked."
            await ctx.emit(Notice(text, "warning"))

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        try:
            self.value = await self._validated(self._read(reply.text), ctx)
            self.passed = True
            ctx.conversation.state.pop(_AWAITED, None)
        except ToolError as error:
            fault = str(error).rstrip(".")
            self._retries_left -= 1
            if self._retries_left >= 0:
                return f"That answer is not valid: {fault}. {self.instructions}".rstrip()
            ctx.stop("error", "invalid_output", f"the model's answer is not valid: {fault}")
        return None

    def _read(self, text: str) -> Any:
        if self.shape is None:
            return text
        value = _whole_json(text) if self._takes_text else _answer_in(text)
        fault = "it is not one JSON value"
        if value is not _NOT_JSON:
            try:
                return self.shape.parse(value)
            except ValueError as error:
                fault = str(error)
        if not isinstance(value, dict | list):  # which was surely meant as JSON
            for reading in [text] if self._takes_text else self._bare_readings(text):
                with contextlib.suppress(ValueError):
                    return self.shape.parse(reading)
        raise ModelRetry(fault)

    def _bare_readings(self, text: str) -> Iterator[Any]:
        """What a reply such as `Positive.`, `**42**` or `2026-01-31` may mean."""
        yield text.strip()
        word = text.strip(" \t\r\n\"'`*").removesuffix(".").strip("\"'`*")
        yield word
        choices = [c for option in self._options for c in option.get("enum", [option.get("const")])]
        alike = [c for c in choices if isinstance(c, str) and c.casefold() == word.casefold()]
        if len(alike) == 1:
            yield alike[0]
        if (value := _decoded(word.lower())) is not _NOT_JSON and not isinstance(
            value, dict | list
        ):
            yield value

    async def _validated(self, value: Any, ctx: RunContext) -> Any:
        for validator in self.validators:
            changed = await validator(ctx, value)
            if changed is not None:
                if type(changed) is not type(value) and not self._fits(changed):
                    raise TypeError(
                        f"{validator.name} returned {changed!r}, but a validator returns the "
                        "output or None, and raises ModelRetry to refuse it"
                    )
                value = changed
        return value

    def _fits(self, value: Any) -> bool:
        try:
            return self.shape is not None and self.shape.parse(as_json(value)) == value
        except (TypeError, ValueError):
            return False


class PartialJson:
    """Follows a reply as it streams in, and gives the JSON value that it holds so far."""

    def __init__(self) -> None:
        self._text = ""
        self._read_length = 0
        self._latest: Any = None

    def add(self, delta: str) -> Any:
        """The value, with its open strings and brackets closed. None if there is nothing new."""
        import jiter

        self._text += delta
        # Each reading starts over, so a long reply is read only when it has grown by a hundredth.
        if len(self._text) < self._read_length * 1.01:
            return None
        self._read_length = len(self._text)
        if not (start := _JSON_START.search(self._text)):
            return None
        try:
            data = self._text[start.start(1) :].encode(errors="replace")
            value = jiter.from_json(data, partial_mode="trailing-strings", allow_inf_nan=False)
        except ValueError:
            return None
        if not value or value == self._latest:
            return None
        self._latest = value
        return value


async def outputs_of(events: AsyncIterator[RunEvent[Any]], output: Any) -> AsyncIterator[Any]:
    """The values of the type `output` in a run's events, ending with its result's."""
    shape = None if output in (None, str) else Shape(output)
    text = ""
    latest = _NOT_JSON
    async for event in events:
        value = latest
        if event.agent:
            continue
        if event.type == "done":
            value = event.result.unwrap()
        elif event.type == "partial_output" and shape:
            value = _first_valid(shape, _complete_parts(event.value), latest)
        elif event.type == "text_delta" and not shape:
            value = text = text + event.text
        elif event.type == "request_start" or (event.type == "notice" and event.kind == "retry"):
            text = ""
        if value != latest:
            latest = value
            yield value


def _first_valid(shape: Shape, values: Iterator[Any], otherwise: Any) -> Any:
    for value in values:
        with contextlib.suppress(Exception):  # the type's own checks may not expect a fragment
            return shape.parse(value) if value else otherwise
    return otherwise


def _complete_parts(value: Any) -> Iterator[Any]:
    """A partial value, and then the same without its unfinished end, ever more of it."""
    yield value
    if isinstance(value, list) and value:
        for last in list(_complete_parts(value[-1]))[1:]:
            yield [*value[:-1], last]
        yield value[:-1]
    elif isinstance(value, dict) and value:
        *earlier, key = value
        for last in list(_complete_parts(value[key]))[1:]:
            yield value | {key: last}
        yield {name: value[name] for name in earlier}


def json_in(text: str) -> Any:
    """The JSON in a reply, which may be in a code fence or a sentence. Raises `ValueError`."""
    if (value := _answer_in(text)) is _NOT_JSON:
        raise ValueError("it holds no JSON")
    return value


def _answer_in(text: str) -> Any:
    for candidate in (text, *reversed(_FENCED.findall(text))):
        if (value := _decoded(candidate)) is not _NOT_JSON:
            return value
    spans = [(text.find(a), text.rfind(b) + 1) for a, b in ("{}", "[]") if a in text]
    for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
        value = _decoded(text[start:end])
        before = text[:start].rpartition("\n")[2].strip()
        after = text[end:].partition("\n")[0].strip()
        # Prose has brackets of its own, such as a footnote's [1] or a check box. So in a sentence
        # only JSON with a quoted string counts, or a list that a colon introduces.
        introduced = before.endswith(":") and after in ("", ".") and "," in text[start:end]
        if value is not _NOT_JSON and ('"' in text[start:end] or introduced or not before + after):
            return value
    return _NOT_JSON


def _whole_json(text: str) -> Any:
    fenced = _FENCED.fullmatch(text.strip())
    return _decoded(fenced[1] if fenced else text)


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text.strip())
    except (msgspec.DecodeError, RecursionError):
        return _NOT_JSON
