"""Markdown as rows. Nothing is padded, so the scrollback copies and rewraps cleanly.

Code and addresses are never broken. A row that holds a long one is wider than asked for, and is
left for the terminal to wrap, so that it copies as one line and a link can be clicked.
"""

import itertools
import re

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode as Node
from rich.cells import cell_len
from rich.text import Text

from treadle.tui.lines import INDENT, Rows, hang, indent, plain, row, rule, wrap
from treadle.tui.theme import colourless

# `List<T>` is text, and a link's definition may come long after the link has been printed.
_PARSER = MarkdownIt("js-default", {"maxNesting": 20}).disable("reference")
_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
MIN_COLUMN_CELLS = 12
_KEPT_SPACE = "\ufdd0"  # a noncharacter, which stands in for a space where no row may end


def parse(source: str) -> list[Node]:
    """The blocks at the top level, where each item of a list counts as one."""
    blocks = Node(_PARSER.parse(source)).children
    return [item for b in blocks for item in (b.children if b.type.endswith("_list") else [b])]


def code_blocks(source: str) -> list[str]:
    """The text of each block of code, also of those in lists and quotes."""
    blocks = (token for token in _PARSER.parse(source) if token.type in ("fence", "code_block"))
    return [block.content.removesuffix("\n") for block in blocks]


def render(node: Node, width: int) -> Rows:
    """The rows of one block from `parse`."""
    width = max(width, 8)
    match node.type:
        case "paragraph":
            lines = _inline(node).split("\n", allow_blank=True)
            return [each for line in lines for each in _wrap_around_code(line, width)]
        case "heading":
            return wrap(_inline(node, "chosen" if node.tag in ("h1", "h2") else "bold"), width)
        case "fence" | "code_block":
            return code_rows(node.content.removesuffix("\n").split("\n"), node.info)
        case "list_item":
            mark = f"{node.info}{node.markup} " if node.info else "• "
            return hang((mark, "muted"), _children(node, width - len(mark)) or [Text()])
        case "blockquote":
            return indent(_children(node, width - 2), ("│ ", "rule"))
        case "hr":
            return [rule(min(width, 40))]
        case "table":
            return _table(node, width)
    return _children(node, width)


def code_rows(lines: list[str], info: str, skip: int = 0) -> Rows:
    """The first `skip` lines only tell the highlighter what came before."""
    from treadle.tui.highlight import highlight

    coloured = highlight(lines, language=next(iter(info.split()), ""))[skip:]
    return indent(coloured)


def _wrap_around_code(line: Text, width: int) -> Rows:
    """Break between words, but not inside inline code, an address or a path."""
    characters = list(line.plain)
    for start, end, style in line.spans:
        if style == "code":
            characters[start:end] = line.plain[start:end].replace(" ", _KEPT_SPACE)
    line.plain = "".join(characters)
    rows: Rows = []
    start = 0
    for word in re.finditer("[^ ]+ *", line.plain):
        # Prose in a script that has no spaces is one long word too, and may break anywhere.
        if cell_len(word[0].rstrip()) > width and re.search(f"[!-~]{{20}}|{_KEPT_SPACE}", word[0]):
            rows += wrap(line[start : word.start()], width) if word.start() > start else []
            rows.append(line[word.start() : word.start() + len(word[0].rstrip())])
            start = word.end()
    rows += wrap(line[start:] if start else line, width) if start < len(line) or not rows else []
    for each in rows:
        each.plain = each.plain.replace(_KEPT_SPACE, " ")
    return rows


def _children(node: Node, width: int) -> Rows:
    rows: Rows = []
    for child in node.children:
        tight = child.hidden or child.type.endswith(("_list", "list_item"))
        if rows and not tight:
            rows.append(Text())
        rows += render(child, width)
    return rows


def _inline(node: Node, style: str = "") -> Text:
    text = Text(style=style)
    for child in node.children:
        if child.type == "code_inline":
            text.append(plain(f"`{child.content}`" if colourless() else child.content, "code"))
        elif child.type.endswith("break"):
            text.append("\n")
        elif child.type == "text":
            text.append(plain(child.content))
        else:
            text.append(label := _inline(child, _INLINE_STYLES.get(child.type, "")))
            address = str(child.attrs.get("href") or child.attrs.get("src") or "")
            if address and address.removeprefix("mailto:") != label.plain:
                text.append(plain(f" ({address})", "muted"))
    return text


def _table(node: Node, width: int) -> Rows:
    lines = [line for section in node.children for line in section.children]
    head = [_inline(cell, "bold") for cell in lines[0].children]
    body = [[_inline(cell) for cell in line.children] for line in lines[1:]]
    sizes = [max(cell.cell_len for cell in column) for column in zip(head, *body, strict=True)]
    room = width - len(INDENT) * (len(sizes) - 1)
    cap = next((c for c in range(width, 0, -1) if sum(min(s, c) for s in sizes) <= room), 1)
    if body and cap < min(MIN_COLUMN_CELLS, max(sizes)):
        return _records(head, body, width)
    sizes = [min(size, cap) for size in sizes]
    to_right = ["right" in str(cell.attrs.get("style")) for cell in lines[0].children]
    rows = []
    for cells in (head, [rule(size) for size in sizes], *body):
        wrapped = [wrap(cell, size) for cell, size in zip(cells, sizes, strict=True)]
        for pieces in itertools.zip_longest(*wrapped, fillvalue=Text()):
            rows.append(Text(INDENT).join(map(_pad, pieces, sizes, to_right)))
            rows[-1].rstrip()
    return rows


def _pad(cell: Text, size: int, to_right: bool) -> Text:
    space = " " * (size - cell.cell_len)
    return row(space, cell) if to_right else row(cell, space)


def _records(head: Rows, body: list[Rows], width: int) -> Rows:
    """A table that is too wide, with each of its rows as a list of fields."""
    rows: Rows = []
    for cells in body:
        rows += [Text()] if rows else []
        for title, cell in zip(head, cells, strict=True):
            rows += wrap(row((f"{title.plain}: ", "bold"), cell), width)
    return rows
