"""The flags of `treadle [PROMPT]`, as a table that both click and `parse_plain` read."""

import os
import re
import sys
from typing import Any, Literal

from treadle.cli import claude_flags

#: The module in this package that defines each one, and its line in the help.
SUBCOMMANDS = {
    "undo": ("undo", "Take back the last turn's changes to files."),
    "redo": ("undo", "Reverse an undo."),
    "sessions": ("sessions", "List, search and export sessions."),
    "merge": ("merge", "Bring a worktree's work back into the checkout."),
    "plugin": ("plugin", "Install and manage plugins."),
    "mcp": ("mcp", "Add, list and remove MCP servers."),
    "trust": ("trust", "Let this project's hooks and servers run."),
    "explain": ("explain", "Show how the rules judge a call."),
    "doctor": ("doctor", "Show what was found, and what failed."),
    "login": ("login", "Sign in to a ChatGPT plan."),
    "demo": ("demo", "Watch a scripted model fix a test. Needs no set-up."),
    "web": ("serve", "Run agents and review their work in a browser."),
    "serve": ("serve", "Serve the agent over HTTP."),
    "acp": ("acp", "Speak the Agent Client Protocol to an editor."),
    "bench": ("bench", "Compare models on self-checking tasks."),
    "worker": ("worker", "Work on tasks from a Temporal server."),
    "submit": ("submit", "Send tasks to the workers."),
}
MODES = ("default", "accept-edits", "plan", "yolo")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
PICK = "\0"  # the value of a bare --resume

#: What a flag takes. A `list` may be given many times, and a tuple has the choices.
Kind = Literal["switch", "text", "list", "count", "amount", "file"] | tuple[str, ...]


class Flag:
    """`usage` has its names, then what the help calls its value. Without `help` it is hidden."""

    def __init__(self, usage: str, kind: Kind, help: str | None = None, *, key: str = "") -> None:
        words = usage.split()
        self.names = [word for word in words if word.startswith("-")]
        self.metavar = None if words == self.names else words[-1]
        self.kind = kind
        self.help = help
        self.key = key or self.names[-1][2:].replace("-", "_")  #: among the parsed values


FLAGS = (
    Flag("-p --print", "switch", "Run one turn without the UI.", key="headless"),
    Flag("--output", ("text", "json"), "With -p: text or events."),
    Flag("--model PROVIDER/MODEL", "text", "The model, or a role from the settings."),
    Flag("--effort", EFFORTS, "How hard the model thinks."),
    Flag("--mode", MODES, "What runs without asking."),
    Flag("--allow RULE", "list", "Allow calls: 'bash(pytest*)'."),
    Flag("--deny RULE", "list", "Deny calls: 'read(.env)'."),
    Flag("--add-dir PATH", "list", "Open another folder.", key="add_dirs"),
    Flag("--unconfined", "switch", "No sandbox or limits on paths: for a container."),
    Flag("--extension PATH", "list", "Load an extension.", key="extensions"),
    Flag("-c --continue", "switch", "Resume the latest session.", key="resume_latest"),
    Flag("--resume [ID]", "text", "Resume a session by name or id, or pick one."),
    Flag("--fork", "switch", "Go on in a copy of the resumed session."),
    Flag("--name NAME", "text", "Name the session."),
    Flag("--worktree [=NAME]", "text", "Work on a branch and in files of its own."),
    Flag("--until COMMAND", "text", "Keep working until this command passes."),
    Flag("--attempts N", "count", "With --until: the most attempts."),
    Flag("--best-of N|MODEL,MODEL", "text", "With --until: try several ways at once."),
    Flag("--first-pass", "switch", "With --best-of: take the first that passes."),
    Flag("--max-rounds N", "count", "Requests a turn may make."),
    Flag("--max-cost USD", "amount", "What a turn may cost."),
    Flag("--max-tokens N", "count", "Tokens a turn may use."),
    Flag("--timeout SECONDS", "amount", "How long a turn may take."),
    Flag("--keep-jobs", "switch", "Leave background commands running at the end."),
    *(Flag(name, kind, key=claude_flags.key_of(name)) for name, kind in claude_flags.KINDS.items()),
)
_BY_NAME = {name: flag for flag in FLAGS for name in flag.names}
_VALUED = {name for name, flag in _BY_NAME.items() if flag.kind != "switch"}


def normalised(args: list[str]) -> list[str]:
    """With our names for Claude Code's flags, a value for each bare flag, and prose marked."""
    args = claude_flags.translate(args, _VALUED)
    # No option has a space in its name, so "- a list" is prose. NUL is in no real argument.
    marked = [
        f"\0{word}" if re.match(r"-[^=\s]*\s", word) and before not in _VALUED else word
        for before, word in zip(["", *args], args, strict=False)
    ]
    return _fill_bare_flags(marked)


def prompt_of(words: list[str]) -> str:
    """The arguments that are left of `normalised` ones, as one text."""
    return " ".join(_as_utf8(word.removeprefix("\0")) for word in words)


def parse_plain(args: list[str]) -> tuple[str, dict[str, Any]] | None:
    """The prompt and the flags' values, or None if there is anything that takes click.

    Loading click and going through it would be a tenth of the start-up. So it is left what it is
    needed for: subcommands, help, completion, and saying what is wrong with a command line.
    """
    if (args and args[0] in SUBCOMMANDS) or os.environ.get("_TREADLE_COMPLETE"):
        return None
    unset: dict[Kind, object] = {"switch": False, "list": ()}
    values: dict[str, Any] = {flag.key: unset.get(flag.kind) for flag in FLAGS}
    words = []
    rest = iter(normalised(args))
    for word in rest:
        if not word.startswith("-"):
            words.append(word)
            continue
        name, equals, text = word.partition("=")
        if not name.startswith("--") or (flag := _BY_NAME.get(name)) is None:
            return None
        if flag.kind == "switch":
            value: object = None if equals else True
        else:
            value = _value(flag.kind, text if equals else next(rest, None))
        if value is None:
            return None
        values[flag.key] = (*values[flag.key], value) if flag.kind == "list" else value
    return prompt_of(words), values


def _value(kind: Kind, text: str | None) -> object:
    """None unless the text is plainly one of that kind."""
    if text is None or kind == "file":
        return None
    if kind in ("count", "amount"):
        try:
            number = int(text) if kind == "count" else float(text)
        except ValueError:
            return None
        return number if number > 0 else None
    return text if kind in ("text", "list") or text in kind else None


def _fill_bare_flags(words: list[str]) -> list[str]:
    """Give a value to the flags that may lack one. `--worktree` takes its own only after `=`."""
    filled: list[str] = []
    for index, word in enumerate(words):
        is_flag = "--" not in filled and not (filled and filled[-1] in _VALUED)
        following = words[index + 1 : index + 2] or ["-"]
        if is_flag and word == "--worktree":
            word = "--worktree="
        elif is_flag and word == "--resume" and following[0].startswith("-"):
            word = f"--resume={PICK}"
        filled.append(word)
    return filled


def _as_utf8(word: str) -> str:
    """Under an ASCII locale Python leaves every other byte of an argument undecoded."""
    ascii_locale = sys.getfilesystemencoding() == "ascii"
    return os.fsencode(word).decode(errors="surrogateescape") if ascii_locale else word
