"""Commands that are known to change nothing, and how much of the disk each can show."""

import re
from collections.abc import Sequence
from typing import Literal

from treadle.guardrails.shell_syntax import Command

#: `nothing` on the disk; the `names` of files; the `files` that it names; a whole `tree`; or `any`.
Shows = Literal["nothing", "names", "files", "tree", "any"]

_SHOW_NOTHING = (
    r"pwd|echo|true|false|:|which|type|whoami|uname|id|nproc|basename|dirname|seq|tr|sleep"
)
#: What each shows, the options with which it writes or runs something, and those with which it
#: reads files that its arguments do not name.
_PROGRAMS: dict[str, tuple[Shows, str, str]] = {
    **dict.fromkeys(("cd", "stat", "df", "realpath", "readlink"), ("names", "", "")),
    **dict.fromkeys(("cat", "head", "tail", "nl", "cut", "tac", "rev", "od"), ("files", "", "")),
    **dict.fromkeys(("comm", "cmp", "column", "paste", "fold", "uniq"), ("files", "", "")),
    **dict.fromkeys(("md5sum", "sha1sum", "sha256sum", "shasum"), ("files", "", "-c --check")),
    **dict.fromkeys(("grep", "egrep", "fgrep"), ("files", "", "-R -S --dereference-recursive")),
    **dict.fromkeys(("test", "["), ("names", "-v -R", "")),
    "ls": ("names", "", "-L --dereference"),
    "printf": ("nothing", "-v", ""),
    "date": ("files", "-s --set", ""),
    "du": ("names", "", "-L --files0-from"),
    "tree": ("names", "-o -R", "-l --fromfile"),
    "wc": ("files", "", "--files0-from"),
    "file": ("files", "-C --compile", "-f -m --files-from --magic-file"),
    "sort": ("files", "-o -T --output --compress-program --temporary-directory", "--files0-from"),
    "diff": ("files", "", ""),
    "rg": ("tree", "--pre --hostname-bin", "-L --follow"),
    "jq": ("any", "", ""),
}
_FIND_WRITES = ("-delete", "-fprint", "-fprint0", "-fprintf", "-fls")
_SED_SCRIPT = r"(?:\d+|\$)(?:,(?:\+?\d+|\$))?[pqd]|s/[^/\\\n\[]*/[^/\\\n]*/[gp]*"
_GIT_NAMES = "status ls-files ls-tree rev-parse describe merge-base show-ref check-ignore"
_GIT_CONTENT = "log diff show blame grep cat-file shortlog rev-list"
_GIT_ACTS = "--output --ext-diff --textconv --filters --open-files-in-pager -O --help"
_GIT_SUMMARY = r"-\d+|-n|--(oneline|graph|all|decorate|stat|name-only|name-status|format=.*)"
_GIT_LISTING = r"-[arv]+|-l|--(list|all|remotes|verbose|show-current|sort=.*|format=.*)"


def shows(command: Command) -> Shows | None:
    """None unless the command is known to change nothing. What it wraps is judged apart."""
    program = command.program
    arguments = command.argv[1:]
    if not command.words[0].literal or not re.fullmatch(r"((/usr)?/bin/)?[^/]+", command.argv[0]):
        return None
    if re.fullmatch(_SHOW_NOTHING, program) or command.argv[:2] == ["command", "-v"]:
        return "nothing"
    if picky(command) and not all(word.literal for word in command.words):
        return None  # a variable could hold one of the options that make it write
    if re.fullmatch(r"python3?|node|git", program) and arguments == ["--version"]:
        return "nothing"
    if special := {"git": _git, "find": _find, "sed": _sed}.get(program):
        return special(arguments)
    if program not in _PROGRAMS or _writes_to_operand(command):
        return None
    shown, acting, roaming = _PROGRAMS[program]
    if _uses(arguments, acting):
        return None
    if _uses(arguments, roaming):
        return "any"
    recursive = program.endswith("grep") and _uses(arguments, "-r -d --recursive --directories")
    return "tree" if recursive else shown


def picky(command: Command) -> bool:
    """Whether some argument would make it change things."""
    program = command.program
    if program == "printf":  # only `-v`, before the format
        return not all(word.literal and not word.glob for word in command.words[1:2])
    acting = _PROGRAMS[program][1] if program in _PROGRAMS else ""
    return bool(acting) or program in ("git", "find", "sed", "uniq")


def _writes_to_operand(command: Command) -> bool:
    operands = [w for w in command.words[1:] if w.text == "-" or not w.text.startswith("-")]
    if command.program == "printf":  # `%n` assigns to a variable
        return any(re.search(r"%[^a-zA-Z%]*[hjlLtz]*n", word.text) for word in operands[:1])
    if command.program == "uniq":
        return len(operands) > 1 or any(word.glob for word in operands) or "--" in command.argv
    return command.program == "date" and not all(word.text.startswith("+") for word in operands)


def _uses(arguments: Sequence[str], options: str) -> bool:
    """Short options may be run together, and long ones cut short."""
    for argument in arguments:
        for option in options.split():
            if argument.startswith("--"):
                if len(name := argument.partition("=")[0]) > 2 and option.startswith(name):
                    return True
            elif argument.startswith("-") and len(option) == 2 and option[1] in argument:
                return True
    return False


def _find(arguments: Sequence[str]) -> Shows | None:
    if any(argument in _FIND_WRITES for argument in arguments):
        return None
    return "any" if {"-files0-from", "-L", "-follow"} & set(arguments) else "names"


def _sed(arguments: Sequence[str]) -> Shows | None:
    script, *files = [a for a in arguments if a not in ("-n", "-E")] or [""]
    prints = re.fullmatch(rf"(?:{_SED_SCRIPT})(?:; ?(?:{_SED_SCRIPT}))*", script)
    return "files" if prints and not any(name.startswith("-") for name in files) else None


def _git(arguments: Sequence[str]) -> Shows | None:
    if arguments[:1] == ["--no-pager"]:
        return _git(arguments[1:])
    if arguments[:1] == ["-C"]:
        return "any" if _git(arguments[2:]) else None
    verb, *rest = arguments or [""]
    if _uses(rest, _GIT_ACTS):
        return None
    if verb in ("branch", "tag", "remote"):
        options = [a for a in rest if a.startswith("-") or "--list" not in rest]
        return "names" if all(re.fullmatch(_GIT_LISTING, a) for a in options) else None
    if [verb, *rest] in (["stash", "list"], ["worktree", "list"]):
        return "names"
    if verb in _GIT_NAMES.split():
        return "tree" if _uses(rest, "-v --verbose") else "names"
    if verb == "log" and all(re.fullmatch(_GIT_SUMMARY, a) for a in rest if a.startswith("-")):
        return "names"
    return "tree" if verb in _GIT_CONTENT.split() else None
