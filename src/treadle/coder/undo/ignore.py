"""Git's ignore rules, without git."""

import functools
import hashlib
import re
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

# A folder's name is matched with this after it, since no name can hold it.
_FOLDER = b"\0"
_ANY = rb"[^/\0]"
_FOLDERS = rb"(?:[^/]++/)*"
_TOKEN = rb"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|\*+|."
_MEMBER = rb"\[:(\w+):\]|(\\.|.)(?:-(\\.|.))?"
_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x01-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}
_NEVER = rb"(?!)"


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
            ending = rb"\0" if line.endswith(b"/") else rb"\0?"
            mark = b"(?P<n%d>)" % len(self._excludes)
            pattern = _translate(glob.removeprefix(b"/")) + ending + rb"\Z" + mark
            (by_path if b"/" in glob else by_name).append(pattern)
            self._excludes.append(not line.startswith(b"!"))
        self._by_name = re.compile(b"|".join(by_name) or _NEVER, re.DOTALL).match
        self._by_path = re.compile(b"|".join(by_path) or _NEVER, re.DOTALL).match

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


def _translate(glob: bytes) -> bytes:
    segments: list[list[bytes]] = [[]]
    for token in re.findall(_TOKEN, glob, re.DOTALL):
        if token == b"/":
            segments.append([])
        else:
            segments[-1].append(token)
    pattern = b""
    for tokens in segments:
        last = tokens is segments[-1]
        if len(segments) > 1 and len(tokens) == 1 and tokens[0].startswith(b"**"):
            if last or not pattern.endswith(_FOLDERS):
                pattern += rb"[^\0]+" if last else _FOLDERS
        else:
            pattern += _segment(tokens) + (b"" if last else b"/")
    return pattern


def _segment(tokens: list[bytes]) -> bytes:
    pieces = [b""]  # what lies between the stars
    for token in tokens:
        if token.startswith(b"*"):
            pieces.append(b"")
        else:
            pieces[-1] += _character(token)
    if len(pieces) == 1:
        return pieces[0]
    # Each inner piece takes its first match for good, or many stars would take for ever.
    inner = b"".join(b"(?>%s*?%s)" % (_ANY, piece) for piece in pieces[1:-1])
    return pieces[0] + inner + _ANY + b"*" + pieces[-1]


def _character(token: bytes) -> bytes:
    if token == b"?":
        return _ANY
    if token in (b"[", b"\\"):  # left open, so git matches nothing
        return _NEVER
    if not token.startswith(b"["):
        return re.escape(token[-1:])
    negated = token[1:2] in (b"!", b"^")
    members = b""
    for name, low, high in re.findall(_MEMBER, token[1 + negated : -1], re.DOTALL):
        if name and name not in _CLASSES:
            return _NEVER
        members += _CLASSES[name] if name else rb"\x%02x-\x%02x" % _span(low[-1], high)
    return rb"(?![/\0])[%s%s]" % (b"^" if negated else b"", members)


def _span(low: int, high: bytes) -> tuple[int, int]:
    return low, max(low, high[-1]) if high else low
