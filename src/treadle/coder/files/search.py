"""The grep and glob tools: what the scanner finds, less what may not be read, within limits.

A search that finds nothing looks briefly where it did not before, so that it can say why.
"""

import bisect
import itertools
import os
import re
import stat
from pathlib import Path, PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder import search_query
from treadle.coder.access import Access
from treadle.coder.files import paths
from treadle.coder.files.document import decode
from treadle.coder.files.hits import Hit, parse_hits, parse_names
from treadle.coder.files.patterns import Glob, spanning_lines
from treadle.coder.files.scanner import Scan
from treadle.coder.places import project_root
from treadle.coder.project import Workspace
from treadle.coder.search_query import Output, Query
from treadle.tools import ToolError, in_thread

MAX_HITS = 300
MAX_PATHS = 300
MAX_CONTEXT = 200
MAX_OUTPUT_CHARACTERS = 30_000
MAX_LISTED_FILES = 200_000
#: The scanner finds files in no fixed order, so this many lines are sorted before any is left out.
MAX_COLLECTED = 10_000
#: For the look among ignored and linked files that follows a miss.
SECOND_LOOK_SECONDS = 3
_MAX_NAMED = 5
_UNFINISHED = "Not all ignored and linked folders were searched: give one as path."


class Grep(Struct, frozen=True, kw_only=True):
    """What one grep call asks for."""

    pattern: str
    glob: str = ""
    ignore_case: bool = False
    before: int = 0  # lines of context
    after: int = 0
    output: Output = "content"
    limit: int = MAX_HITS  # of matching lines, or of files
    offset: int = 0


class Search:
    """A search of one file or folder, for one agent. Its result has at most `room` characters."""

    def __init__(
        self, target: Path, workspace: Workspace, access: Access, room: int = MAX_OUTPUT_CHARACTERS
    ) -> None:
        self._workspace = workspace
        self._access = access
        self._room = room
        info = paths.status(target, workspace)
        self._is_folder = stat.S_ISDIR(info.st_mode)
        if not self._is_folder:
            paths.require_regular(info, paths.show(target, workspace))
        self._target = target
        self._folder = target if self._is_folder else target.parent
        self._start = ""  # the folder below that one which the glob spells out, with a slash
        self._remarks: list[str] = []
        self._timed_out = False
        self.summary = "nothing found"  #: of the finished search, for displays

    async def grep(self, request: Grep) -> str:
        """Matching lines, the files that have them, or their number in each file."""
        wanted = self._glob(request.glob if self._is_folder else "")
        query = replace(
            self._query(wanted),
            file="." if self._is_folder else self._target.name,
            pattern=spanning_lines(request.pattern) or request.pattern,
            multiline=spanning_lines(request.pattern) is not None,
            ignore_case=request.ignore_case,
            before=min(request.before, MAX_CONTEXT),
            after=min(request.after, MAX_CONTEXT),
            output=request.output,
        )
        query, hits = await self._first_look(query, wanted, request.pattern)
        if not hits and self._is_folder and not self._timed_out:
            wider = replace(query, with_ignored=True, with_links=True)
            hits = await self._hits(scan := Scan(wider, SECOND_LOOK_SECONDS), wanted)
            self._remarks += [_UNFINISHED] * scan.timed_out
            if hits and not self._is_aimed:
                names = self._some(sorted({hit.file for hit in hits}))
                advice = "Give one, or its folder, as path."
                return f"No matches, except in ignored or linked files: {names}. {advice}"
            self._remarks += ["These files are ignored or linked."] if hits else []
        if not hits:
            return self._finish([await self._why_no_hit(request, query, wanted)])
        return self._report_hits(sorted(hits), request)

    async def glob(self, pattern: str) -> str:
        """The files that match, newest first."""
        if not self._is_folder:
            raise ToolError(f"{paths.show(self._target, self._workspace)} is not a directory.")
        wanted = self._glob(pattern)
        query = self._query(wanted)
        names = await self._names(scan := Scan(query))
        newest, count = await in_thread(self._newest, names, wanted)
        if scan.complaint and not count:
            raise ToolError(f"The files could not be listed: {scan.complaint.strip()}")
        self._note_timeout(scan)
        if not count and not scan.timed_out:
            return await self._why_no_file(pattern, query)
        rows = self._within_room([self._show(name) for name in newest])
        self.summary = paths.counted(count, "file") if count else self.summary
        if len(rows) < count:
            rows.append(f"[{len(rows)} shown; there are {count:,} in all. Narrow the search.]")
        return self._finish(rows)

    # Scanning

    def _glob(self, pattern: str, *, ignore_case: bool = False) -> Glob:
        """Permissions judge the path, so a pattern may not climb out of it."""
        inside = os.path.join(self._folder, "")
        shown = self._workspace.show(self._folder)
        if pattern.startswith(inside):
            pattern = "./" + pattern.removeprefix(inside)
        elif shown != "." and pattern.startswith(f"{shown}/"):
            named_twice = not os.path.lexists(self._folder / shown)
            pattern = "." + pattern.removeprefix(shown) if named_twice else pattern
        if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
            raise ToolError("A glob is relative to path. Give the folder as path.")
        return Glob(pattern, ignore_case=ignore_case)

    def _query(self, wanted: Glob) -> Query:
        """A folder that was asked for by name is searched even if it is ignored or linked."""
        start = self._folder / wanted.folder
        if wanted.folder and start.is_relative_to(self._folder) and os.path.isdir(start):
            self._start = wanted.folder + "/"
        real = (self._folder / self._start).resolve()
        query = replace(Query.of(real, self._workspace.root), names=wanted.names)
        return replace(query, with_ignored=self._is_aimed and query.ignores_folder())

    @property
    def _is_aimed(self) -> bool:
        return bool(self._start) or self._folder not in (self._workspace.root, self._workspace.cwd)

    async def _first_look(self, query: Query, wanted: Glob, typed: str) -> tuple[Query, list[Hit]]:
        """The hits, and the form of the query that the scanner accepted."""
        hits = await self._hits(scan := Scan(query), wanted)
        if not hits and re.search("look-around|backreferences", scan.complaint):
            query = replace(query, python_syntax=True)
            hits = await self._hits(scan := Scan(query), wanted)
        if not hits and scan.complaint:
            fault = scan.complaint.strip().partition("\n\n")[0]  # the rest is about its flags
            query = replace(query, pattern=typed, literal=True)
            if not (hits := await self._hits(scan := Scan(query), wanted)):
                advice = "It is not there as plain text either. Put \\ before a literal ( [ { ."
                raise ToolError(f"{fault}\n{advice}")
            self._remarks.append("The pattern is not a valid regex, so it was taken as plain text.")
        self._note_timeout(scan)
        return query, hits

    async def _hits(self, scan: Scan, wanted: Glob) -> list[Hit]:
        hits: list[Hit] = []
        current = None
        allowed = False
        linked = scan.query.with_links or bool(self._start)
        async with scan.output() as chunks:
            async for hit in parse_hits(chunks, counts=scan.query.output != "content"):
                hit.file = self._start + hit.file
                if hit.file != current:
                    current = hit.file
                    allowed = wanted.matches(current) and self._readable(current, linked=linked)
                if allowed:
                    hits.append(hit)
                if len(hits) > MAX_COLLECTED:
                    break
        return hits

    async def _names(self, scan: Scan) -> list[str]:
        return [self._start + name for name in await _listing(scan)]

    def _newest(self, names: list[str], wanted: Glob) -> tuple[list[str], int]:
        """The newest of the names that match and may be read, and how many match."""
        newest: list[tuple[int, str]] = []
        count = 0
        for name in filter(wanted.matches, names):
            entry = (-self._modified(name), name)
            if len(newest) == MAX_PATHS and entry > newest[-1]:
                count += 1  # it will not be shown, which spares the costlier check
            elif self._readable(name, linked=bool(self._start)):
                count += 1
                bisect.insort(newest, entry)
                del newest[MAX_PATHS:]
        return [name for _, name in newest], count

    def _readable(self, name: str, *, linked: bool) -> bool:
        path = self._folder / name
        places = {path, Path(os.path.realpath(path))} if linked else {path}
        return all(self._access.readable(place, self._workspace) for place in places)

    def _modified(self, name: str) -> int:
        try:
            return os.stat(f"{self._folder}/{name}").st_mtime_ns
        except OSError:
            return 0

    # Misses

    async def _why_no_hit(self, request: Grep, query: Query, wanted: Glob) -> str:
        if not self._is_folder and _is_binary(self._target):
            return f"{self._show(self._target.name)} is a binary file. Search it with bash."
        if request.glob and self._is_folder:
            listing = replace(query, pattern=None, with_ignored=True, with_links=True)
            scan = Scan(listing, SECOND_LOOK_SECONDS)
            fitting = any(map(wanted.matches, await self._names(scan)))
            if not fitting and not scan.timed_out:
                return f"No matches, since no file fits the glob {request.glob}."
        if "\\|" in request.pattern:
            return "No matches. Here | separates alternatives, and \\| is a literal bar."
        return "No matches."

    async def _why_no_file(self, pattern: str, query: Query) -> str:
        scan = Scan(
            replace(query, names=[], with_ignored=True, with_links=True), SECOND_LOOK_SECONDS
        )
        files = await self._names(scan)
        return await in_thread(self._explain_miss, pattern, files, scan.timed_out)

    def _explain_miss(self, pattern: str, files: list[str], unfinished: bool) -> str:
        def fitting(names: list[str], glob: Glob) -> list[str]:
            return sorted(n for n in names if glob.matches(n) and self._readable(n, linked=True))

        wanted = self._glob(pattern)
        if found := fitting(files, wanted):
            if not self._is_aimed:
                return f"No files match, except ignored or linked ones: {self._some(found)}."
            self.summary = paths.counted(len(found), "file")
            rows = self._within_room([self._show(name) for name in found[:MAX_PATHS]])
            return "\n".join([*rows, f"[{len(rows)} of {len(found):,} ignored or linked files.]"])
        direct = {name.rpartition("/")[0] for name in files}
        folders = {str(up) for name in direct for up in (name, *PurePosixPath(name).parents)}
        if found := fitting(list(folders - {"", "."}), wanted):
            return f"No files match, only folders: {self._some(found)}. read lists a folder."
        if found := fitting(files, self._glob(pattern, ignore_case=True)):
            return f"No files match, except in another case: {self._some(found)}."
        return f"No files match. {_UNFINISHED}" if unfinished else "No files match."

    # Reporting

    def _report_hits(self, hits: list[Hit], request: Grep) -> str:
        matches = [index for index, hit in enumerate(hits) if hit.column]
        chosen = matches[request.offset : request.offset + request.limit]
        self.summary = paths.counted(len(matches), "hit" if request.output == "content" else "file")
        if not chosen:
            return f"There are only {len(matches):,} results, so none is past that offset."
        rows: list[str] = []
        shown = 0
        size = 0
        previous = None
        for index in _with_context(hits, chosen, request):
            hit = hits[index]
            row = hit.row(self._show(hit.file), self._folder / hit.file, request.output)
            apart = previous and (previous.file, previous.line + 1) != (hit.file, hit.line)
            if (size := size + len(row) + 1) > self._room:
                break
            if apart and request.output == "content" and (request.before or request.after):
                rows.append("--")
            rows.append(row)
            shown += bool(hit.column)
            previous = hit
        if request.offset + shown < len(matches):
            total = "more" if len(hits) > MAX_COLLECTED else f"{len(matches):,} in all"
            rows.append(f"[{shown} shown; there are {total}. Narrow the search.]")
        elif request.output == "count" and len(hits) > 1:
            rows.append(f"[{sum(hit.line for hit in hits):,} in {len(hits):,} files.]")
        return self._finish(rows)

    def _show(self, name: str) -> str:
        return paths.show(self._folder / name, self._workspace)

    def _some(self, names: list[str]) -> str:
        more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
        return ", ".join(map(self._show, names[:_MAX_NAMED])) + more

    def _within_room(self, rows: list[str]) -> list[str]:
        sizes = list(itertools.accumulate(len(row) + 1 for row in rows))
        return rows[: bisect.bisect(sizes, self._room)]

    def _note_timeout(self, scan: Scan) -> None:
        self._timed_out = scan.timed_out
        if scan.timed_out:
            seconds = search_query.MAX_SECONDS
            self._remarks.append(f"Stopped after {seconds:g} s, unfinished. Narrow the search.")

    def _finish(self, rows: list[str]) -> str:
        return "\n".join([*rows, *(f"[{remark}]" for remark in self._remarks)])


async def list_names(folder: Path) -> list[str]:
    """The files below `folder` that no ignore file hides, as sorted relative paths."""
    if not folder.is_dir():
        return []
    folder = folder.resolve()
    return sorted(await _listing(Scan(Query.of(folder, project_root(folder))), MAX_LISTED_FILES))


async def _listing(scan: Scan, limit: int = 10 * MAX_LISTED_FILES) -> list[str]:
    found: list[str] = []
    async with scan.output() as chunks:
        async for names in parse_names(chunks):
            found += names
            if len(found) >= limit:
                break
    return found


def _with_context(hits: list[Hit], chosen: list[int], request: Grep) -> range:
    """The indexes from the first chosen match to the last, with the context round those two."""

    def reach(index: int, step: int, lines: int) -> int:
        for _ in range(lines):
            other = hits[index + step] if 0 <= index + step < len(hits) else None
            here = hits[index]
            if (
                not other
                or other.column
                or (other.file, other.line) != (here.file, here.line + step)
            ):
                break
            index += step
        return index

    return range(reach(chosen[0], -1, request.before), reach(chosen[-1], 1, request.after) + 1)


def _is_binary(path: Path) -> bool:
    with open(path, "rb") as file:
        start = file.read(8192)
    return b"\0" in start and decode(start) is None
