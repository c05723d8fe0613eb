"""Splitting part of a command line into words, by bash's rules.

tree-sitter is trusted with a script's structure only. It joins and splits some words wrongly, and
misses some substitutions, without reporting an error.
"""

import re
from typing import Protocol

from treadle.guardrails.shell_syntax import Word

_ORDINARY = re.compile(rb"[^ \t\n\\'\"`$;&|<>()]+")
_ORDINARY_IN_QUOTES = re.compile(rb'[^\\"`$]+')
_MAY_EXPAND = re.compile(rb"\\.|[$`]|[<>]\(", re.DOTALL)
_BACKTICKS = re.compile(rb"`((?:[^\\`]|\\.)*+)`", re.DOTALL)
_ANSI_C = re.compile(rb"\$'((?:[^\\']|\\.)*+)'", re.DOTALL)
_VARIABLE = re.compile(rb"\$(?:[A-Za-z_]\w*|[0-9@*#?$!-])")
_WORD_END = re.compile(rb"(?:\\\n)*(?:[ \t\n;&|<>()]|\Z)")


class MisreadError(Exception):
    """Bash may read this differently from the parser."""


class Nested(Protocol):
    """Takes note of the commands inside a word."""

    def bracketed(self, start: int, limit: int) -> int:
        """Read the `$(`, `${`, `$[`, `<(` or `>(` at `start`, and return where it ends."""

    def backticks(self, code: bytes) -> None:
        """Read the command that stood between backticks."""


class Lexer:
    """Reads words from `source`, and tells `nested` of the commands inside them."""

    def __init__(self, source: bytes, nested: Nested) -> None:
        self._source = source
        self._nested = nested

    def words(self, start: int, end: int) -> list[Word]:
        """The words of a stretch that holds nothing else, and does not stop inside one."""
        if not _WORD_END.match(self._source, end):
            raise MisreadError
        words = []
        position = start
        while position < end:
            if self._source.startswith((b" ", b"\t"), position):
                position += 1
            elif self._source.startswith(b"\\\n", position):
                position += 2
            elif self._source.startswith(b"#", position):
                raise MisreadError
            else:
                word, position = self._word(position, end)
                words.append(word)
        return words

    def scan(self, start: int, end: int, *, document: bool = False) -> None:
        """Find substitutions in a here-document, arithmetic or `${...}`, whatever the quotes."""
        text = self._source[start:end]
        if not document and b"'" in text and b"`" in text:
            raise MisreadError
        while found := _MAY_EXPAND.search(self._source, start, end):
            start = found.end()
            if found[0] in (b"$", b"`"):
                start = max(start, self._expansion(found.start(), end))
            elif found[0] in (b"<(", b">(") and not document:
                start = self._nested.bracketed(found.start(), end)

    def _word(self, position: int, end: int) -> tuple[Word, int]:
        source = self._source
        text = bytearray()
        bare = bytearray()
        literal = True  # `bare` is what no quoting covers
        while position < end and source[position] not in b" \t":
            start = position
            if found := _ORDINARY.match(source, position, end):
                piece = found[0]
                position = found.end()
                bare += piece
            elif source.startswith(b"\\", position):
                piece = source[start + 1 : start + 2]
                position = start + 2
                piece = b"" if piece == b"\n" else piece or b"\\"
            elif source.startswith(b"'", position):
                if not (position := source.find(b"'", start + 1, end) + 1):
                    raise MisreadError
                piece = source[start + 1 : position - 1]
            elif source.startswith((b'"', b'$"'), position):
                piece, fixed, position = self._quoted(source.index(b'"', start) + 1, end)
                literal &= fixed
            elif found := _ANSI_C.match(source, position, end):
                decoded = _unescape(found[1])
                position = found.end()
                piece = found[0] if decoded is None else decoded
                literal &= decoded is not None
            else:
                position = self._unquoted_expansion(start, end)
                piece = source[start:position]
                literal &= piece == b"$"
            text += piece
        if position > end and end < len(source):
            raise MisreadError
        braces = b"{" in bare and b"}" in bare and (b"," in bare or b".." in bare)
        glob = b"*" in bare or b"?" in bare or 0 <= bare.find(b"[") < bare.rfind(b"]")
        return Word(text.decode("utf-8", "replace"), literal and not braces, glob), position

    def _unquoted_expansion(self, start: int, end: int) -> int:
        if self._source.startswith((b"<(", b">("), start):
            return self._nested.bracketed(start, end)
        if self._source[start] not in b"$`" or self._source.startswith(b"$'", start):
            raise MisreadError
        return self._expansion(start, end)

    def _quoted(self, position: int, end: int) -> tuple[bytes, bool, int]:
        source = self._source
        text = bytearray()
        literal = True
        while position < end:
            start = position
            if found := _ORDINARY_IN_QUOTES.match(source, position, end):
                piece = found[0]
                position = found.end()
            elif source.startswith(b'"', position):
                return bytes(text), literal, position + 1
            elif source.startswith(b"\\", position):
                piece = source[start : start + 2]
                position = start + 2
                if piece[1:] in b'$`"\\\n':
                    piece = piece[1:].strip(b"\n")
            else:
                position = self._expansion(start, end, quoted=True)
                piece = source[start:position]
                literal &= piece == b"$"
            text += piece
        raise MisreadError

    def _expansion(self, start: int, end: int, *, quoted: bool = False) -> int:
        source = self._source
        if source.startswith(b"`", start):
            if not (found := _BACKTICKS.match(source, start, end)):
                raise MisreadError
            escape = rb'\\([\\`$"])|\\\n' if quoted else rb"\\([\\`$])|\\\n"
            self._nested.backticks(re.sub(escape, rb"\1", found[1]))
            return found.end()
        if source.startswith((b"$(", b"${", b"$["), start):
            return self._nested.bracketed(start, end)
        if source.startswith(b"$\\\n", start):  # the next line says what kind of expansion it is
            raise MisreadError
        found = _VARIABLE.match(source, start, end)
        return found.end() if found else start + 1


def _unescape(body: bytes) -> bytes | None:
    """The value of `$'body'`, or None if it has one of the rarer escapes."""
    common = rb"""\\(?:[abfnrtv\\'"]|x[0-9a-fA-F]{2}|[0-3][0-7]{2})"""
    if b"\\" in re.sub(common, b"", body):
        return None
    return body.decode("unicode_escape").encode("latin-1").partition(b"\0")[0]
