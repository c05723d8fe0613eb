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

import msgspec

from treadle.coder import search_query
from treadle.coder.search_query import MAX_LINE_BYTES, MAX_SEARCHED_BYTES, Query
from treadle.tools import ToolError

_CHUNK_BYTES = 2**16


def find_ripgrep() -> str | None:
    """The system's, else the wheel's. A relative PATH entry could name a project's own program."""
    wheel = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    folders = [folder for folder in os.get_exec_path() + wheel if os.path.isabs(folder)]
    return shutil.which("rg", path=os.pathsep.join(folders))


class Scan:
    """One run of the scanner. It ends at the time limit, or when its reader leaves."""

    def __init__(self, query: Query, seconds: float | None = None) -> None:
        self.query = query
        self._seconds = seconds or search_query.MAX_SECONDS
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
    # By its path, since importing its package would take most of its time.
    script = os.path.join(os.path.dirname(__file__), "plain_scanner.py")
    return [sys.executable, "-P", script, json.dumps(msgspec.structs.asdict(query))]
