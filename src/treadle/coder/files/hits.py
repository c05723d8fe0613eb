"""Reading the scanner's output, and showing one hit as a row."""

import os
import re
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec import Struct

from treadle.coder.files.document import decode, legible
from treadle.coder.search_query import MAX_LINE_BYTES, Output

_WINDOW_BYTES = 120  # either side of a match in a long line
_MAX_COUNTED_BYTES = 16 * 2**20
_LINE = re.compile(rb"\./([^\0]*)\0(\d+)(?::(\d+):|-)(\d+)[:-]([^\n]*)\n")
_COUNT = re.compile(rb"\./([^\0]*)\0(\d+)\r?\n")
_BINARY_NOTE = re.compile(rb"\./[^\0]*?[\0:] ?(?:WARNING: stopped|binary file matches)[^\n]*\n")


class Hit(Struct, order=True):
    """A line that matches, a line of context, or a file's count of matching lines."""

    file: str
    line: int  # or the count
    column: int = 1  # of the match, in bytes from 1; 0 for a line of context
    offset: int = 0  # of the line in the file, in bytes
    text: bytes = b""

    def row(self, name: str, path: Path, output: Output) -> str:
        """As grep prints it. `name` is how to show the file at `path`."""
        if output != "content":
            return name if output == "files" else f"{name}:{self.line}"
        mark = ":" if self.column else "-"
        text = self._window(path) if len(self.text) >= MAX_LINE_BYTES else self._decoded()
        return f"{name}{mark}{self.line}{mark}{text}"

    def _decoded(self) -> str:
        document = decode(self.text.removesuffix(b"\r"))
        return legible(document.text) if document else "[binary data]"

    def _window(self, path: Path) -> str:
        """The part of a long line around its first match, with the column that read would need."""
        skipped = max(0, self.column - 1 - _WINDOW_BYTES)
        try:
            with open(path, "rb") as file:
                file.seek(self.offset + (3 if file.read(3) == b"\xef\xbb\xbf" else 0))
                if not file.peek(1).startswith(self.text[:1]) or b"\0" in file.peek(1)[:64]:
                    raise OSError  # it changed, or the offsets are those of transcoded UTF-16
                if skipped <= _MAX_COUNTED_BYTES:
                    column = len(file.read(skipped).decode(errors="ignore")) + 1
                else:
                    column = skipped + 1
                    file.seek(skipped, os.SEEK_CUR)
                window = file.read(2 * _WINDOW_BYTES).partition(b"\n")[0]
        except OSError:
            return self.text[: 2 * _WINDOW_BYTES].decode(errors="ignore") + "..."
        return f"{f'[column {column}]...' if skipped else ''}{window.decode(errors='ignore')}..."


async def parse_names(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[str]]:
    """The names in a listing, some at a time."""
    rest = b""
    async for chunk in chunks:
        *names, rest = (rest + chunk).split(b"\0")
        yield [os.fsdecode(name.removeprefix(b"./")) for name in names]


async def parse_hits(chunks: AsyncIterator[bytes], *, counts: bool) -> AsyncIterator[Hit]:
    """The lines of a search, or with `counts`, a hit for each file."""
    record = _COUNT if counts else _LINE
    rest = b""
    async for chunk in chunks:
        rest += chunk
        position = 0
        while match := _BINARY_NOTE.match(rest, position) or record.match(rest, position):
            position = match.end()
            if match.re is _COUNT:
                yield Hit(os.fsdecode(match[1]), int(match[2]))
            elif match.re is _LINE:
                line, column, offset = (int(number or 0) for number in match.group(2, 3, 4))
                yield Hit(os.fsdecode(match[1]), line, column, offset, match[5])
        rest = rest[position:]
