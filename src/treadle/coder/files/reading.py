"""The read tool: a page of numbered lines from a file of any size, a PDF's text or an image."""

import codecs
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from treadle.coder.files import paths
from treadle.coder.files.document import MAX_FILE_BYTES, Document, decode, digest, legible
from treadle.coder.project import Workspace
from treadle.pdf import is_pdf
from treadle.tools import ToolError, ToolOutput, in_thread

MAX_LINES = 2000
MAX_PAGE_BYTES = 60_000
MAX_LINE_CHARACTERS = 2000
MAX_LONE_LINE_CHARACTERS = 15_000  # when only one line is asked for
MAX_SEEK_SECONDS = 30
MAX_MEDIA_BYTES = 100 * 2**20  # of a PDF, an image or a notebook
_INLINE_BYTES = 128 * 1024  # quicker to read than to hand to a thread
_CHUNK_BYTES = 2**20
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


class Window(Struct, frozen=True):
    """The part of a file to show. In a PDF it counts pages, and in a folder, entries."""

    first: int = 1
    count: int = MAX_LINES
    column: int = 1
    room: int = MAX_PAGE_BYTES


async def read_file(
    path: Path, workspace: Workspace, window: Window
) -> tuple[ToolOutput, str | None]:
    """The tool's result, and the content's digest if the file is one that may be changed."""
    name = paths.show(path, workspace)
    info = paths.status(path, workspace)
    paths.require_regular(info, name)
    # Files under /proc claim to be empty, and may be slow. So may a small PDF or image.
    if 0 < info.st_size <= _INLINE_BYTES and path.suffix.lower() not in (".pdf", *_IMAGE_SUFFIXES):
        return _read(path, name, window)
    return await in_thread(_read, path, name, window)


def open_regular(path: Path, name: str) -> BinaryIO:
    """Never waits, even if a pipe has just taken the file's place."""
    file = open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")  # noqa: SIM115
    try:
        paths.require_regular(os.fstat(file.fileno()), name)
    except ToolError:
        file.close()
        raise
    return file


def _read(path: Path, name: str, window: Window) -> tuple[ToolOutput, str | None]:
    try:
        with open_regular(path, name) as file:
            size = os.fstat(file.fileno()).st_size
            whole = size <= MAX_FILE_BYTES
            data = file.read((size or MAX_FILE_BYTES) if whole else 4 * _CHUNK_BYTES) or b""
            # Readers allow a PDF some junk before its header.
            late_pdf = path.suffix.lower() == ".pdf" and b"%PDF-" in data[:1024]
            if is_pdf(data) or late_pdf or _image_kind(data):
                if size > MAX_MEDIA_BYTES:
                    raise ToolError(f"{name} is over {MAX_MEDIA_BYTES >> 20} MiB. Use bash.")
                return _read_media(data + file.read(), name, window), None
            if path.suffix.lower() in _IMAGE_SUFFIXES:
                found = f"starts with {data[:40]!r}" if data else "is empty"
                raise ToolError(f"{name} is not a PNG, JPEG, GIF or WebP image: it {found}.")
            if path.suffix == ".ipynb" and not whole and size <= MAX_MEDIA_BYTES:
                data += file.read()  # its plots make it large, and will not be shown
                whole = True
            document = decode(data) if whole else _decode_start(data)
            if document is None:
                raise ToolError(f"{name} is a binary file of {size:,} bytes. Inspect it with bash.")
            page = _Page(window)
            if whole:
                return _read_text(path, document, page), digest(data)
            page.fill(_stream(file, document))
            return page.output(page.render(f"; the file has {size:,} bytes")), None
    except OSError as error:
        raise ToolError(f"Cannot read {name}: {error.strerror}.") from error


def _read_media(data: bytes, name: str, window: Window) -> ToolOutput:
    from treadle.coder.files.images import load_image
    from treadle.coder.files.other_reads import read_pdf

    if kind := _image_kind(data):
        return load_image(data, kind, name)
    return read_pdf(data, name, window.first, window.count, window.column - 1, window.room)


def _read_text(path: Path, document: Document, page: "_Page") -> ToolOutput:
    if path.suffix == ".ipynb":
        from treadle.coder.files.notebooks import HELP, Notebook

        if notebook := Notebook.parse(document.text):
            return page.output(f"{HELP}\n{page.of_document(Document(notebook.view()))}")
    return page.output(page.of_document(document))


def _image_kind(data: bytes) -> str | None:
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "png"
    if data.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if data.startswith((b"GIF87a", b"GIF89a")) and b"\0" in data:
        return "gif"
    if data.startswith((b"II*\0", b"MM\0*")):
        return "tiff"
    if data.startswith(b"BM") and data[6:10] == bytes(4) and data[15:18] == bytes(3):
        return "bmp"
    return "webp" if data.startswith(b"RIFF") and data[8:12] == b"WEBP" else None


def _decode_start(data: bytes) -> Document | None:
    """Decode a file's first bytes, which may end inside a character."""
    sample = data[:_CHUNK_BYTES]
    if b"\0" not in sample and b"\n" in sample:
        sample = sample[: sample.rindex(b"\n")]
    return decode(sample)


def _stream(file: BinaryIO, start: Document) -> Iterator[str]:
    """The text in pieces, with a line feed at the end of each line."""
    decoder = codecs.getincrementaldecoder(start.encoding)("replace")
    newline = start.newline
    deadline = time.monotonic() + MAX_SEEK_SECONDS
    file.seek(len(start.bom))
    while chunk := file.read(_CHUNK_BYTES):
        if time.monotonic() > deadline:
            raise ToolError(f"That part was not reached in {MAX_SEEK_SECONDS} s. Use bash.")
        text = decoder.decode(chunk)
        yield text if newline == "\n" else text.replace(newline, "\n")
    yield decoder.decode(b"", final=True)


class _Page:
    """Collects the lines that were asked for, and holds no more than it will show."""

    def __init__(self, window: Window) -> None:
        self._first = window.first
        self._count = min(window.count, MAX_LINES)
        self._skipped = window.column - 1
        self._room = window.room
        width = MAX_LONE_LINE_CHARACTERS if window.count == 1 else MAX_LINE_CHARACTERS
        self._width = min(width, window.room)
        self._rows: list[str] = []
        self._bytes = 0
        self._lines_passed = 0
        self._more = False
        self._line = ""
        self._line_length = 0  # what is kept, and what has passed, of this line
        self._cut: int | None = None  # the first line that was too long

    def output(self, text: str) -> ToolOutput:
        return ToolOutput(text, summary=paths.counted(len(self._rows), "line"))

    def of_document(self, document: Document) -> str:
        view = document.view
        self.fill(iter([view]))
        total = view.count("\n") + (not view.endswith("\n"))
        text = self.render(f" of {total}")
        if document.encoding != "utf-8":
            text += f"\n[Encoding: {document.encoding}. Edits keep it.]"
        if (shown := legible(text)) != text:
            shown += "\n[\ufffd stands for an undecodable byte. Edits keep those.]"
        return shown

    def fill(self, pieces: Iterator[str]) -> None:
        for piece in pieces:
            position = self._take_plain_lines(piece, self._skip_lines(piece))
            while position < len(piece):
                if len(self._rows) == self._count or self._bytes >= self._room:
                    self._more = True
                    return
                end = piece.find("\n", position)
                self._extend_line(piece, position, len(piece) if end < 0 else end)
                if end < 0:
                    break
                self._end_line()
                position = end + 1
        if self._line_length:
            self._end_line()

    def render(self, extent: str) -> str:
        if not self._rows:
            if not self._lines_passed:
                return "[The file is empty.]"
            raise ToolError(f"offset is past the end: the last line is {self._lines_passed}.")
        rows = list(self._rows)
        last = self._lines_passed
        if self._cut is not None:
            where = f"offset={self._cut}, limit=1, column={self._skipped + self._width + 1}"
            rows.append(f"[Line {self._cut} is cut. Continue it with {where}.]")
        if self._more:
            rows.append(f"[Lines {self._first}-{last}{extent}. Continue with offset={last + 1}.]")
        return "\n".join(rows)

    def _skip_lines(self, piece: str) -> int:
        """Pass over the lines before the page. Returns where in `piece` the page goes on."""
        wanted = self._first - 1 - self._lines_passed
        if wanted <= 0 or not piece:
            return 0
        if (found := piece.count("\n")) < wanted:
            self._lines_passed += found
            self._line_length = 0 if piece.endswith("\n") else 1
            return len(piece)
        position = 0
        for _ in range(wanted):
            position = piece.index("\n", position) + 1
        self._lines_passed = self._first - 1
        self._line_length = 0
        return position

    def _take_plain_lines(self, piece: str, start: int) -> int:
        """Take the whole lines that need no cut, as most do. Returns where the page goes on."""
        if self._line_length or self._skipped or self._lines_passed < self._first - 1:
            return start
        rows = self._rows
        *lines, _ = piece[start : start + self._room].split("\n", self._count - len(rows))
        for line in lines:
            if len(line) > self._width or self._bytes >= self._room:
                break
            self._lines_passed += 1
            rows.append(row := f"{self._lines_passed}|{line}".removesuffix("\r"))
            self._bytes += len(row.encode(errors="replace")) + 1
            start += len(line) + 1
        return start

    def _extend_line(self, piece: str, start: int, end: int) -> None:
        shift = start + self._skipped - self._line_length
        if shift + self._width > start:
            self._line += piece[max(start, shift) : min(end, shift + self._width)]
        self._line_length += end - start

    def _end_line(self) -> None:
        self._lines_passed += 1
        if self._lines_passed >= self._first:
            row = f"{self._lines_passed}|{self._line}".removesuffix("\r")
            if (rest := self._line_length - self._skipped - self._width) > 0:
                row += f"[... {rest:,} more characters]"
                self._cut = self._cut or self._lines_passed
            self._rows.append(row)
            self._bytes += len(row.encode(errors="replace")) + 1
        self._line = ""
        self._line_length = 0
