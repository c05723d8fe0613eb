"""The errors that a write or an edit introduced, for its result."""

import asyncio
import contextlib
from pathlib import Path

from treadle.coder.files import paths, seen_files
from treadle.coder.lsp import source
from treadle.coder.lsp.client import Client
from treadle.coder.lsp.connection import ServerError
from treadle.coder.lsp.problems import Problem, line_moves, new_among
from treadle.coder.lsp.server import Server
from treadle.coder.project import Workspace
from treadle.tools import RunContext, ToolError

MAX_PROBLEMS = 15
MAX_RELATED_FILES = 8
_LOADING_FACTOR = 5  # how much longer the first report may take
_SLOW_FACTOR = 0.2  # and how much less a server gets that keeps missing the wait


def text_before(path: str, workspace: Workspace) -> str | None:
    """Empty for a file that is yet to be made. None if its change is not to be checked."""
    try:
        target = paths.resolve(path, workspace)
        if not target.is_relative_to(workspace.root):
            return None
        return source.load(target) if target.exists() else ""
    except (ToolError, OSError):  # the tool itself will say what is wrong
        return None


async def introduced(
    path: Path, before: str, ctx: RunContext[Workspace], client: Client, seconds: float
) -> str | None:
    if source.load(path) in (None, before):
        return None
    found: dict[Path, list[Problem]] = {}
    try:
        server = await client.server_for(path, ctx.deps)
        seconds = _patience(server, seconds)
        if not before:
            server.watch.expect_changes()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), server.ready():
                related = _related(path, server, ctx, client)
                await _compare(server, path, before, related, found, seconds)
    except ServerError as error:
        client.warn_once(str(error))
        return None
    if path not in found:
        server.missed_waits += 1
        return f"Not checked: {server.spec.name} did not answer in {seconds:g} s."
    server.missed_waits = 0
    rows = [p.describe(paths.show(file, ctx.deps)) for file, new in found.items() for p in new]
    if len(rows) > MAX_PROBLEMS:
        rows[MAX_PROBLEMS:] = [f"[and {len(rows) - MAX_PROBLEMS} more]"]
    return "\n".join([f"New problems, from {server.spec.name}:", *rows]) if rows else None


def _patience(server: Server, seconds: float) -> float:
    if server.missed_waits >= 2:
        return seconds * _SLOW_FACTOR
    return seconds if server.has_reported or server.missed_waits else seconds * _LOADING_FACTOR


def _related(path: Path, server: Server, ctx: RunContext[Workspace], client: Client) -> list[Path]:
    """The files that the agent last worked with, where a change most likely breaks something."""
    if not server.answers_on_request:
        return []
    same_kind = [
        file
        for file in seen_files(ctx.conversation)
        if file != path and file.suffix in server.spec.extensions
    ][:MAX_RELATED_FILES]
    inside = (file for file in same_kind if file.is_relative_to(server.root))
    return [file for file in inside if client.access.readable(file, ctx.deps)]


async def _compare(
    server: Server,
    path: Path,
    before: str,
    related: list[Path],
    found: dict[Path, list[Problem]],
    seconds: float,
) -> None:
    """Show the server the old text, then the new. `found` keeps what a timeout would lose."""
    old = {path: await server.problems(path, before) if before else []}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds / 4):  # the edited file matters most
            for file in related if before else []:
                with contextlib.suppress(ServerError):  # it may be gone
                    old[file] = await server.problems(file)
    for file, known in old.items():
        moves = line_moves(before, server.show(path)) if file == path and known else {}
        found[file] = new_among(await server.problems(file), known, moves)
