"""Reading the files of a folder as documents."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from treadle.decoding import decode_loosely
from treadle.errors import ConfigError
from treadle.pdf import Pdf, PdfError, is_pdf
from treadle.programs import git_output
from treadle.retrieval.types import Document

#: How many times `max_bytes` an HTML or PDF file may have.
MARKUP_FACTOR = 25

_log = logging.getLogger(__name__)


def read_folder(
    folder: str | os.PathLike[str],
    *patterns: str,
    max_bytes: int = 2_000_000,
    on_skip: Callable[[str, str], object] | None = None,
) -> Iterator[Document]:
    """A document for each text, HTML or PDF file, whose id and `path` are its relative path.

    Hidden files and what git ignores are left out, and `patterns` such as "*.md" keep only the
    paths that match one. Any other file or page that gives no text is reported to
    `on_skip(path, reason)`, or else logged as a warning. `max_bytes` limits a file's text.
    """
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise ConfigError(f"{root} is not a folder")
    skip = on_skip or _log_skip
    unmatched = set(patterns)
    for path in _paths(root, _ignored(root), skip):
        matching = {pattern for pattern in patterns if fnmatchcase(path, pattern)}
        if patterns and not matching:
            continue
        unmatched -= matching
        try:
            yield Document(path, _read(root, path, max_bytes, skip), {"path": path})
        except OSError as error:
            skip(path, error.strerror or "unreadable")
        except (_NoTextError, PdfError) as error:
            skip(path, str(error))
    for pattern in sorted(unmatched):
        _log.warning("No file in %s matches %r", root, pattern)


class _NoTextError(Exception):
    pass


def _read(root: Path, path: str, max_bytes: int, skip: Callable[[str, str], object]) -> str:
    if (root / path).is_symlink():
        raise _NoTextError("a link")
    is_html = path.lower().endswith((".html", ".htm", ".xhtml"))
    with (root / path).open("rb") as file:
        data = file.read(1024)
        # Text is a small part of these files.
        limit = max_bytes * MARKUP_FACTOR if is_html or is_pdf(data) else max_bytes
        data += file.read(max(limit + 1 - len(data), 0))
    if len(data) > limit:
        raise _NoTextError(f"larger than {limit:,} bytes")
    if is_pdf(data):
        text = _pdf_text(data, lambda reason: skip(path, reason))
    elif is_html:
        text = _html_text(data)
    elif "\0" in (text := decode_loosely(data)):
        raise _NoTextError("not text")
    else:
        return text
    if len(text.encode(errors="replace")) > max_bytes:
        raise _NoTextError(f"its text is larger than {max_bytes:,} bytes")
    return text


def _pdf_text(data: bytes, skip: Callable[[str], object]) -> str:
    """With a heading for each page, which becomes its chunks' `section`."""
    pdf = Pdf(data)
    pages = {}
    for number in range(1, len(pdf) + 1):
        with contextlib.suppress(PdfError):  # one damaged page does not lose the others
            pages[number] = pdf.text(number)
    if not any(pages.values()):
        raise _NoTextError("a PDF with no text, such as a scan")
    if blank := [str(n) for n in range(1, len(pdf) + 1) if not pages.get(n)]:
        skip(f"no text on page {', '.join(blank)}; the other pages were read")
    # A line of the page itself must not pass for a heading or a code fence.
    escaped = {
        n: re.sub(r"(?m)^(?= {0,3}(#|```|~~~|=+$|-+$))", "\\\\", t) for n, t in pages.items()
    }
    return "\n\n".join(f"# Page {number}\n\n{text}" for number, text in escaped.items() if text)


def _html_text(data: bytes) -> str:
    from treadle.html_text import as_markdown, decode_page

    if not (text := as_markdown(decode_page(data, None, html=True), links=False)):
        raise _NoTextError("a page with no text outside its scripts")
    return text


def _log_skip(path: str, reason: str) -> None:
    _log.warning("Skipped %r: %s", path, reason)


def _paths(
    root: Path, ignored: set[str], on_skip: Callable[[str, str], object], prefix: str = ""
) -> Iterator[str]:
    try:
        entries = sorted(os.scandir(root / prefix), key=lambda entry: entry.name)
    except OSError as error:
        if not prefix:  # to yield nothing would have an index pruned of everything
            raise ConfigError(f"cannot read {root}: {error.strerror}") from error
        on_skip(prefix, error.strerror or "unreadable")
        return
    for entry in entries:
        path = prefix + entry.name
        if entry.name.startswith(".") or path in ignored:
            continue
        if entry.is_dir(follow_symlinks=False):
            # A repository within the folder has rules of its own.
            inner = _ignored(root / path) if (root / path / ".git").exists() else set()
            rules = ignored | {f"{path}/{name}" for name in inner} if inner else ignored
            yield from _paths(root, rules, on_skip, f"{path}/")
        elif entry.is_file(follow_symlinks=False) or entry.is_symlink():
            yield path


def _ignored(folder: Path) -> set[str]:
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    listing = git_output(folder, "ls-files", *options, timeout=None) or b""
    return {os.fsdecode(name).rstrip("/") for name in listing.split(b"\0") if name}
