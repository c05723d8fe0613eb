"""The `lsp` tool's operations."""

import asyncio
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from treadle.coder.files import paths
from treadle.coder.lsp import source
from treadle.coder.lsp.client import Client
from treadle.coder.lsp.server import Server
from treadle.coder.project import Workspace
from treadle.llm import Json
from treadle.llm.text import clip
from treadle.tools import ToolError

MAX_SECONDS = 30
MAX_RESULTS = 50
MAX_OUTLINE_ROWS = 300
_MAX_HOVER_CHARACTERS = 4000
_MAX_LINE_CHARACTERS = 200
_KINDS = """
    symbol file module namespace package class method property field constructor enum interface
    function variable constant string number boolean array object key null member struct event
    operator type
"""
_HOLD_ONLY_LOCALS = ("method", "function", "constructor")


class Question(Struct, frozen=True):
    """The arguments of one call of the `lsp` tool."""

    operation: str
    path: str
    line: int
    column: int
    query: str


async def answer(question: Question, workspace: Workspace, client: Client) -> str:
    """The tool's result. Raises `ToolError` if no server can answer in time."""
    path = paths.resolve(question.path, workspace)
    name = paths.show(path, workspace)
    paths.require_readable(path, workspace, client.access)
    try:
        async with asyncio.timeout(MAX_SECONDS):
            if question.operation == "symbols" and question.query and path.is_dir():
                return await _find_symbols(question.query, path, workspace, client)
            if not question.path:
                raise ToolError("Give the path of a file. Only symbols can take a query instead.")
            paths.require_regular(paths.status(path, workspace), name)
            server = await client.server_for(path, workspace)
            async with server.ready():
                return await _ask(question, path, server, workspace, client)
    except TimeoutError:
        raise ToolError(
            f"The language server did not answer in {MAX_SECONDS} s. It may still be loading: "
            "try later, or use grep."
        ) from None


async def _ask(
    question: Question, path: Path, server: Server, workspace: Workspace, client: Client
) -> str:
    text = server.show(path)
    params: Json = {"textDocument": {"uri": path.as_uri()}}
    if question.operation == "diagnostics":
        rows = [p.describe(paths.show(path, workspace)) for p in await server.problems(path)]
        return _listing(rows, MAX_RESULTS) or "No errors or warnings."
    if question.operation == "symbols":
        outline = _outline(await server.request("textDocument/documentSymbol", params) or [])
        rows = [row for row in outline if question.query.lower() in row.lower()]
        return _listing(rows, MAX_OUTLINE_ROWS) or "No symbols."
    params["position"] = _position(question, text)
    if question.operation == "references":
        params["context"] = {"includeDeclaration": True}
    result = await server.request(f"textDocument/{question.operation}", params)
    if not result:
        found = ""
    elif question.operation == "hover":
        found = clip(_markup(result["contents"]).strip(), _MAX_HOVER_CHARACTERS)
    else:
        places = [(place, "") for place in (result if isinstance(result, list) else [result])]
        found = _locations(places, workspace, client)
    line = source.line_at(text, question.line - 1).strip()[:_MAX_LINE_CHARACTERS]
    return found or f"Nothing found there. Line {question.line} is: {line}"


async def _find_symbols(query: str, folder: Path, workspace: Workspace, client: Client) -> str:
    servers = await client.servers_for_project(workspace)
    if not servers:
        raise ToolError("No language server is running yet. Read a source file first, or use grep.")
    places = []
    for server in servers:
        async with server.ready():
            await server.open_any_file()
            for symbol in await server.request("workspace/symbol", {"query": query}) or []:
                path = source.path_of(symbol["location"]["uri"])
                if path and path.is_relative_to(folder) and query.lower() in symbol["name"].lower():
                    places.append((symbol["location"], f"{_kind(symbol)} {symbol['name']}"))
    return _locations(places, workspace, client) or f"No symbol is named like {query}."


def _position(question: Question, text: str) -> Json:
    if not 1 <= question.line <= (count := text.count("\n") + (not text.endswith("\n"))):
        raise ToolError(f"{question.operation} needs a line from 1 to {count}.")
    line = source.line_at(text, question.line - 1)
    column = question.column
    shown = f"Line {question.line} is: {line[:_MAX_LINE_CHARACTERS]}"
    if question.query:
        name = re.escape(question.query)
        matches = list(re.finditer(rf"(?<!\w){name}(?!\w)", line))
        if not matches:
            raise ToolError(f"{question.query} is not on that line. {shown}")
        nearest = min(matches, key=lambda match: abs(match.start() + 1 - column))
        column = nearest.start() + question.query.rfind(".") + 2  # in `a.b`, it is b that is meant
    elif not 1 <= column <= len(line) + 1:
        raise ToolError(f"Give the name as query, or a column from 1 to {len(line)}. {shown}")
    return {"line": question.line - 1, "character": source.to_units(line, column)}


def _locations(places: list[tuple[Json, str]], workspace: Workspace, client: Client) -> str:
    """Each place with its label, or else its line's text."""
    found = set()
    for place, label in places:
        path = source.path_of(place.get("targetUri") or place["uri"])
        span = place.get("targetSelectionRange") or place.get("range")
        if path and span and client.access.readable(path, workspace):
            outside = not path.is_relative_to(workspace.root)
            found.add((outside, path, span["start"]["line"], span["start"]["character"], label))
    load = functools.cache(source.load)
    rows = []
    for _, path, index, units, label in sorted(found)[:MAX_RESULTS]:
        line = source.line_at(load(path) or "", index)
        where = f"{index + 1}:{source.to_column(line, units) if line else units + 1}"
        shown = label or line.strip()[:_MAX_LINE_CHARACTERS]
        rows.append(f"{paths.show(path, workspace)}:{where}: {shown}")
    return _listing(rows, MAX_RESULTS, len(found))


def _outline(symbols: list[Json], depth: int = 0) -> Iterator[str]:
    def start(symbol: Json) -> tuple[int, int]:
        position = (symbol.get("selectionRange") or symbol["location"]["range"])["start"]
        return position["line"], position["character"]

    for symbol in sorted(symbols, key=start):
        yield f"{start(symbol)[0] + 1}|{'  ' * depth}{_kind(symbol)} {symbol['name']}"
        if _kind(symbol) not in _HOLD_ONLY_LOCALS:
            yield from _outline(symbol.get("children") or [], depth + 1)


def _kind(symbol: Json) -> str:
    return dict(enumerate(_KINDS.split())).get(symbol["kind"], "symbol")


def _markup(contents: Any) -> str:
    if isinstance(contents, list):
        return "\n\n".join(map(_markup, contents))
    return contents if isinstance(contents, str) else str(contents["value"])


def _listing(rows: list[str], limit: int, total: int = 0) -> str:
    rest = (total or len(rows)) - limit
    return "\n".join(rows[:limit] + [f"[and {rest:,} more]"] * (rest > 0))
