"""Glob patterns and git's ignore rules, without git. Both use one translation into a regex.

No pattern can make that regex backtrack for long, however many stars it has.
"""

import functools
import hashlib
import re
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

# A folder's name is matched with this after it, since no name can hold it.
_FOLDER = b"\0"
_ANY = r"[^/\0]"
_FOLDERS = r"(?:[^/]++/)*"
_TOKEN = r"(?as)\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|\*+|."
_MEMBER = r"(?as)\[:(\w+):\]|(\\.|.)(?:-(\\.|.))?"
_CLASSES = {
    "alnum": r"a-zA-Z0-9",
    "alpha": r"a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x01-\x1f\x7f",
    "digit": r"0-9",
    "graph": r"!-~",
    "lower": r"a-z",
    "print": r" -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": r"A-Z",
    "xdigit": r"0-9a-fA-F",
}
_NEVER = r"(?!)"


def translate(glob: str) -> str:
    """A regex for the whole of a relative path, with the meaning that git gives the glob."""
    segments: list[list[str]] = [[]]
    for token in re.findall(_TOKEN, glob):
        if token == "/":
            segments.append([])
        else:
            segments[-1].append(token)
    runs = [""]  # what lies between the double stars
    for tokens in segments:
        last = tokens is segments[-1]
        if len(segments) > 1 and len(tokens) == 1 and tokens[0].startswith("**"):
            runs.append(r"[^\0]+" if last else "")
        else:
            runs[-1] += _segment(tokens) + ("" if last else "/")
    return _join(runs, _FOLDERS)


def _segment(tokens: list[str]) -> str:
    pieces = [""]  # what lies between the stars
    for token in tokens:
        if token.startswith("*"):
            pieces.append("")
        else:
            pieces[-1] += _character(token)
    return _join(pieces, _ANY + "*")


def _join(pieces: list[str], wildcard: str) -> str:
    if len(pieces) == 1:
        return pieces[0]
    # Each inner piece takes its first match for good, or many wildcards would take for ever.
    inner = "".join(f"(?>{wildcard}?{piece})" for piece in pieces[1:-1])
    return pieces[0] + inner + wildcard + pieces[-1]


def _character(token: str) -> str:
    if token == "?":
        return _ANY
    if token in ("[", "\\"):  # left open, so git matches nothing
        return _NEVER
    if not token.startswith("["):
        return re.escape(token[-1])
    negated = token[1] in "!^"
    members = ""
    for name, low, high in re.findall(_MEMBER, token[1 + negated : -1]):
        if name and name not in _CLASSES:
            return _NEVER
        if name:
            members += _CLASSES[name]
        else:
            members += f"{re.escape(low[-1])}-{re.escape(max(low[-1], high[-1:]))}"
    return rf"(?![/\0])[{'^' * negated}{members}]"


class _Patterns:
    """One ignore file. The last line that matches decides."""

    def __init__(self, text: bytes) -> None:
        by_name: list[bytes] = []
        by_path: list[bytes] = []
        self._excludes: list[bool] = []
        for line in reversed(text.removeprefix(b"\xef\xbb\xbf").split(b"\n")):
            line = _trim(line.removesuffix(b"\r"))
            glob = line.removeprefix(b"!").removesuffix(b"/")
            if not glob or line.startswith(b"#"):
                continue
            # Git matches bytes, not characters, and Latin-1 maps the one to the other.
            regex = translate(glob.removeprefix(b"/").decode("latin-1")).encode("latin-1")
            ending = rb"\0" if line.endswith(b"/") else rb"\0?"
            mark = b"(?P<n%d>)" % len(self._excludes)
            (by_path if b"/" in glob else by_name).append(regex + ending + rb"\Z" + mark)
            self._excludes.append(not line.startswith(b"!"))
        self._by_name = re.compile(b"|".join(by_name) or _NEVER.encode(), re.DOTALL).match
        self._by_path = re.compile(b"|".join(by_path) or _NEVER.encode(), re.DOTALL).match

    def verdict(self, path: bytes, name: bytes) -> bool | None:
        by_name = self._by_name(name)
        by_path = self._by_path(path)
        if by_name is None and by_path is None:
            return None
        marks = [match.lastgroup for match in (by_name, by_path) if match]
        return self._excludes[min(int(mark[1:]) for mark in marks if mark)]


@functools.lru_cache(256)
def _compile(text: bytes) -> _Patterns:
    return _Patterns(text)


class Rules(Struct, frozen=True):
    """The rules in force in one folder. A prefix is a folder's path and a slash, or empty."""

    key: bytes = b""  # equal keys give equal answers
    files: tuple[tuple[int, bytes], ...] = ()  # the length of each one's prefix, and its text
    tracked: frozenset[bytes] = frozenset()  # paths that git keeps in spite of the rules
    excluded: bool = False  # the folder is, so nothing in it can be let back in

    def adding(self, prefix: bytes, text: bytes) -> Self:
        files = ((len(prefix), text), *self.files)
        return replace(self, key=self._key_with(prefix + b"\0" + text), files=files)

    def tracking(self, paths: list[bytes]) -> Self:
        """Keep these files, and the folders that lead to them."""
        tracked: set[bytes] = set()
        for path in paths:
            while path and path not in tracked:
                tracked.add(path)
                path = path.rpartition(b"/")[0]
        return replace(self, key=self._key_with(b"\0".join(paths)), tracked=frozenset(tracked))

    def excluding_all(self) -> Self:
        return replace(self, key=self._key_with(b"excluded"), excluded=True)

    def excludes(self, prefix: bytes, name: bytes, folder: bool) -> bool:
        if self.excluded:
            return True
        name += _FOLDER if folder else b""
        for start, text in self.files:
            verdict = _compile(text).verdict(prefix[start:] + name, name)
            if verdict is not None:
                return verdict
        return False

    def _key_with(self, more: bytes) -> bytes:
        return hashlib.sha256(self.key + more).digest()


def _trim(line: bytes) -> bytes:
    """Without its trailing spaces, unless one is escaped."""
    bare = line.rstrip(b" ")
    backslashes = len(bare) - len(bare.rstrip(b"\\"))
    return line[: len(bare) + backslashes % 2]
