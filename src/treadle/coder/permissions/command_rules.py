"""Matching one parsed command against a rule, and the rule that would allow it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from treadle.guardrails.shell_parse import Command, Word

_UNKNOWN = "\0"  # stands for a value that only `*` can match
#: Setting these changes how a program reports, and never what it runs.
_HARMLESS_VARIABLE = (
    r"CI|LANG|LC_\w+|TZ|TERM|COLUMNS|NO_COLOR|(FORCE_|CLI)COLOR|DEBUG|VERBOSE|NODE_ENV|RUST_LOG"
    r"|RUST_BACKTRACE|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED)|GO(OS|ARCH)|CGO_ENABLED"
)
_HAVE_SUBCOMMANDS = (
    r"git|gh|go|cargo|npm|pnpm|yarn|bun|deno|uv|pip3?|poetry|docker|kubectl|brew|apt(-get)?|dotnet"
    r"|bundle|gem|mvn|gradle|terraform|aws|gcloud|helm|conda|systemctl|composer|npx|uvx|bunx"
)
_INTERPRETERS = r"python[\d.]*|node|ruby|perl|php|(ba|da|fi|mk|tc|[ackz])?sh|source|\."
#: One approval of these says nothing about the next use.
_NEVER_WIDENED = (
    r"rm|dd|mv|cp|ln|tee|chmod|chown|kill|pkill|killall|sudo|doas|su|ssh|scp|rsync|curl|wget|nc"
    r"|find|sed|g?awk|export|eval|exec|xargs|env|cd|cat|grep|rg"
)
MAX_RULE_LENGTH = 200


def wildcard(pattern: str, text: str) -> bool:
    """`*` is any run of characters. A pattern that ends in ` *` matches without it too."""
    if pattern.endswith(" *") and wildcard(pattern[:-2], text):
        return True
    head, *middle = pattern.split("*")
    if not middle:
        return text == head
    tail = middle.pop()
    position = len(head)
    for piece in middle:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text.startswith(head) and text.endswith(tail) and position <= len(text) - len(tail)


def allows(pattern: str, command: Command) -> bool:
    """Whether the pattern covers the command for certain, whatever its variables hold."""
    pattern = _normal(pattern)
    words = [word.text if word.literal else _UNKNOWN for word in command.words]
    if words and "/" in words[0] and words[0] != pattern.partition(" ")[0]:
        named = pattern.partition(" ")[0]
        if "/" not in named and re.fullmatch(r"(/usr)?/bin/[^/]+", words[0]):
            words[0] = command.program
        elif ".." in words[0] or ("/" not in named and not named.startswith("*")):
            return False  # `pytest*` does not mean `pytest/anything`
    text = " ".join(words)
    if not sets_variables(command) and words and _prefix_or_wildcard(pattern, text):
        return True
    setting = [word.text if word.literal else _UNKNOWN for word in command.assignments]
    names = [word.partition("=")[0] for word in setting]
    stated = [word.partition("=")[0] for word in pattern.split(" ")[: len(names)]]
    return bool(names) and names == stated and wildcard(pattern, " ".join([*setting, *words]))


def reaches_inner(pattern: str, command: Command) -> bool:
    """Whether a pattern that matches a wrapper spells out what the wrapper runs."""
    head, star, _ = _normal(pattern).partition("*")
    if not star:
        return True
    [inner, *others] = command.inner
    as_written = inner.words and command.argv[-len(inner.words) :] == inner.argv
    lead = " ".join(command.argv[: len(command.words) - len(inner.words) + 1])
    return bool(as_written) and not others and not inner.inner and head.startswith(lead)


def restricts(pattern: str, command: Command) -> bool:
    """Whether the command is what the pattern means, however it is spelled."""
    pattern = _normal(pattern)
    if re.fullmatch(r"[\w-]+:\*", pattern):  # `sh:*` is not about `shellcheck`
        readings = [f"{pattern[:-2]} *", f"{pattern[:-2]}.*"]
    elif pattern.endswith(":*"):
        readings = [f"{pattern[:-2]}*"]
    else:
        readings = [pattern if "*" in pattern else f"{pattern} *"]
    return any(
        wildcard(reading, " ".join(words)) or _has_options(reading, words)
        for words in _spellings(command)
        for reading in readings
    )


def restricts_line(pattern: str, line: str) -> bool:
    """For a pattern with shell operators, such as `curl * | sh`, which no one command can meet."""
    if not re.search(r"[|;&<>]", pattern):
        return False
    pattern = "".join(pattern.replace(":*", "*").split())
    line = "".join(line.replace("\n", ";").split())
    start = "*" if pattern[0].isalnum() else ""
    return any(wildcard(f"{start}{pattern}{end}", line) for end in ("", ";*", "&*", "|*"))


def may_restrict(pattern: str, command: Command) -> bool:
    """Whether the command could meet the pattern once its variables are filled in."""
    known = next((i for i, word in enumerate(command.words) if not word.literal), 0)
    if not known:
        return False
    fixed = re.split(r"[$`{<>]", command.words[known].text)[0]
    start = " ".join([command.program, *command.argv[1:known], fixed])
    return _normal(pattern).partition("*")[0].startswith(start)


def sets_variables(command: Command) -> bool:
    """Whether its assignments could change what a program runs, as `PATH` does."""
    names = [re.split(r"[+=\[]", word.text)[0] for word in command.assignments]
    if not command.words:  # the shell's own variables reach no program
        names = [n for n in names if not (n.islower() or len(n) == 1) or n.endswith("_proxy")]
    return not all(re.fullmatch(_HARMLESS_VARIABLE, name) for name in names)


def suggest(command: Command) -> str | None:
    """A short pattern that allows this command and its like."""
    words = [*command.assignments, *command.words] if sets_variables(command) else command.words
    kept = len(words) - len(command.words) + (_naming_words(command) or len(command.words) + 1)
    if not all(word.literal and "*" not in word.text for word in words[:kept]):
        return None
    pattern = " ".join(_quote(word) for word in words[:kept]) + " *" * (kept <= len(words))
    usable = len(pattern) <= MAX_RULE_LENGTH and "\n" not in pattern
    return pattern if usable and allows(pattern, command) else None


def _naming_words(command: Command) -> int:
    """How many leading words say what kind of command it is. None do, if it takes all of them."""
    program = command.program
    arguments = command.argv[1:]
    if not program or re.fullmatch(_NEVER_WIDENED, program) or command.transparent:
        return 0
    if re.fullmatch(_INTERPRETERS, program):
        count = 2 if arguments[:1] == ["-m"] else 1
    elif re.fullmatch(_HAVE_SUBCOMMANDS, program):
        count = 2 if program == "gh" or arguments[:1] in (["run"], ["exec"], ["pip"]) else 1
    else:
        return 0 if command.inner else 1
    last = arguments[count - 1] if len(arguments) >= count else "-"
    return 0 if last.startswith("-") or re.fullmatch(_INTERPRETERS, last) else count + 1


def _quote(word: Word) -> str:
    return shlex.quote(word.text) if re.search(r"""[\s'"\\]|^$""", word.text) else word.text


@lru_cache(maxsize=8192)
def _normal(pattern: str) -> str:
    """Spelled as commands are for matching: unquoted words, with single spaces between them."""
    with suppress(ValueError):
        return " ".join(shlex.split(pattern))
    return " ".join(pattern.split())


def _prefix_or_wildcard(pattern: str, text: str) -> bool:
    if pattern.endswith(":*"):  # Claude's way to say "and any arguments"
        return wildcard(f"{pattern[:-2]} *", text) or wildcard(pattern, text)
    return wildcard(pattern, text)


def _spellings(command: Command) -> Iterator[list[str]]:
    yield [word.text for word in (*command.assignments, *command.words)]
    if not command.words:
        return
    yield command.argv
    program = command.program.lower()
    rest = command.argv[1:]  # macOS runs `RM`
    yield [command.program, *rest]
    yield [program, *rest]
    for index, word in enumerate(rest[:12]):  # `git -C src push` is `git push`
        if not word.startswith("-"):
            if index == 0 or not rest[index - 1].startswith("-") or "=" in rest[index - 1]:
                yield [program, *rest[index:]]
                return
            yield [program, *rest[index:]]


def _has_options(pattern: str, words: Sequence[str]) -> bool:
    """`rm -rf*` means `rm -f x -r` too: the pattern's options count in any order and place."""
    parts = pattern.rstrip("* ").split(" ")
    lead = [part for part in parts if not part.startswith("-")]
    wanted = parts[len(lead) :]
    if not wanted or "*" in "".join(parts) or parts[: len(lead)] != lead:
        return False
    return list(words[: len(lead)]) == lead and _options(wanted) <= _options(words[len(lead) :])


def _options(words: Sequence[str]) -> set[str]:
    found = set()
    for word in words:
        if word.startswith("--"):
            found |= {word, word.partition("=")[0]}
        elif re.fullmatch(r"-\w{1,4}", word):
            found |= set(word[1:])
        elif word.startswith("-"):
            found.add(word)
    return found
