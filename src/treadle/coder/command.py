"""Slash commands, as every front end sees them."""

import re
from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct

from treadle.coder.options import Options
from treadle.coder.turn import Turn


class Choice(Struct, frozen=True):
    """One of the options that a command offers."""

    arguments: str  # picking it runs the command again with these
    label: str
    detail: str = ""
    current: bool = False


class Answer(Struct, frozen=True, kw_only=True):
    """What a command leaves to the front end: show `text`, then act on whatever else is set."""

    text: str = ""
    format: Literal["text", "markdown", "diff"] = "text"
    choices: list[Choice] = []  # offer these, with `text` as the question
    turn: Turn | None = None  # run this
    reopen: Options | None = None  # close the session, and open this one
    draft: str = ""  # put this in the input box
    #: More text whose `@path` mentions belong to `turn`, such as a custom command's own.
    mentions: str = ""
    attached: list[str] = []  # what the session then attached to `turn`, to tell the person
    multiple: bool = False  # several choices may be picked: their arguments are joined by spaces
    edit: str | None = None  # the path of a file to open in the person's editor


class Command(Struct, frozen=True):
    """A slash command. Add one with `CodingSession.add_command`, and every front end offers it."""

    name: str
    description: str
    run: Callable[[str], Awaitable[Answer]]  # takes the arguments; may raise `TreadleError`
    hint: str = ""  # the arguments' shape
    while_busy: bool = False  # it may run during a turn
    doctor: bool = False  # with no arguments it is a report, which `treadle doctor` includes
    interruptible: bool = True  # false if stopping it halfway would leave a mess


def split_command(line: str) -> tuple[str, str] | None:
    """The name and arguments of `/name arguments`. `/etc/hosts` and `/* this */` are none."""
    match = re.fullmatch(r"/(\w[^\s/]*)(?:\s+(.*))?", line.strip(), re.DOTALL)
    return (match[1], match[2] or "") if match else None
