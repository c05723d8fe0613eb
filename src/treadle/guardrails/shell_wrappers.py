"""Programs that run other programs, and where in their arguments those are."""

import re
from collections.abc import Sequence

from msgspec import Struct

from treadle.guardrails.shell_syntax import Word

SHELLS = frozenset(("sh", "bash", "dash", "ash", "ksh", "zsh", "fish"))
#: Stands for the arguments that `xargs` and `find` supply.
SUPPLIED = Word("{}", literal=False)


class Unwrapped(Struct, kw_only=True):
    """What a wrapper, such as `sudo` or `bash -c`, would run."""

    argvs: list[tuple[Word, ...]] = []
    assignments: tuple[Word, ...] = ()  # for the argvs
    code: Word | None = None  # a script that it runs
    reads_code: bool = False  # it takes a script from its standard input
    transparent: bool = False
    problem: str | None = None


class _Options(Struct, frozen=True):
    flags: str = ""
    valued: str = ""  # these take a value
    operands: int = 0  # arguments before the command
    transparent: bool = True
    effects: str = ""  # options with which it does more than run the command


_WRAPPERS = {
    "builtin": _Options(),
    "busybox": _Options(),
    "caffeinate": _Options("-d -i -m -s -u", "-t -w"),
    "chroot": _Options("--skip-chdir", "--userspec --groups", 1, False),
    "chrt": _Options("-b -f -i -o -r", "", 1),
    "command": _Options("-p"),
    "doas": _Options("-n", "-u", 0, False),
    "env": _Options(
        "- -i --ignore-environment -v",
        "-u --unset -C --chdir",
        effects="- -i --ignore-environment -u --unset -C --chdir",
    ),
    "exec": _Options("-c -l", "-a", effects="-c -l -a"),
    "flock": _Options("-n -s -x -u -o --nonblock", "-w -E --timeout", 1, False),
    "ionice": _Options("-t", "-c -n --class --classdata"),
    "nice": _Options("", "-n --adjustment"),
    "nohup": _Options(),
    "setsid": _Options("-c -f -w --fork --wait"),
    "stdbuf": _Options("", "-i -o -e --input --output --error"),
    "strace": _Options("-f -c -t -T -y -q -v", "-e -o -s -p", 0, False),
    "sudo": _Options(
        "-A -b -E -H -i -k -K -l -n -P -S -s -v --preserve-env --non-interactive --login",
        "-C -D -g -h -p -R -T -u -U --user --group --chdir",
        transparent=False,
    ),
    "taskset": _Options("-a -c --cpu-list", "", 1),
    "time": _Options("-p -v -a -l --verbose", "-f -o --format --output", effects="-o --output"),
    "timeout": _Options("-v --foreground --preserve-status", "-k -s --kill-after --signal", 1),
    "watch": _Options("-b -c -d -e -g -t -x", "-n --interval", 0, False),
    "xargs": _Options(
        "-0 -r -t -x --null --no-run-if-empty --verbose",
        "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs",
        effects="-a --arg-file",
    ),
}
#: Project runners have too many options to list, so each word that may be the program counts.
_RUNNERS = {
    **dict.fromkeys(("uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "pipx"), "run"),
    **dict.fromkeys(("conda", "mamba", "micromamba"), "run"),
    **dict.fromkeys(("bundle", "npm", "pnpm", "yarn"), "exec"),
    **dict.fromkeys(("npx", "bunx", "uvx"), ""),
}


def unwrap(words: Sequence[Word]) -> Unwrapped:
    """What a command runs in its turn. Most run nothing that can be told from their words."""
    folder, _, name = words[0].text.rpartition("/")
    found = _unwrap(name, tuple(words[1:]))
    if "/" in words[0].text and folder not in ("/bin", "/usr/bin"):  # anything may have that name
        found.transparent = False
    return found


def _unwrap(name: str, arguments: tuple[Word, ...]) -> Unwrapped:
    texts = [word.text for word in arguments]
    if name in SHELLS:
        return _shell(name, arguments)
    if name == "eval":
        return Unwrapped(code=_joined(arguments[texts[:1] == ["--"] :]), transparent=True)
    if name == "trap" and len(rest := arguments[texts[:1] == ["--"] :]) > 1:
        return Unwrapped() if rest[0].text.startswith("-") else Unwrapped(code=rest[0])
    if name in ("su", "runuser", "script", "flock") and "-c" in texts[:-1]:
        return Unwrapped(code=arguments[texts.index("-c") + 1])
    if name == "alias" and any("=" in text for text in texts):
        return Unwrapped(problem="an alias can change what later commands mean")
    if name == "find":
        return _find(arguments)
    if name in _RUNNERS:
        return _runner(_RUNNERS[name], arguments)
    if name not in _WRAPPERS or (name == "command" and texts[:1] in (["-v"], ["-V"])):
        return Unwrapped()
    return _prefix(name, arguments)


def _prefix(name: str, arguments: tuple[Word, ...]) -> Unwrapped:
    spec = _WRAPPERS[name]
    given, start = _read_options(spec, arguments)
    if "--help" in given or "--version" in given:
        return Unwrapped()
    known = {*spec.flags.split(), *spec.valued.split()}
    if unknown := [option for option in given if option not in known]:
        return Unwrapped(problem=f"{name} has an unfamiliar option, {unknown[0]}")
    start = end = start + spec.operands
    while name in ("env", "sudo", "time") and end < len(arguments):
        if not re.match(r"[^=/]+=", arguments[end].text):
            break
        end += 1
    argv = arguments[end:]
    if not argv:
        return Unwrapped(reads_code=name == "sudo" and bool(given.keys() & {"-s", "-i"}))
    if name == "watch" and "-x" not in given:
        return Unwrapped(code=_joined(argv))
    if name == "xargs":
        argv = _fill(argv, given["-I"]) if "-I" in given else (*argv, SUPPLIED)
    plain = all(word.literal and not word.glob for word in arguments[:end])
    transparent = spec.transparent and plain and not given.keys() & set(spec.effects.split())
    return Unwrapped(argvs=[argv], assignments=arguments[start:end], transparent=transparent)


def _read_options(spec: _Options, arguments: Sequence[Word]) -> tuple[dict[str, str], int]:
    """The leading options with their values, and how many words they take up."""
    given: dict[str, str] = {}
    valued = spec.valued.split()
    index = 0
    while index < len(arguments) and (text := arguments[index].text).startswith("-"):
        index += 1
        if text == "--":
            break
        if re.fullmatch(r"-\d+", text) and "--adjustment" in valued:  # nice -5
            continue
        option, _, value = text.partition("=")
        if not text.startswith("--") and text != "-":
            for position, letter in enumerate(text[1:], 2):
                option = f"-{letter}"
                value = text[position:]
                given[option] = ""
                if option in valued:
                    break
        if option in valued and not value and not text.endswith("=") and index < len(arguments):
            value = arguments[index].text
            index += 1
        given[option] = value
    return given, index


def _shell(name: str, arguments: tuple[Word, ...]) -> Unwrapped:
    letters = ""
    index = 0
    plain = name in ("sh", "bash", "dash")
    while index < len(arguments) and (text := arguments[index].text).startswith(("-", "+")):
        plain = plain and arguments[index].literal
        index += 1
        if text in ("-", "--"):
            break
        if text in ("--version", "--help"):
            return Unwrapped()
        if text.startswith("--"):
            index += text in ("--rcfile", "--init-file")
            plain = plain and text in ("--norc", "--noprofile")
        else:
            letters += text[1:]
            values = arguments[index : (index := index + text.lower().count("o"))]
            plain = plain and all(value.text == "pipefail" for value in values)
    plain = plain and set(letters) <= set("ceuo")
    if "c" in letters:
        code = arguments[index] if index < len(arguments) else None
        return Unwrapped(code=code, transparent=plain)
    if index >= len(arguments) or "s" in letters or arguments[index].text == "/dev/stdin":
        return Unwrapped(reads_code=True, transparent=plain)
    if arguments[index].text.startswith("<("):
        return Unwrapped(problem=f"{name} runs another command's output")
    return Unwrapped()


def _find(arguments: tuple[Word, ...]) -> Unwrapped:
    argvs: list[list[Word]] = []
    running = False
    for word in arguments:
        if not running:
            if running := word.text in ("-exec", "-execdir", "-ok", "-okdir"):
                argvs.append([])
        elif word.text == ";" or (word.text == "+" and argvs[-1][-1:] == [Word("{}")]):
            running = False
        else:
            argvs[-1].append(word)
    return Unwrapped(argvs=[_fill(argv, "{}") for argv in argvs if argv])


def _runner(verb: str, arguments: tuple[Word, ...]) -> Unwrapped:
    if verb and (not arguments or arguments[0].text != verb):
        return Unwrapped()
    rest = arguments[bool(verb) :]
    argvs = []
    for index, word in enumerate(rest[:16]):
        if not word.text.startswith("-"):
            before = rest[index - 1].text if index else "--"
            certain = before == "--" or "=" in before or not before.startswith("-")
            if certain or (word.literal and not word.glob):
                argvs.append(rest[index:])
            if certain:
                break
    return Unwrapped(argvs=argvs)


def _fill(argv: Sequence[Word], placeholder: str) -> tuple[Word, ...]:
    return tuple(Word(w.text, literal=False) if placeholder in w.text else w for w in argv)


def _joined(words: Sequence[Word]) -> Word:
    literal = all(word.literal and not word.glob for word in words)
    return Word(" ".join(word.text for word in words), literal)
