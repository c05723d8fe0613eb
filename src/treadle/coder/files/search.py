"""The grep and glob tools: what the scanner finds, less what may not be read, within limits."""

import bisect
import os
import re
import stat
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.files import paths, scanner
from treadle.coder.files.document import decode, legible
from treadle.coder.files.globs import Glob
from treadle.coder.files.scanner import MAX_LINE_BYTES, Query, Scan
from treadle.coder.places import project_root
from treadle.coder.project import Workspace
from treadle.tools import ToolError

MAX_HITS = 300
MAX_PATHS = 300
MAX_OUTPUT_CHARACTERS = 30_000
MAX_LISTED_FILES = 200_000
_WINDOW_BYTES = 120  # either side of a match in a long line
_MAX_COUNTED_BYTES = 16 * 2**20
_HIT = re.compile(rb"\./([^\0]*)\0(\d+):(\d+):(\d+):([^\n]*)\n")
_BINARY_NOTE = re.compile(rb"\./[^\0]*?[\0:] ?(?:WARNING: stopped|binary file matches)[^\n]*\n")


class _Hit(Struct, order=True):
    file: str
    line: int
    column: int
    offset: int
    text: bytes


class Search:
    """A search of one file or folder, for one agent."""

    def __init__(self, target: Path, workspace: Workspace, access: Access) -> None:
        self._workspace = workspace
        self._access = access
        info = paths.status(target, workspace)
        self._is_folder = stat.S_ISDIR(info.st_mode)
        if not self._is_folder:
            paths.require_regular(info, paths.show(target, workspace))
        self._target = target
        self._folder = target if self._is_folder else target.parent
        self._query = Query.of(self._folder, workspace.root)

    async def grep(self, pattern: str, glob: str, ignore_case: bool) -> str:
        wanted = self._glob(glob if self._is_folder else "")
        file = "." if self._is_folder else self._target.name
        options = {"pattern": pattern, "ignore_case": ignore_case, "names": wanted.names}
        scan = Scan(replace(self._query, file=file, **options))
        hits: list[_Hit] = []
        current = None
        allowed = False
        async with scan.output() as chunks:
            async for hit in _parse_hits(chunks):
                if hit.file != current:
                    current = hit.file
                    allowed = wanted.matches(current) and self._readable(current)
                if allowed:
                    hits.append(hit)
                if len(hits) > MAX_HITS:
                    break
        if scan.complaint and not hits:
            advice = "The syntax is ripgrep's: one line at a time, and \\ before a literal ( [ { ."
            fault = scan.complaint.strip().partition("\n\n")[0]  # the rest is about its flags
            raise ToolError(f"{fault}\n{advice}")
        rows = [self._row(hit) for hit in sorted(hits[:MAX_HITS])]
        nothing = "No matches. Ignored, binary and very large files were not searched."
        return _report(rows, "more" if len(hits) > MAX_HITS else "", scan, nothing)

    async def glob(self, pattern: str) -> str:
        if not self._is_folder:
            raise ToolError(f"{paths.show(self._target, self._workspace)} is not a directory.")
        wanted = self._glob(pattern)
        scan = Scan(replace(self._query, names=wanted.names))
        newest: list[tuple[int, str]] = []
        count = 0
        async with scan.output() as chunks:
            async for names in _parse_names(chunks):
                for name in filter(wanted.matches, names):
                    entry = (-self._modified(name), name)
                    if len(newest) == MAX_PATHS and entry > newest[-1]:
                        count += 1  # it will not be shown, which spares the costlier check
                    elif self._readable(name):
                        count += 1
                        bisect.insort(newest, entry)
                        del newest[MAX_PATHS:]
        if scan.complaint and not count:
            raise ToolError(f"The files could not be listed: {scan.complaint.strip()}")
        rows = [paths.show(self._folder / name, self._workspace) for _, name in newest]
        nothing = "No files match. Ignored files were left out: give their folder as path."
        return _report(rows, f"{count:,} in all" if count > len(rows) else "", scan, nothing)

    def _glob(self, pattern: str) -> Glob:
        """Permissions judge the path, so a pattern may not lead out of it."""
        inside = os.path.join(self._folder, "")
        if pattern.startswith(inside):
            return Glob("./" + pattern.removeprefix(inside))
        if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
            raise ToolError("A glob is relative to path. Give the folder as path.")
        shown = self._workspace.show(self._folder)
        if shown != "." and pattern.startswith(f"{shown}/") and not (self._folder / shown).exists():
            return Glob("." + pattern.removeprefix(shown))  # the folder was named twice
        return Glob(pattern)

    def _readable(self, name: str) -> bool:
        return self._access.readable(self._folder / name, self._workspace)

    def _modified(self, name: str) -> int:
        try:
            return os.stat(f"{self._folder}/{name}").st_mtime_ns
        except OSError:
            return 0

    def _row(self, hit: _Hit) -> str:
        path = self._folder / hit.file
        text = _window(path, hit) if len(hit.text) >= MAX_LINE_BYTES else _text(hit.text)
        return f"{paths.show(path, self._workspace)}:{hit.line}:{text}"


async def list_names(folder: Path) -> list[str]:
    found: list[str] = []
    if folder.is_dir():
        folder = folder.resolve()
        async with Scan(Query.of(folder, project_root(folder))).output() as chunks:
            async for names in _parse_names(chunks):
                found += names
                if len(found) >= MAX_LISTED_FILES:
                    break
    return sorted(found)


async def _parse_names(chunks: AsyncIterator[bytes]) -> AsyncIterator[list[str]]:
    rest = b""
    async for chunk in chunks:
        *names, rest = (rest + chunk).split(b"\0")
        yield [os.fsdecode(name.removeprefix(b"./")) for name in names]


async def _parse_hits(chunks: AsyncIterator[bytes]) -> AsyncIterator[_Hit]:
    rest = b""
    async for chunk in chunks:
        rest = rest + chunk
        position = 0
        while match := _BINARY_NOTE.match(rest, position) or _HIT.match(rest, position):
            position = match.end()
            if match.re is _HIT:
                line, column, offset = map(int, match.group(2, 3, 4))
                yield _Hit(os.fsdecode(match[1]), line, column, offset, match[5])
        rest = rest[position:]


def _text(line: bytes) -> str:
    document = decode(line.removesuffix(b"\r"))
    return legible(document.text) if document else "[binary data]"


def _window(path: Path, hit: _Hit) -> str:
    """The part of a long line around its first match, with the column that read would need."""
    skipped = max(0, hit.column - 1 - _WINDOW_BYTES)
    try:
        with open(path, "rb") as file:
            file.seek(hit.offset + (3 if file.read(3) == b"\xef\xbb\xbf" else 0))
            if not file.peek(1).startswith(hit.text[:1]) or b"\0" in file.peek(1)[:64]:
                raise OSError  # it changed, or the offsets are those of transcoded UTF-16
            if skipped <= _MAX_COUNTED_BYTES:
                column = len(file.read(skipped).decode(errors="ignore")) + 1
            else:
                column = skipped + 1
                file.seek(skipped, os.SEEK_CUR)
            window = file.read(2 * _WINDOW_BYTES).partition(b"\n")[0]
    except OSError:
        return hit.text[: 2 * _WINDOW_BYTES].decode(errors="ignore") + "..."
    return f"{f'[column {column}]...' if skipped else ''}{window.decode(errors='ignore')}..."


def _report(rows: list[str], rest: str, scan: Scan, nothing: str) -> str:
    """`rest` says what was found beyond the rows."""
    size = 0
    for count, row in enumerate(rows):
        size += len(row) + 1
        if size > MAX_OUTPUT_CHARACTERS:
            rows, rest = rows[:count], rest or f"{len(rows)} in all"
            break
    if rest:
        rows.append(f"[{len(rows)} shown; there are {rest}. Narrow the search.]")
    if scan.timed_out:
        rows.append(f"[Stopped after {scanner.MAX_SECONDS:g} s, unfinished. Narrow the search.]")
    return "\n".join(rows) or nothing
