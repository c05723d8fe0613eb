"""What one run can be given, and the checks on it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypedDict, get_args

from msgspec.structs import replace

from treadle.errors import ConfigError
from treadle.llm.conversation import Conversation
from treadle.llm.events import Emit
from treadle.llm.messages import Block, Text
from treadle.llm.provider import Provider, Reply, Request
from treadle.llm.settings import ModelSettings
from treadle.review.types import Review, Reviewer
from treadle.runner.control import CancelHandle
from treadle.runner.functions import Function
from treadle.runner.prefix import Refresh
from treadle.runner.seams import Inbox, Sink
from treadle.tools.budget import Budget, Limits
from treadle.tools.generics import Deps

Prompt = str | Block | Sequence[str | Block] | None


class RunOptions(TypedDict, Generic[Deps], total=False):
    """The keyword arguments that every way to run a runner takes."""

    conversation: Conversation | None  #: go on from this one; the run works on a copy
    deps: Deps  #: reaches tools and seams as `ctx.deps`
    limits: Limits | None  #: in place of the runner's
    budget: Budget | None  #: a wider budget that this run also counts against
    cancel: CancelHandle | None
    inboxes: Sequence[Inbox]  #: beside the runner's
    sinks: Sequence[Sink | Function]  #: after the runner's
    reviewer: Reviewer | Function | None  #: in place of the runner's
    reviews: Sequence[Review]  #: answers to the requests of a paused run
    model: str | Provider | None  #: in place of the runner's, also after a hand-off
    model_settings: ModelSettings | None  #: what is set here replaces the runner's
    validators: Sequence[Function]  #: of the output, after the runner's
    refresh: Refresh | None  #: in place of the runner's
    hand_to: str | None  #: the name of the runner, among the hand-offs, that answers first


def check_options(options: RunOptions) -> None:
    """Raise for an option that would otherwise be ignored, or fail far from its cause."""
    if unknown := options.keys() - RunOptions.__optional_keys__:
        raise TypeError(f"unknown run option: {', '.join(sorted(unknown))}")
    require_type("conversation", options.get("conversation"), Conversation)
    require_type("limits", options.get("limits"), Limits)
    require_type("model_settings", options.get("model_settings"), ModelSettings)
    require_choice("refresh", options.get("refresh"), Refresh)
    for review in options.get("reviews", ()):
        require_type("each of reviews", review, Review)


def also_heard_by(sink: Sink | Function, options: RunOptions) -> RunOptions:
    """The same options, with one more sink."""
    return options | RunOptions(sinks=[*options.get("sinks", ()), sink])


def require_type(name: str, value: object, kind: type) -> None:
    """Raise `TypeError` unless `value` is a `kind`, or None."""
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")


def require_choice(name: str, value: object, choices: Any) -> None:
    """Raise `ConfigError` unless `value` is in the `Literal` type `choices`, or None."""
    if value not in (None, *get_args(choices)):
        raise ConfigError(f"{name} must be one of {', '.join(get_args(choices))}: {value!r}")


def blocks_of(prompt: Prompt) -> list[Block]:
    """A prompt as the blocks of a message. Raises `TypeError` for what is no prompt."""
    if prompt is None:
        return []
    several = isinstance(prompt, Iterable) and not isinstance(prompt, str | bytes | Mapping)
    parts: list[Any] = list(prompt) if several else [prompt]  # type: ignore[arg-type]
    for part in parts:
        if not isinstance(part, str | Block):
            raise TypeError(
                f"a prompt is text, a File, an Image or a list of them, not a "
                f"{type(part).__name__}. For a file use File.from_path or File.from_bytes, and "
                "for earlier messages conversation="
            )
    return [Text(part) if isinstance(part, str) else part for part in parts]


class _NoModel(Provider):
    @property
    def name(self) -> str:
        return "no model"

    async def complete(self, request: Request, emit: Emit) -> Reply:
        raise ConfigError("the runner has no model: give it one, or give the run model=")


#: The provider of a runner that was made without a model.
NO_MODEL: Provider = _NoModel()


def as_provider(model: str | Provider) -> Provider:
    """A provider, from one or from a name such as `anthropic/claude-sonnet-5-5`."""
    if isinstance(model, str):
        from treadle.llm import connect

        return connect(model)
    if not hasattr(model, "complete"):
        raise TypeError(f"a model is a `provider/model` name or a Provider, not {model!r}")
    return model


def merged(base: ModelSettings | None, over: ModelSettings | None) -> ModelSettings | None:
    """`base`, with whatever `over` sets."""
    if base is None or over is None:
        return base or over
    given = {name: getattr(over, name) for name in over.__struct_fields__}
    return replace(base, **{name: v for name, v in given.items() if v not in (None, ())})
