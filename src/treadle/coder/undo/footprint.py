"""What a command line says about the files that it touches. It is evidence, never proof."""

import enum
import fnmatch
import os
import re
from functools import cached_property

from treadle.coder.permissions.read_only import shows
from treadle.guardrails.shell_syntax import Command, Word

_HARMLESS = frozenset(("wait", "exit", "set", "read", "export", "break", "continue", "mktemp"))
#: These change only the paths that they are given.
_WRITERS = frozenset(
    ("touch", "mkdir", "ln", "chmod", "tee", "truncate", "cp", "sed", "mv", "rm", "rmdir", "unlink")
)
#: These delete the paths that they are given.
_REMOVERS = frozenset(("mv", "rm", "rmdir", "unlink", "gzip", "gunzip", "bzip2", "xz"))
#: What these are given is not the source of any content.
_NON_READERS = frozenset(
    ("rm", "rmdir", "unlink", "touch", "mkdir", "chmod", "tee", "echo", "printf", "cd", "ls")
)
_EXPANSION = re.compile(r"\$\(.*\)|`.*`|\$?\{.*\}|\$\w+|\$.", re.DOTALL)


class Reach(enum.IntEnum):
    """How likely it is that a command changed a path."""

    CANNOT = 0  # all that it changes is known, and this is not among it
    MAY = 1
    NAMES = 2  # it is told to change this


class Footprint:
    """A command's text, read on first use. With no text, the command may do anything.

    A word matches wherever it fits in a path, since the command may have changed folders.
    """

    def __init__(self, text: str, root: bytes) -> None:
        self._text = text
        self._root = root

    def reach(self, path: bytes) -> Reach:
        """Whether the command names this path as one to change, or at least could change it."""
        written, complete = self._written
        if any(_covers(pattern, path) or _leads_to(path, pattern) for pattern in written):
            return Reach.NAMES
        return Reach.CANNOT if complete else Reach.MAY

    def names_exactly(self, path: bytes) -> bool:
        """Whether it names this very path as one to change, and not just a folder above it."""
        names = path.split(b"/")
        return any(_covers(p, b"/".join(names[-len(p) :])) for p in self._written[0])

    def removes(self, path: bytes) -> bool:
        """Whether the command is told to delete or move this path."""
        return any(_covers(pattern, path) for pattern in self._removed)

    def inputs(self, cwd: bytes) -> list[bytes]:
        """What it may have read: paths from the root, whose last name may be a glob."""
        commands, _, read, _ = self._script
        folders = [os.path.join(self._root, cwd)]
        for command in commands:
            if command.program == "cd":
                folders += [os.path.join(folders[-1], _bytes(w)) for w in _operands(command)]
            elif command.program not in _NON_READERS:
                read = read + _operands(command)
        places = (os.path.join(folder, _bytes(word)) for folder in folders for word in read)
        paths = (os.path.relpath(place, self._root) for place in places)
        return [path for path in paths if path != b"." and not path.startswith(b"..")]

    @cached_property
    def moves_from_outside(self) -> bool:
        """Whether it runs `mv` on something that may lie outside the project."""
        return any(
            word.text.startswith(("/", "~", "..", "$"))
            and not _bytes(word).startswith(self._root + b"/")
            for command in self._script[0]
            if command.program == "mv"
            for word in _operands(command)[:-1]
        )

    @cached_property
    def _script(self) -> tuple[list[Command], list[Word], list[Word], bool]:
        """Its commands, what it redirects to and from, and whether all of it was understood."""
        from treadle.guardrails.shell_parse import parse  # only a turn with changes needs it

        script = parse(self._text)
        return (
            [command for command in script.commands if command.words],
            [redirect.target for redirect in script.redirects if redirect.writes],
            [redirect.target for redirect in script.redirects if not redirect.writes],
            bool(self._text) and not script.problems,
        )

    @cached_property
    def _written(self) -> tuple[list[list[bytes]], bool]:
        commands, words, _, complete = self._script
        for command in commands:
            if command.transparent or command.program in _HARMLESS or shows(command):
                continue
            operands = _operands(command)
            if command.program in ("cp", "ln"):
                # What is then written through a new link lands under another name.
                complete &= command.program == "cp"
                complete &= len(operands) > 1 and not any(map(_is_odd_option, command.argv))
                operands = operands[-1:]
            elif command.program == "sed":  # with a suffix, it also writes a backup
                complete &= "-i" in command.argv
            if command.program in _WRITERS | _REMOVERS:
                words = words + operands
            complete &= command.program in _WRITERS
        patterns = [pattern for word in words for pattern in self._patterns(word)]
        return [pattern for pattern in patterns if pattern], complete and all(patterns)

    @cached_property
    def _removed(self) -> list[list[bytes]]:
        removers = (command for command in self._script[0] if command.program in _REMOVERS)
        words = (word for command in removers for word in _operands(command))
        return [pattern for word in words for pattern in self._patterns(word) if pattern]

    def _patterns(self, word: Word) -> list[list[bytes]]:
        """Globs for the names in a path, as written and through links. Empty if any would fit."""
        text = _bytes(word)
        patterns = []
        for path in dict.fromkeys((text, os.path.realpath(os.path.join(self._root, text)))):
            names = path.removeprefix(self._root).split(b"/")
            names = [name for name in names if name not in (b"", b".", b"..", b"~")]
            if word.literal and not word.glob:
                names = [re.sub(rb"([*?\[])", rb"[\1]", name) for name in names]
            patterns.append(names if b"".join(names).strip(b"*.") else [])
        return patterns


def _operands(command: Command) -> list[Word]:
    ended = "--" in command.argv
    return [word for word in command.words[1:] if ended or not word.text.startswith("-")]


def _is_odd_option(argument: str) -> bool:
    """One with which `cp` or `ln` may write somewhere other than its last argument."""
    return argument.startswith("-") and not set(argument) <= set("-aRrpfsnv")


def _bytes(word: Word) -> bytes:
    text = word.text if word.literal else _EXPANSION.sub("*", word.text)
    if not word.literal and ("$'" in word.text or "\\" in text or text == word.text):
        text = "*"  # escapes decide its value
    return text.encode(errors="replace").replace(b"\0", b"")


def _covers(pattern: list[bytes], path: bytes) -> bool:
    """Whether the pattern fits the path, or a folder above it."""
    names = path.split(b"/")
    starts = range(len(names) - len(pattern) + 1)
    return any(all(map(fnmatch.fnmatchcase, names[start:], pattern)) for start in starts)


def _leads_to(path: bytes, pattern: list[bytes]) -> bool:
    """Whether the path is a folder above what the pattern names, as `mkdir -p` makes it."""
    names = path.split(b"/")
    return len(names) < len(pattern) and all(map(fnmatch.fnmatchcase, names, pattern))
