"""Running the program that walks and searches files: ripgrep, or else `plain_scanner`."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import sys
import sysconfig
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from treadle.coder.globs import Rules
from treadle.coder.places import project_root
from treadle.tools import ToolError

MAX_SECONDS = 30
MAX_SEARCHED_BYTES = 100 * 2**20  # of a file in a folder; one that is named is always searched
MAX_LINE_BYTES = 400
IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")
_CHUNK_BYTES = 2**16


Output = Literal["content", "files", "count"]


class Query(Struct, frozen=True, kw_only=True):
    """What the scanner is to find. Each record of its output starts with `PATH NUL`.

    With no pattern, that is all. For `content`, `LINE:COLUMN:OFFSET:TEXT LF` follows for a matching
    line and `LINE-OFFSET-TEXT LF` for one of context, where the column and the line's offset are in
    bytes and the text may be cut. Otherwise `COUNT LF` follows.
    """

    folder: str
    file: str = "."  # in `folder`
    pattern: str | None = None
    ignore_case: bool = False
    literal: bool = False
    multiline: bool = False
    python_syntax: bool = False  # which has look-around and backreferences
    before: int = 0
    after: int = 0
    output: Output = "content"
    names: list[str] = []  # a hint: files whose names fit none of these globs may be skipped
    in_git: bool = False
    use_parents: bool = True  # whether ignore files above `folder` count
    with_ignored: bool = False
    with_links: bool = False

    @classmethod
    def of(cls, folder: Path, root: Path) -> "Query":
        """Outside git, an ignore file above the project (a home's, say) must hide nothing."""
        in_git = os.path.lexists(project_root(folder) / ".git")
        outer = (parent for parent in folder.parents if not parent.is_relative_to(root))
        foreign = (os.path.exists(parent / name) for parent in outer for name in IGNORE_FILES)
        return cls(folder=str(folder), in_git=in_git, use_parents=in_git or not any(foreign))

    def rules_above(self) -> Rules:
        """The ignore rules that `folder` inherits."""
        rules = Rules()
        for parent in self._parents():
            rules = with_ignore_files(rules, parent)
        return rules

    def ignores_folder(self) -> bool:
        """Whether the rules leave out `folder`, or all in it, as a virtual environment's own do."""
        rules = Rules()
        folders = [*self._parents(), Path(self.folder)]
        # No rule names a file called U+0001, so only one for all files can match it.
        names = [*(folder.name for folder in folders[1:]), "\x01"]
        for folder, name in zip(folders, names, strict=True):
            rules = with_ignore_files(rules, folder)
            if rules.excludes(_prefix(folder), os.fsencode(name), name != "\x01"):
                return True
        return False

    def _parents(self) -> list[Path]:
        top = project_root(Path(self.folder)) if self.in_git else Path("/")
        parents = reversed(Path(self.folder).parents) if self.use_parents else ()
        return [parent for parent in parents if parent.is_relative_to(top)]


def with_ignore_files(rules: Rules, folder: Path) -> Rules:
    """`rules`, and above them those of the ignore files in `folder`."""
    for name in (".git/info/exclude", *IGNORE_FILES):
        if os.path.isfile(folder / name):
            with contextlib.suppress(OSError):
                rules = rules.adding(_prefix(folder), (folder / name).read_bytes())
    return rules


def _prefix(folder: Path) -> bytes:
    return os.fsencode(os.path.join(folder, ""))


def find_ripgrep() -> str | None:
    """The system's, else the wheel's. A relative PATH entry could name a project's own program."""
    wheel = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    folders = [folder for folder in os.get_exec_path() + wheel if os.path.isabs(folder)]
    return shutil.which("rg", path=os.pathsep.join(folders))


class Scan:
    """One run of the scanner. It ends at the time limit, or when its reader leaves."""

    def __init__(self, query: Query, seconds: float | None = None) -> None:
        self.query = query
        self._seconds = seconds or MAX_SECONDS
        self.timed_out = False
        self.complaint = ""  # the start of what it wrote to standard error

    @contextlib.asynccontextmanager
    async def output(self) -> AsyncIterator[AsyncIterator[bytes]]:
        """The scanner's output, in chunks."""
        ripgrep = None if self.query.python_syntax else find_ripgrep()
        process = await asyncio.create_subprocess_exec(
            *(_ripgrep_command(ripgrep, self.query) if ripgrep else _plain_command(self.query)),
            cwd=self.query.folder if ripgrep else "/",
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        assert process.stdout and process.stderr
        listening = asyncio.create_task(self._listen(process.stderr))
        try:
            async with asyncio.timeout(self._seconds):
                yield _chunks(process.stdout)
        except TimeoutError:
            self.timed_out = True
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    # `process.kill` could reap it before asyncio does.
                    os.kill(process.pid, signal.SIGKILL)
            await process.stdout.read()
            await listening
            await process.wait()

    async def _listen(self, errors: asyncio.StreamReader) -> None:
        async for chunk in _chunks(errors):
            self.complaint = (self.complaint + chunk.decode(errors="replace"))[:1000]


async def _chunks(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await stream.read(_CHUNK_BYTES):
        yield chunk


def _ripgrep_command(program: str, query: Query) -> list[str]:
    command = [program, "--no-config", "--hidden", "--glob=!.git", "--null", "--no-messages"]
    command += ["--no-ignore-messages"] + ["--no-require-git"] * (not query.in_git)
    command += ["--no-ignore-parent"] * (not query.use_parents)
    command += ["--no-ignore"] * query.with_ignored + ["--follow"] * query.with_links
    if query.names:  # as a type, because --glob would override the ignore files
        command += [*(f"--type-add=wanted:{name}" for name in query.names), "--type=wanted"]
    if query.pattern is None:
        return [*command, "--files", "."]
    if "\0" in query.pattern:
        raise ToolError("The pattern holds a NUL character. Binary files are not searched.")
    command += ["--with-filename", "--crlf", f"--max-filesize={MAX_SEARCHED_BYTES}"]
    command += ["--ignore-case"] * query.ignore_case + ["--fixed-strings"] * query.literal
    command += ["--multiline"] * query.multiline
    if query.output == "content":
        command += ["--no-heading", "--line-number", "--column", "--byte-offset"]
        command += [f"--max-columns={MAX_LINE_BYTES}", "--max-columns-preview"]
        command += [f"-B{query.before}", f"-A{query.after}", "--no-context-separator"]
    else:
        command += ["--count"] + ["--max-count=1"] * (query.output == "files")
    # Each name comes back after this path, and must start with exactly one "./".
    return [*command, "--regexp", query.pattern, "." if query.file == "." else f"./{query.file}"]


def _plain_command(query: Query) -> list[str]:
    module = "treadle.coder.files.plain_scanner"
    return [sys.executable, "-P", "-m", module, json.dumps(msgspec.structs.asdict(query))]
