"""Results that are too long for the model: how much to show, and a file that holds them whole."""

import contextlib
import os
import time
from pathlib import Path
from typing import BinaryIO

from treadle.coder.places import output_dir
from treadle.tools import RunContext

MAX_FILE_BYTES = 50 * 2**20
#: When a new file is made, the oldest go until the rest are within both of these.
MAX_TOTAL_BYTES = 500 * 2**20
MAX_AGE_SECONDS = 7 * 86_400
#: A result of this size suits any model, so nobody need look its window up.
SMALL_RESULT_BYTES = 4000
_USUAL_WINDOW = 128_000
_BYTES_PER_TOKEN = 3  # code, paths and line numbers are denser than prose


async def result_limit(ctx: RunContext, most: int) -> int:
    """How many bytes a result may have without crowding the model's window, up to `most`.

    The calls of one reply share the room that is left before a compaction would be due.
    """
    info = await ctx.provider.info() if ctx.provider else None
    window = (info and info.context_window) or _USUAL_WINDOW
    free = window * 3 // 4 - ctx.conversation.context_tokens
    share = free // max(len(ctx.conversation.open_calls), 1)
    tokens = min(max(share, window // 12), window // 4)
    return min(most, max(tokens * _BYTES_PER_TOKEN, SMALL_RESULT_BYTES))


class OutputFile:
    """A private file outside the project that `read`, `grep` and commands can open.

    It never raises: what could not be stored is told by `whereabouts`.
    """

    def __init__(self, root: Path) -> None:
        """`root` is the project's."""
        self.path = output_dir(root) / f"{time.strftime('%m%d-%H%M%S')}-{os.urandom(3).hex()}.log"
        self._room = MAX_FILE_BYTES
        self._failure = ""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _expire(self.path.parent.parent)
            self.path.touch(0o600, exist_ok=False)
        except OSError as error:
            self._failure = error.strerror or "an error"

    def append(self, data: bytes) -> None:
        """Add to the file, as far as its limit allows."""
        if self._room > 0 and not self._failure:
            try:
                with self._open() as file:
                    file.write(data[: self._room])
            except OSError as error:
                self._failure = error.strerror or "an error"
        self._room -= len(data)

    @property
    def whereabouts(self) -> str:
        """A sentence that tells the model where the output is."""
        if self._failure:
            return f"The rest could not be saved: {self._failure}."
        part = (
            "The whole output is"
            if self._room >= 0
            else f"The first {MAX_FILE_BYTES >> 20} MiB are"
        )
        return f"{part} in {self.path} for read or grep."

    def _open(self) -> BinaryIO:
        return open(os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW), "ab")


def shorten(text: str, limit: int, root: Path) -> str:
    """`text`, or if it is over `limit` characters, its two ends and the name of a file with all."""
    if len(text) <= limit:
        return text
    file = OutputFile(root)
    file.append(text.encode(errors="replace"))
    half = limit // 2
    dropped = f"[... {len(text) - 2 * half:,} characters dropped. {file.whereabouts}]"
    return f"{text[:half]}\n{dropped}\n{text[len(text) - half :]}"


def _expire(top: Path) -> None:
    """Remove old files, those of other projects too: a project may never be opened again."""
    files = []
    for path in top.glob("*/*.log"):
        with contextlib.suppress(OSError):
            status = path.lstat()
            files.append((status.st_mtime, status.st_size, path))
    total = 0
    for modified, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_TOTAL_BYTES or time.time() - modified > MAX_AGE_SECONDS:
            with contextlib.suppress(OSError):
                path.unlink()
