"""A tool: what the model is told about it, and how a call becomes a result."""

import asyncio
import base64
import inspect
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any, get_args

import msgspec
from msgspec import Struct

from treadle.errors import TreadleError, describe_error
from treadle.llm.messages import File, Image, Json, ToolSpec, ToolUse, copy_json
from treadle.llm.text import clip
from treadle.tools.context import RunContext
from treadle.tools.declaration import (
    FILE_KINDS,
    CallView,
    Preview,
    Subject,
    ToolKind,
    ToolOutcome,
    read_subject,
    usual_subject,
)
from treadle.tools.shape import as_text

DEFAULT_TIMEOUT = 300.0
MAX_OUTPUT_CHARACTERS = 100_000

Handler = Callable[[Json, RunContext], Awaitable[Any]]

_log = logging.getLogger("treadle.tools")


class ToolError(TreadleError):
    """Raise this in a tool to fail with a message that tells the model what to do next."""

    def as_output(self) -> "ToolOutput":
        """The failed result that the model gets."""
        return ToolOutput(str(self), is_error=True)


class ToolDeniedError(ToolError):
    """Raise this when a call is not allowed, as opposed to having gone wrong."""

    def __str__(self) -> str:
        return f"Denied: {super().__str__()}"

    def as_output(self) -> "ToolOutput":
        """The result that the model gets, marked as denied."""
        return ToolOutput(str(self), is_error=True, failure="denied")


class ToolOutput(Struct, frozen=True):
    """What a tool may return when plain text, data or an image is not enough."""

    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()
    details: Json = {}  # for displays, such as a diff; the model never sees it
    summary: str = ""  # for displays too: a few words for the call's row, such as "12 lines"
    failure: ToolOutcome = "failed"  # how it ended, if `is_error`
    exception: BaseException | None = None  # what the tool raised unexpectedly

    @property
    def outcome(self) -> ToolOutcome:
        """How the call ended, for code that must not depend on the wording of `text`."""
        return self.failure if self.is_error else "ok"


class Tool:
    """A JSON Schema and an async `handler(arguments, ctx)`. `@tool` makes one from a function.

    Arguments that do not fit the schema go back to the model, and the handler is not called.

    `read_only` says that it changes nothing. `parallel` lets adjacent calls run together, and
    `repeatable` lets a call run again after a crash; both default to `read_only`.

    The rest tells permission rules, undo, hooks and displays what the tool is:

    - `kind` is what it does, such as `read`, `edit`, `execute` or `fetch`. A tool that reads or
      searches is `read_only`.
    - `subject` is what it acts on: an argument's name, or a function of the arguments. It defaults
      to an argument named `path`, `command` or `url`, according to the kind.
    - `title` heads its row, and `shows` picks the text after that, if not the subject.
    - `confined` says that an `execute` tool runs its command in the host's sandbox.
    - `polls` says that it is meant to be called again and again, until something has happened.
    - `preview(arguments, deps)`, plain or async, gives the unified diff that a call would make, for
      the person who is asked about it. It runs before their answer, so it must change nothing.
    """

    deps_type: Any = Any  #: what a run's `deps` must be for it

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Json,
        handler: Handler,
        *,
        read_only: bool = False,
        parallel: bool | None = None,
        repeatable: bool | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
        kind: ToolKind = "other",
        subject: Subject | None = None,
        title: str = "",
        shows: Subject | None = None,
        confined: bool = False,
        polls: bool = False,
        preview: Preview | None = None,
    ) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
            raise ValueError(
                f"{name!r} cannot name a tool: use up to 64 ASCII letters, digits, _ and -"
            )
        _check_declaration(name, parameters, kind, read_only, subject=subject, shows=shows)
        read_only = read_only or kind in ("read", "search")
        self.name = name
        self.description = description
        self.parameters = parameters
        self.handler = handler
        self.read_only = read_only
        self.parallel = read_only if parallel is None else parallel
        self.repeatable = read_only if repeatable is None else repeatable
        self.timeout = timeout
        self.kind = kind
        self.subject = subject or usual_subject(kind, parameters)
        self.title = title
        self.shows = shows
        self.confined = confined
        self.polls = polls
        self.preview = preview

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    @property
    def spec(self) -> ToolSpec:
        """The tool as the model is told of it."""
        return ToolSpec(self.name, self.description, self.parameters)

    def subjects(self, arguments: Json) -> list[str]:
        """What a call acts on: its paths, command line, URL or name. Empty if none is declared."""
        if self.subject is None:
            return []
        found = read_subject(self.subject, arguments, self.parameters)
        return found or (["."] if self.kind in ("read", "search") else [])

    def paths(self, arguments: Json) -> list[str]:
        """The paths that a call reads or changes, as the model wrote them."""
        return self.subjects(arguments) if self.kind in FILE_KINDS else []

    def view(self, arguments: Json) -> CallView:
        """How to show a call. It never fails, since invalid calls are shown too."""
        plain = CallView.of_unknown(self.name, arguments)
        title = self.title or plain.title
        try:
            picks = self.shows or self.subject
            shown = read_subject(picks, arguments, self.parameters) if picks else [plain.subject]
            return CallView(self.kind, title, ", ".join(shown), tuple(self.paths(arguments)))
        except Exception:
            return CallView(self.kind, title, plain.subject)

    def check(self, call: ToolUse) -> None:
        """Raise `ToolError` if the arguments will not do, so that nobody reviews a broken call."""
        if call.malformed is not None:
            raise ToolError(
                f"The arguments were not a JSON object: {clip(call.malformed, 400)}\n"
                f"Call {self.name} again with valid JSON."
            )
        self._check_arguments(call.input)

    def _check_arguments(self, arguments: Json) -> None:
        from treadle.tools.json_schema import faults

        if found := faults(arguments, self.parameters):
            raise ToolError(f"Invalid arguments: {'; '.join(found)}.\nCall {self.name} again.")

    async def run(self, call: ToolUse, ctx: RunContext) -> ToolOutput:
        """Run a checked call. A failure is a result; only cancellation propagates."""
        deadline = asyncio.timeout(self.timeout)
        try:
            async with deadline:
                output = _as_output(await self._call_handler(call, ctx))
        except ToolError as error:
            output = error.as_output()
        except (Exception, SystemExit) as error:
            if deadline.expired():
                failure = (
                    f"did not finish in {self.timeout:g} s, and may have done part of its work"
                )
            else:
                failure = f"failed: {describe_error(error)}"
                if not isinstance(error, TreadleError):  # whose cause is known, and is no bug
                    _log.error("The tool %s %s", self.name, failure, exc_info=error)
            advice = "Check the arguments, or try another way."
            output = ToolOutput(f"{self.name} {failure}\n{advice}", is_error=True, exception=error)
        return msgspec.structs.replace(output, text=clip(output.text, MAX_OUTPUT_CHARACTERS))

    async def _call_handler(self, call: ToolUse, ctx: RunContext) -> Any:
        result = self.handler(copy_json(call.input), ctx)
        return await result if inspect.isawaitable(result) else result


def _check_declaration(
    name: str, parameters: Json, kind: ToolKind, read_only: bool, **picks: Subject | None
) -> None:
    """A slip here would leave the tool outside the rules that are meant for it."""
    if kind not in get_args(ToolKind):
        raise ValueError(f"{name}: kind is one of {', '.join(get_args(ToolKind))}, not {kind!r}")
    if kind == "edit" and read_only:
        raise ValueError(f"{name}: a tool of the kind 'edit' cannot be read_only")
    known = parameters.get("properties", {})
    for option, argument in picks.items():
        if isinstance(argument, str) and argument not in known:
            names = ", ".join(known) or "none"
            raise ValueError(f"{name}: {option}={argument!r} is not among its parameters ({names})")


def _as_output(value: Any) -> ToolOutput:
    if isinstance(value, ToolOutput):
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, File) for part in parts):
        parts = [_as_result_part(part) if isinstance(part, File) else part for part in parts]
        value = "\n".join(map(as_text, parts))
    if images := tuple(part for part in parts if isinstance(part, Image)):
        texts = [as_text(part) for part in parts if not isinstance(part, Image)]
        return ToolOutput("\n".join(texts), images=images)
    return ToolOutput(as_text(value))


def _as_result_part(file: File) -> str | Image:
    """A result carries any file that is not text among its images."""
    if file.media_type.startswith("text/"):
        return as_text(base64.b64decode(file.data))
    return Image(file.media_type, file.data)
