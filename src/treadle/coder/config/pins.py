"""The project's scripts that a hook or a server names, and digests of them."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from treadle.coder.config.schema import Declared

MAX_HASHED_BYTES = 1_000_000
MAX_WORDS = 500

_PROJECT = (
    r"\$\{(?:\w+_PROJECT_DIR|PWD|workspaceFolder)(?::-[^}]*)?\}|\$(?:\w+_PROJECT_DIR|PWD)\b"
    r"|\$\((?:pwd|git rev-parse --show-toplevel)\)"
)
_WORD = r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|()<>`"'\\])+|[;&|(`\n]|>+"""
_SCRIPT = r".*\.(?:sh|bash|zsh|fish|py|[cm]?[jt]s|tsx|rb|pl|php|lua|go|jar|ps1|awk|jq|mk)"
_INTERPRETER = r"(?:.*/)?(?:\w{0,2}sh|python[\d.]*|node|bun|deno|ruby|perl|php|source|\.|run|exec)"
_RECIPES = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
}


def pin_scripts(
    value: Any, root: Path, cwd: Path, variables: Mapping[str, Path] | None = None
) -> dict[str, str]:
    """Each path in the project that `value` may run, with its digest, or "" if nothing is there.

    Data that a command merely names, such as its log, is left out. `variables` are folders
    that a command may name, beside the project's.
    """
    folders = [str(root), str(cwd)]
    pins = {}
    for words in _commands(value):
        for name, folder in (variables or {}).items():
            spellings = (f"${{{name}}}", f"${name}")
            for spelling in spellings:
                words = [word.replace(spelling, str(folder)) for word in words]
        pairs = list(zip(["", *words], words, strict=False))[:MAX_WORDS]
        moves = [word for before, word in pairs if before in ("cd", "--directory", "-C")]
        bases = dict.fromkeys([*folders, *(os.path.join(f, m) for f in folders for m in moves[:4])])
        for name, certain in _candidates(pairs):
            for path in (os.path.normpath(os.path.join(base, name)) for base in bases):
                if Path(path).is_relative_to(root) and (certain or _is_program(path)):
                    pins[path] = digest(path)
    return pins


def still_trusted(declared: Declared) -> bool:
    """Whether the project scripts that a hook or server names are as they were when trusted.

    Ask just before running it: the agent can edit those scripts, and they run outside the sandbox.
    """
    return all(digest(path) == pinned for path, pinned in declared.pins.items())


def digest(path: str) -> str:
    try:
        info = os.stat(path)
        if not stat.S_ISREG(info.st_mode):
            return ""
        if info.st_size > MAX_HASHED_BYTES:  # a binary; no write can keep its ctime
            return f"{info.st_size}-{info.st_ino}-{info.st_ctime_ns}"
        with open(path, "rb") as file:
            return hashlib.sha256(file.read(MAX_HASHED_BYTES)).hexdigest()
    except (OSError, ValueError):
        return ""


def _commands(value: Any) -> Iterator[list[str]]:
    if isinstance(value, list):
        for item in value:
            yield from _commands(item)
    elif isinstance(value, dict):
        if isinstance(command := value.get("command"), str):
            given = value.get("args")
            parts = [command, *map(str, given if isinstance(given, list) else [])]
            parts = [re.sub(_PROJECT, ".", part) for part in parts]
            moves = ["cd", re.sub(_PROJECT, ".", str(value["cwd"])), ";"] if "cwd" in value else []
            words = [word for part in parts for word in _words(part)]
            yield moves + parts
            yield moves + words
            yield [inner for word in words if " " in word for inner in (";", *_words(word))]
        yield from _commands(list(value.values()))


def _words(text: str) -> list[str]:
    return [re.sub(r"""\\(.)|["']""", r"\1", word) for word in re.findall(_WORD, text)]


def _candidates(pairs: list[tuple[str, str]]) -> Iterator[tuple[str, bool]]:
    """Names, each with whether it is a script whatever is on the disk."""
    interpreted = False
    for before, word in pairs:
        if before.startswith(">"):
            continue
        name = word.rpartition("=")[2]
        leads = before in ("", ";", "&", "|", "(", "`", "\n")
        runs = (leads and "/" in name) or (interpreted and not leads and not word.startswith("-"))
        yield name, runs or bool(re.fullmatch(_SCRIPT, name))
        yield from ((recipe, True) for recipe in _RECIPES.get(word, ()))
        if before == "-m":
            module = word.replace(".", "/")
            yield from ((f"{module}{end}.py", True) for end in ("", "/__init__", "/__main__"))
        interpreted = bool(re.fullmatch(_INTERPRETER, word)) or (interpreted and word[:1] == "-")


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
