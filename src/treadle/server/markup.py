"""Markdown and code as trees of text, which a page can show without ever parsing HTML."""

import functools
import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from msgspec import Struct

from treadle.coder.syntax import find_tokens

#: A longer text is shown as it is. Parsing it again and again while it streams would cost too much.
MAX_MARKDOWN_CHARACTERS = 200_000
MAX_DEPTH = 60
_ADDRESS = re.compile(r"(https?://[^\s<>\"]*[^\s<>\".,;:!?'*)\]])")
_TASK_BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])

#: Pieces of a line. Each is a class in the page's style sheet, or "" for none, and then a text.
Spans = list[list[str]]


class Element(Struct, omit_defaults=True):
    """A part of rendered Markdown. `tag` is HTML's name for it, and a child may be plain text."""

    tag: str
    children: "list[Element | str]" = []
    attributes: dict[str, str] = {}


def render_markdown(text: str) -> list[Element | str]:
    """The blocks of a text. HTML in it stays text, and an image becomes a link to the image."""
    if len(text) <= MAX_MARKDOWN_CHARACTERS:
        try:
            return _tree(_parser.parse(text))
        except RecursionError:
            pass
    return [Element("pre", [text])]


def highlight_lines(lines: list[str], path: str) -> list[Spans]:
    """Consecutive lines of a file, each cut into spans whose texts add up to it."""
    rows: list[Spans] = [[]]
    for style, text in _spans("".join(f"{line}\n" for line in lines), "", path):
        for index, piece in enumerate(text.split("\n")):
            if index:
                rows.append([])
            if piece:
                rows[-1].append([style, piece])
    return rows[: len(lines)]


def _spans(code: str, language: str, path: str) -> Iterator[tuple[str, str]]:
    done = 0
    for start, end, role in find_tokens(code, language, path):
        # The text is cut by position, so that no lexer can drop or change any of it.
        if start >= done:
            yield "", code[done:start]
            yield f"{role}-token", code[start:end]
            done = end
    yield "", code[done:]


@functools.lru_cache(maxsize=64)
def _code_block(code: str, language: str) -> Element:
    children: list[Element | str] = [
        Element("span", [text], {"class": style}) if style else text
        for style, text in _spans(code, language, "")
        if text
    ]
    return Element("pre", children)


def _tree(tokens: list[Token]) -> list[Element | str]:
    stack = [Element("")]
    for token in _flattened(tokens):
        if token.nesting > 0:
            if len(stack) > MAX_DEPTH:
                raise RecursionError
            element = Element(token.tag, [], _attributes(token))
            stack[-1].children.append(element)
            stack.append(element)
        elif token.nesting < 0:
            stack.pop()
        else:
            stack[-1].children += _leaves(token, stack)
    return stack[0].children


def _flattened(tokens: list[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.type == "inline":
            yield from token.children or []
        elif not token.hidden:  # the paragraphs of a tight list are
            yield token


def _attributes(token: Token) -> dict[str, str]:
    found: dict[str, str] = {
        name: str(token.attrs[name]) for name in ("href", "start") if name in token.attrs
    }
    if style := token.attrs.get("style"):
        found["align"] = str(style).removeprefix("text-align:")
    return found


def _leaves(token: Token, parents: list[Element]) -> list[Element | str]:
    text = token.content
    match token.type:
        case "fence" | "code_block":
            return [_code_block(text, "".join(token.info.split()[:1]))]
        case "code_inline":
            return [Element("code", [text])]
        case "softbreak" | "hardbreak":
            return [Element("br")]
        case "hr":
            return [Element("hr")]
        case "image":
            label = f"Image: {text}" if text else "Image"
            return [Element("a", [label], {"href": str(token.attrs["src"])})]
    if parents[-1].tag == "li" and not parents[-1].children and text[:4] in _TASK_BOXES:
        text = _TASK_BOXES[text[:4]] + text[4:]
    if any(parent.tag == "a" for parent in parents):
        return [text]
    return [
        Element("a", [piece], {"href": piece}) if index % 2 else piece
        for index, piece in enumerate(_ADDRESS.split(text))
        if piece
    ]
