"""What a tool declares about itself, so that nothing else needs a table of tool names."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from treadle.llm.messages import Json
from treadle.llm.text import to_json

#: What a tool does, and so what its subject is:
#:
#: - `read`, `search`, `edit`: it reads, looks through or changes the paths that are its subject
#: - `execute`: it runs its subject, a shell command line
#: - `fetch`: it reaches the network, at its subject if it has one, which is a URL
#: - `delegate`: it hands work to the agent that is its subject
#: - `think`: it changes only the conversation, as a to-do list does
#: - `switch_mode`: it asks to change how the agent works
ToolKind = Literal[
    "read", "search", "edit", "execute", "fetch", "delegate", "think", "switch_mode", "other"
]
FILE_KINDS: tuple[ToolKind, ...] = ("read", "search", "edit")

#: The name of an argument, or a function from all the arguments to one or several texts.
Subject = str | Callable[[Json], str | Sequence[str]]

#: From a call's arguments and the run's `deps` to the unified diff that the call would make.
Preview = Callable[[Json, Any], str | Awaitable[str | None] | None]

#: How a call ended. A denied call never ran; an interrupted one may have done part of its work.
ToolOutcome = Literal["ok", "failed", "denied", "interrupted"]

#: The usual names of an argument that holds a path.
PATH_ARGUMENTS = ("path", "paths", "file_path", "file", "files", "filename", "directory", "folder")
_USUAL_SUBJECTS: dict[ToolKind, tuple[str, ...]] = {
    **dict.fromkeys(FILE_KINDS, PATH_ARGUMENTS),
    "execute": ("command",),
    "fetch": ("url",),
}


class CallView(Struct, frozen=True):
    """A call as a person should see it, such as "Read" and "src/app.py"."""

    kind: ToolKind
    title: str
    subject: str
    paths: tuple[str, ...] = ()  #: the files that it reads or changes, as the model named them

    @classmethod
    def of_unknown(cls, name: str, arguments: Json) -> "CallView":
        """The view of a call whose tool declares nothing, or is gone."""
        listed = ", ".join(f"{key}: {_as_text(value)}" for key, value in arguments.items())
        if name.startswith("mcp__"):
            title = name.removeprefix("mcp__").replace("__", " › ", 1)  # noqa: RUF001
        else:
            title = name.replace("_", " ").capitalize()
        return cls("other", title, listed)


def usual_subject(kind: ToolKind, parameters: Json) -> Subject | None:
    """The subject of a tool that names none: its `path`, `command` or `url`, by its kind."""
    known = parameters.get("properties", {})
    names = [name for name in _USUAL_SUBJECTS.get(kind, ()) if name in known]
    if len(names) < 2:
        return names[0] if names else None
    return lambda arguments: [text for name in names for text in texts_in(arguments.get(name))]


def read_subject(subject: Subject, arguments: Json, parameters: Json) -> list[str]:
    """The texts that `subject` picks. An argument that is left out counts as its default."""
    if not isinstance(subject, str):
        return texts_in(subject(arguments))
    schema = parameters.get("properties", {}).get(subject)
    default = schema.get("default") if isinstance(schema, dict) else None
    value = arguments.get(subject)
    return texts_in(default if value in (None, "") else value)


def texts_in(value: object) -> list[str]:
    """An argument's value as a list of texts, none of them empty."""
    items = value if isinstance(value, list | tuple) else [value]
    return [_as_text(item) for item in items if item not in (None, "")]


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()
