"""Rendering Markdown and code for a page."""

import asyncio

from treadle.server.bodies import Body
from treadle.server.markup import Element, Spans, highlight_lines, render_markdown
from treadle.server.operation import Call, Operations

operations = Operations()


class MarkdownSource(Body, kw_only=True):
    text: str


class Markup(Body):
    markup: list[Element | str]


class CodeSource(Body, kw_only=True):
    """Each block is a run of lines from the file at `path`, whose name picks the language."""

    path: str
    blocks: list[list[str]]


class Highlighted(Body):
    """For each block, its lines as pairs of a style and a text."""

    blocks: list[list[Spans]]


@operations.add("POST", "/v1/render/markdown", {200: Markup}, MarkdownSource)
async def markdown(call: Call, body: MarkdownSource) -> Markup:
    """Parse Markdown into a tree of elements and text."""
    return Markup(await asyncio.to_thread(render_markdown, body.text))


@operations.add("POST", "/v1/render/code", {200: Highlighted}, CodeSource)
async def code(call: Call, body: CodeSource) -> Highlighted:
    """Cut lines of code into spans to colour."""
    blocks = (highlight_lines(lines, body.path) for lines in body.blocks)
    return Highlighted(await asyncio.to_thread(lambda: list(blocks)))
