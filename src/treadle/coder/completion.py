"""Completing `/commands` and `@files` as they are typed."""

import asyncio
import contextlib
import heapq
import os
import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from treadle.coder.command import Command
from treadle.coder.files import list_files
from treadle.coder.files.mentions import mention_of
from treadle.coder.project import Workspace
from treadle.errors import TreadleError
from treadle.llm.text import strip_controls

__all__ = ["Suggestion", "complete_command", "complete_mention", "fuzzy", "list_paths"]

MAX_SUGGESTIONS = 50


class Suggestion(Struct, frozen=True):
    """One way to finish a word. `text` takes the place of the whole word."""

    text: str
    label: str
    detail: str = ""


def fuzzy(query: str, names: Iterable[str], limit: int) -> list[str]:
    """The names that hold the query's characters in order, the likeliest first."""
    query = query.lower()
    # Each gap stops at the next wanted character, so matching never backtracks.
    holds = re.compile("".join(f"[^{re.escape(c)}]*+{re.escape(c)}" for c in query), re.I).match

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        lowered = name.lower()
        base = lowered.rstrip("/").rpartition("/")[2]
        starts = base.startswith(query) or lowered.startswith(query)
        return not starts, query not in lowered, not holds(base), len(name), name

    return heapq.nsmallest(limit, filter(holds, names), key=rank)


def complete_command(word: str, commands: Mapping[str, Command]) -> list[Suggestion]:
    """The commands that a word such as `/rew` could mean."""
    query = word.removeprefix("/")
    names = fuzzy(query, commands, MAX_SUGGESTIONS) if query else sorted(commands)
    return [Suggestion(f"/{n} ", f"/{n}", commands[n].description.rstrip(".")) for n in names]


async def list_paths(workspace: Workspace) -> list[str]:
    """The files that are not ignored, and their folders, which end with a slash."""
    with contextlib.suppress(TreadleError, OSError):
        return await asyncio.to_thread(_with_folders, await list_files(workspace.cwd))
    return []


async def complete_mention(word: str, paths: list[str], workspace: Workspace) -> list[Suggestion]:
    """The files that a word such as `@app` could mean. `paths` come from `list_paths`."""
    query = word.removeprefix("@").removeprefix('"')
    if query.startswith(("/", "~/", "../")):
        folder, slash, start = query.rpartition("/")
        names = await asyncio.to_thread(_entries, workspace, folder + slash)
        found = [f"{folder}/{name}" for name in fuzzy(start, names, MAX_SUGGESTIONS)]
    else:
        found = await asyncio.to_thread(fuzzy, query, paths, MAX_SUGGESTIONS)
    return [Suggestion(_written(path), path) for path in found if strip_controls(path) == path]


def _written(path: str) -> str:
    """After a folder the mention goes on; after a file it is over."""
    return mention_of(path).removesuffix('"') if path.endswith("/") else f"{mention_of(path)} "


def _with_folders(files: list[str]) -> list[str]:
    folders: set[str] = set()
    for path in files:
        while (path := path.rpartition("/")[0]) and f"{path}/" not in folders:
            folders.add(f"{path}/")
    return [*folders, *files]


def _entries(workspace: Workspace, folder: str) -> list[str]:
    try:
        with os.scandir(workspace.resolve(folder)) as entries:
            return [entry.name + "/" * entry.is_dir() for entry in entries]
    except (OSError, ValueError):
        return []
