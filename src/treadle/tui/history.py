"""What was typed in a project before: a JSON line each, in a file that only its owner can read."""

import contextlib
import os
from functools import cached_property
from pathlib import Path

import msgspec

from treadle.coder.places import data_dir, project_key
from treadle.llm.text import strip_controls, to_json
from treadle.storage import replace_file

FORMAT_VERSION = 1
MAX_ENTRY_CHARACTERS = 20_000  # a longer one is recalled only until Treadle ends
MAX_READ_BYTES = 1_000_000


class _Entry(msgspec.Struct):
    version: int
    text: str = ""


class History:
    """What was entered in a project, in this and earlier sessions."""

    def __init__(self, root: Path) -> None:
        self.path = data_dir() / "history" / f"{project_key(root)}.jsonl"
        self._newer = False

    @cached_property
    def entries(self) -> list[str]:
        """Oldest first, each once."""
        try:
            with self.path.open("rb") as file:
                file.seek(max(os.fstat(file.fileno()).st_size - MAX_READ_BYTES, 0))
                lines = file.read().split(b"\n")
        except OSError:
            return []
        stored = []
        for line in lines:
            with contextlib.suppress(ValueError, msgspec.DecodeError):
                stored.append(msgspec.json.decode(line, type=_Entry))
        self._newer = any(entry.version > FORMAT_VERSION for entry in stored)
        texts = [] if self._newer else [strip_controls(entry.text) for entry in stored]
        return list(dict.fromkeys(reversed(texts)))[::-1]

    def add(self, text: str) -> None:
        """A history that cannot be stored never stands in a prompt's way."""
        self.entries = [*(entry for entry in self.entries if entry != text), text]
        if self._newer or len(text) > MAX_ENTRY_CHARACTERS:
            return
        with contextlib.suppress(OSError):
            for folder in (data_dir(), self.path.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self.path, "ab", opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                # The newline comes first, so that a torn line does not take this one with it.
                file.write(b"\n" + to_json(_Entry(FORMAT_VERSION, text)))
                overgrown = file.tell() > 2 * MAX_READ_BYTES
            if overgrown:
                replace_file(self.path, self.path.read_bytes()[-MAX_READ_BYTES:])
