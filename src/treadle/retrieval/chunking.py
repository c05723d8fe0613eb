"""Cutting a document into chunks, each an exact slice of its text."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from treadle.errors import ConfigError
from treadle.retrieval.types import Document, check_count

# Best first: after a paragraph, a line, a sentence, a word.
_BREAKS = (r"\n[ \t\r]*\n", r"\n", r"[.!?]\s|[\u3002\uff01\uff1f]", r"\s")


class Span(NamedTuple):
    start: int
    end: int
    section: str = ""  # the heading or the declaration that it falls under


class TextChunker:
    """Chunks of at most `size` characters that share at most `overlap` with the one before.

    A chunk ends at a paragraph, line, sentence or word where it can.
    """

    def __init__(self, size: int = 1000, overlap: int | None = None) -> None:
        check_count("size", size)
        self.size = size
        self.overlap = size // 10 if overlap is None else overlap
        if type(self.overlap) is not int or not 0 <= self.overlap < size:
            raise ConfigError(f"overlap must be from 0 to {size - 1}, not {overlap!r}")

    def chunk(self, document: Document) -> list[Document]:
        """The document's pieces, each with its place in the metadata."""
        text = document.text
        lines = line_starts(text)
        spans = (
            _trimmed(text, window)
            for piece in self._pieces(document)
            for window in self._windows(text, _trimmed(text, piece))
        )
        chunks: list[Document] = []
        reached = 0
        for start, end, section in spans:
            if end <= max(start, reached):  # blank, or nothing but overlap
                continue
            reached = end
            metadata = document.metadata | {
                "parent_id": document.id,
                "chunk_index": len(chunks),
                "chunk_start": start,
                "chunk_end": end,
                "line": bisect_right(lines, start),
            }
            if section:
                metadata["section"] = section
            chunks.append(Document(f"{document.id}:{len(chunks)}", text[start:end], metadata))
        return chunks

    def _pieces(self, document: Document) -> Iterable[Span]:
        """Spans that cover the text and that no chunk may cross."""
        return [Span(0, len(document.text))]

    def _windows(self, text: str, piece: Span) -> Iterator[Span]:
        start = piece.start
        while piece.end - start > self.size:
            # A cut beyond the overlap makes sure that the next chunk starts further on.
            shortest = (self.size + self.overlap + 1) // 2
            end = _last_break(text, start + shortest, start + self.size)
            yield Span(start, end, piece.section)
            space = re.compile(r"\s").search(text, max(end - self.overlap - 1, start), end)
            start = space.end() if space else end - self.overlap
        yield Span(start, piece.end, piece.section)


def line_starts(text: str) -> list[int]:
    """The offset of each line, as editors, Python and Markdown count lines."""
    return [0, *(match.end() for match in re.finditer(r"\r\n?|\n", text))]


def packed(spans: Iterable[Span], size: int) -> list[Span]:
    """Neighbours in one section joined, while they fit."""
    joined: list[Span] = []
    for span in spans:
        if joined and joined[-1].section == span.section and span.end - joined[-1].start <= size:
            joined[-1] = joined[-1]._replace(end=span.end)
        else:
            joined.append(span)
    return joined


def _last_break(text: str, earliest: int, latest: int) -> int:
    for pattern in _BREAKS:
        if found := list(re.compile(pattern).finditer(text, earliest, latest)):
            return found[-1].end()
    return latest


def _trimmed(text: str, span: Span) -> Span:
    """Without blank edges, but with the indentation of its first line."""
    body = text[span.start : span.end].rstrip()
    margin = body[: len(body) - len(body.lstrip())]
    return Span(span.start + margin.rfind("\n") + 1, span.start + len(body), span.section)
