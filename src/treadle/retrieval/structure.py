"""Chunkers that follow the structure of Markdown and of source code."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from treadle.retrieval.chunking import Span, TextChunker, line_starts, packed
from treadle.retrieval.types import Document

_MARKDOWN = r"\.(md|markdown|mdx|x?html?|pdf)$"  # `read_folder` turns the last two into Markdown
_PYTHON = r"\.pyi?$"
_CODE = (
    r"\.(pyi?|[cm]?[jt]sx?|go|rs|java|kts?|scala|swift|[ch](pp|xx)?|cc|cs|rb|php|lua|exs?|zig"
    r"|dart|hs|ml|pl|(ba|z)?sh|sql|s?css|tf|proto)$"
)
_FRONT_MATTER = r"\A---[ \t]*\n(?:.*\n){1,200}?---[ \t]*(?:\n|\Z)"
_DEEPEST = 8


class MarkdownChunker(TextChunker):
    """A chunk stays within one section, and keeps a code block, table or list whole if it fits.

    `section` in its metadata is the trail of headings, such as "Install > Linux".
    """

    def _pieces(self, document: Document) -> Iterable[Span]:
        from markdown_it import MarkdownIt

        text = document.text
        source = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        # Blanked, since its closing dashes would make a heading of it.
        source = re.sub(_FRONT_MATTER, lambda match: "\n" * match[0].count("\n"), source)
        tokens = MarkdownIt("commonmark").enable("table").disable("inline").parse(source)
        lines = line_starts(text)
        headings: dict[str, str] = {}
        cuts = [(0, "")]
        after_heading = False
        for index, token in enumerate(tokens):
            if token.level or token.map is None:
                continue
            is_heading = token.type == "heading_open"
            if is_heading:
                headings = {tag: title for tag, title in headings.items() if tag < token.tag}
                headings[token.tag] = tokens[index + 1].content[:200]
            # A heading says little alone, so it stays with what follows it.
            start = cuts.pop()[0] if after_heading else lines[token.map[0]]
            cuts.append((start, " > ".join(headings.values())))
            after_heading = is_heading
        return packed(_between(cuts, len(text)), self.size)


class CodeChunker(TextChunker):
    """Cuts between declarations, keeping each with its comments and decorators.

    Python is parsed, and `section` names the function or class. Other languages, and Python that
    does not parse, are cut at blank lines, the least indented first.
    """

    def _pieces(self, document: Document) -> Iterable[Span]:
        text = document.text
        pieces = [Span(0, len(text))]
        if _is_named(document, _PYTHON) and (module := _parse(text)):
            cuts = _declarations(module.body, "", text, line_starts(text), self.size)
            pieces = packed(_between([(0, ""), *cuts], len(text)), self.size)
        return [part for piece in pieces for part in _blocks(text, piece, self.size)]


class AutoChunker(TextChunker):
    """Chunks as Markdown, code or text, by the ending of the `path` metadata or else of the id."""

    def _pieces(self, document: Document) -> Iterable[Span]:
        if _is_named(document, _MARKDOWN):
            return MarkdownChunker(self.size)._pieces(document)
        if _is_named(document, _CODE):
            return CodeChunker(self.size)._pieces(document)
        return super()._pieces(document)


def _is_named(document: Document, pattern: str) -> bool:
    return bool(re.search(pattern, str(document.metadata.get("path", document.id)).lower()))


def _between(cuts: Sequence[tuple[int, str]], end: int) -> Iterator[Span]:
    for (start, section), (following, _) in pairwise([*cuts, (end, "")]):
        yield Span(start, following, section)


def _parse(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _declarations(
    body: Sequence[ast.stmt], owner: str, text: str, lines: Sequence[int], size: int, taken: int = 0
) -> Iterator[tuple[int, str]]:
    """Where each statement starts. `taken` counts the lines that belong to earlier ones."""
    for node in body:
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())]) - 1
        while first > taken and text[lines[first - 1] : lines[first]].lstrip().startswith("#"):
            first -= 1
        name = owner
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            name = f"{owner}.{node.name}" if owner else node.name
        if first >= taken:
            yield lines[first], name
        taken = node.end_lineno or node.lineno
        if isinstance(node, ast.ClassDef) and lines[taken - 1] - lines[first] > size:
            yield from _declarations(node.body, name, text, lines, size, node.lineno)


def _blocks(text: str, span: Span, size: int, depth: int = 0) -> list[Span]:
    if span.end - span.start <= size or depth == _DEEPEST:
        return [span]
    after_blank = re.compile(r"\n[ \t\r]*\n([ \t]*)(?=[^\s})\]])")
    starts = list(after_blank.finditer(text, span.start + 1, span.end))
    if not starts:
        return [span]
    least = min(len(match[1]) for match in starts)
    offsets = [span.start, *(match.start(1) for match in starts if len(match[1]) == least)]
    blocks = packed(_between([(offset, span.section) for offset in offsets], span.end), size)
    return [part for block in blocks for part in _blocks(text, block, size, depth + 1)]
