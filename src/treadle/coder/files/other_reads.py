"""What the read tool shows of things that are not lines of text: PDFs and folders."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

from treadle.coder.files import paths
from treadle.pdf import Pdf, PdfError
from treadle.tools import ToolError, ToolOutput

MAX_PDF_SECONDS = 30
MAX_ENTRIES = 500
_MAX_SCANNED = 100_000


def read_pdf(data: bytes, name: str, first: int, count: int, skipped: int, room: int) -> ToolOutput:
    """Up to `count` pages in about `room` bytes, without the first page's `skipped` characters."""
    try:
        pdf = Pdf(data)
    except PdfError as error:
        raise ToolError(f"Cannot read {name}: {error}.") from error
    if first > len(pdf):
        raise ToolError(f"offset counts pages in a PDF, and the last page is {len(pdf)}.")
    deadline = time.monotonic() + MAX_PDF_SECONDS
    pages: list[str] = []
    following = ""
    for number in range(first, min(first + count, len(pdf) + 1)):
        text = pdf.shown(number)[0 if pages else skipped :]
        size = len(text.encode()) + 20
        if pages and (size > room or time.monotonic() > deadline):
            break
        following = f"offset={number + 1}" if number < len(pdf) else ""
        if size > room:
            text = text.encode()[:room].decode(errors="ignore")
            following = f"offset={number}, column={skipped + len(text) + 1}"
        pages.append(f"[Page {number} of {len(pdf)}]\n{text}")
        room -= size
    footer = [f"[Continue with {following}.]"] if following else []
    return ToolOutput("\n".join(pages + footer), summary=paths.counted(len(pages), "page"))


def read_folder(
    folder: Path, readable: Callable[[Path], bool], first: int, count: int, room: int
) -> ToolOutput:
    """Its entries by name, ignored ones too: a slash after a folder, and an arrow after a link."""
    with os.scandir(folder) as scanned:
        entries = sorted(itertools.islice(scanned, _MAX_SCANNED), key=lambda entry: entry.name)
    entries = [entry for entry in entries if readable(Path(entry.path))]
    rows = []
    for entry in entries[first - 1 :][: min(count, MAX_ENTRIES)]:
        link = f" -> {os.readlink(entry)}" if entry.is_symlink() else ""
        rows.append(paths.spell(entry.name + "/" * os.path.isdir(entry) + link))
        if (room := room - len(rows[-1]) - 1) <= 0:
            break
    if entries and not rows:
        raise ToolError(f"offset is past the end: the folder has {len(entries)} entries.")
    summary = f"{len(rows)} entr{'y' if len(rows) == 1 else 'ies'}"
    if (last := first - 1 + len(rows)) < len(entries):
        rows.append(
            f"[Entries {first}-{last} of {len(entries):,}. Continue with offset={last + 1}.]"
        )
    return ToolOutput("\n".join(rows) or "[The folder is empty.]", summary=summary)
