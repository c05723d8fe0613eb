"""How a command line is handed to the shell."""

import os
from pathlib import Path

from msgspec import Struct

from treadle.coder.project import Workspace
from treadle.errors import TreadleError

MAX_COMMAND_BYTES = 500_000
#: Linux takes at most 128 KiB in one argument.
_PIECE = 100_000
_JOIN_AND_RUN = 'IFS=; set -- "$*"; unset IFS; eval "shift; $1"'

#: Nobody is there to page, edit or answer, so whatever would wait for that must not.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "SYSTEMD_PAGER": "cat",
    "AWS_PAGER": "",
    # An editor that changes nothing: a merge keeps its message, and a commit without one fails.
    "EDITOR": "true",
    "VISUAL": "true",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "HGEDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",  # or a server's first line would sit in its buffer
}


class Invocation(Struct, frozen=True):
    """A command, and how it is to be run."""

    command: str
    workspace: Workspace
    variables: dict[str, str]  # added to its environment
    sandbox: bool = True
    cwd: Path | None = None  # in place of the workspace's
    terminal: bool = False
    call_id: str = ""  # of the model's call, if one asked for it


def shell_argv(shell: str, command: str) -> list[str]:
    """The arguments that make `shell` run `command`. Raises `TreadleError` if none can."""
    if "\0" in command:
        raise TreadleError("a command cannot hold a NUL character; write it as $'\\0'")
    try:
        data = os.fsencode(command)
    except UnicodeEncodeError as error:
        raise TreadleError(f"the command holds invalid text: {error.reason}") from error
    if len(data) > MAX_COMMAND_BYTES:
        raise TreadleError(f"a command may have {MAX_COMMAND_BYTES:,} bytes; put it in a file")
    name = os.path.basename(shell)
    if len(data) <= _PIECE:
        return [shell, "-c", "--", command, name]
    pieces = [os.fsdecode(data[start : start + _PIECE]) for start in range(0, len(data), _PIECE)]
    return [shell, "-c", _JOIN_AND_RUN, name, *pieces]
