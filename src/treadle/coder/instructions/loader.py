"""Finding instruction files, and following their `@file` imports."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from treadle.coder.frontmatter import DocumentError, read_text
from treadle.coder.places import config_dir

FOLDER_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
MAX_IMPORT_DEPTH = 5
MAX_CHARACTERS = 200_000  # of all files together

#: Why a file may not be read, or None if it may.
LinkCheck = Callable[[Path], str | None]


class Loaded(Struct, frozen=True):
    path: Path
    text: str


def personal_files() -> list[Path]:
    """Later ones take precedence."""
    home = Path.home()
    return [home / ".codex/AGENTS.md", home / ".claude/CLAUDE.md", config_dir() / "AGENTS.md"]


def folder_files(folder: Path) -> list[Path]:
    return [folder / name for name in FOLDER_FILES]


class Loader:
    """Loads each file once, however many links, copies and imports lead to it."""

    def __init__(self, already: set[Path] | None = None) -> None:
        self.loaded: list[Loaded] = []
        self.problems: list[str] = []
        self.seen = already or set()
        self._room = MAX_CHARACTERS

    def add(self, path: Path, check_link: LinkCheck, depth: int = 0) -> None:
        if not os.path.lexists(path):
            return
        real = Path(os.path.realpath(path))
        if real in self.seen:
            return
        self.seen.add(real)
        try:
            text = self._read(real, check_link, depth)
        except DocumentError as error:
            self.problems.append(f"Skipped {path}: {error}.")
            return
        if text and all(text != other.text for other in self.loaded):
            self.loaded.append(Loaded(path, text))
            self._room -= len(text)
        for target in _imports(text, real.parent):
            self.add(target, check_link, depth + 1)

    def _read(self, path: Path, check_link: LinkCheck, depth: int) -> str:
        if reason := check_link(path):
            raise DocumentError(reason)
        if depth > MAX_IMPORT_DEPTH:
            raise DocumentError(f"imports go more than {MAX_IMPORT_DEPTH} deep")
        text = read_text(path).strip()
        if len(text) > self._room:
            raise DocumentError(f"instructions would pass {MAX_CHARACTERS:,} characters")
        return text


def _imports(text: str, folder: Path) -> Iterator[Path]:
    """`@path` outside code. A mention that names no file, such as `@alice`, is only a word."""
    if "@" not in text:
        return
    prose = re.sub(r"(?ms)^[ \t]*(```|~~~).*?(^[ \t]*\1|\Z)|`[^`\n]*`", " ", text)
    for mention in re.findall(r"(?<![^\s(*])@((?:\\ |\S)+)", prose):
        name = mention.replace("\\ ", " ")
        for candidate in (name, name.rstrip(".,;:!?)*"), name.partition("#")[0]):
            path = folder / os.path.expanduser(candidate.replace("\\", "/"))
            if os.path.isfile(path):
                yield path
                break
