"""Reading instruction files, and following their `@file` imports."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from treadle.coder.files.patterns import matches_any
from treadle.coder.frontmatter import DocumentError, parse_document, read_text
from treadle.tools import ToolError

MAX_IMPORT_DEPTH = 5
MAX_CHARACTERS = 200_000  # of all files together
_CODE_BLOCK = r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)"

#: Why a file may not be read, or None if it may.
Check = Callable[[Path], str | None]


class Loaded(Struct, frozen=True):
    """Text for the model, and the file that it is from."""

    path: Path
    text: str


class Conditional(Struct, frozen=True):
    """A rules file that waits until a file which its `globs` select, below `base`, is touched."""

    path: Path
    base: Path
    globs: list[str]
    check: Check

    def covers(self, path: Path) -> bool:
        """Whether it is about this file."""
        inside = path.is_relative_to(self.base)
        return inside and matches_any(self.globs, str(path.relative_to(self.base)))


class Loader:
    """Loads each file once, however many links, copies and imports lead to it."""

    def __init__(self, already: set[Path] | None = None, excluded: Sequence[str] = ()) -> None:
        """`excluded` are globs for the absolute paths of files to pass over."""
        self.loaded: list[Loaded] = []
        self.conditional: list[Conditional] = []
        self.problems: list[str] = []
        self.remarks: list[str] = []  # on files that are left out on purpose
        self.seen = already or set()
        self._excluded = [os.path.expanduser(glob).lstrip("/") for glob in excluded]
        self._room = MAX_CHARACTERS

    def add(self, path: Path, check: Check, *, is_rule: bool = False, depth: int = 0) -> None:
        """Load a file, if it exists, and what it imports. A rule's front matter is left out."""
        if not os.path.lexists(path):
            return
        real = Path(os.path.realpath(path))
        if real in self.seen:
            return
        self.seen.add(real)
        try:
            if self._is_excluded(path) or self._is_excluded(real):
                self.remarks.append(f"Left out {path}: claudeMdExcludes names it.")
                return
            text = self._read(real, check, depth)
            text = parse_document(text).body if is_rule else text
        except (DocumentError, ToolError) as error:
            self.problems.append(f"Skipped {path}: {error}.")
            return
        self.add_text(path, text)
        for target in _imports(text, real.parent):
            self.add(target, check, depth=depth + 1)

    def add_text(self, path: Path, text: str) -> None:
        """Add text that is already read."""
        if text and all(text != other.text for other in self.loaded):
            self.loaded.append(Loaded(path, text))
            self._room -= len(text)

    def add_rule(self, path: Path, base: Path, check: Check, key: str = "paths") -> None:
        """Load a rules file now, or keep it for later if its front matter has globs under `key`.

        Cursor's, whose key is `globs`, have more conditions.
        """
        try:
            document = parse_document(self._read(Path(os.path.realpath(path)), check, 0))
            globs = document.globs(key)
            matches_any(globs, "")  # so that a glob which is too complex is named now
            always = document.flag("alwaysapply", False) if key == "globs" else not globs
        except (DocumentError, ToolError) as error:
            self.problems.append(f"Skipped {path}: {error}.")
            return
        if always or globs in (["**"], ["**/*"]):
            self.add(path, check, is_rule=True)
        elif globs:
            self.conditional.append(Conditional(path, base, globs, check))
        elif about := document.text("description"):
            self.add_text(path, f"Read this file when the work concerns: {about}")
        else:
            self.remarks.append(f"Left out {path}: it applies only when you mention it.")

    def _is_excluded(self, path: Path) -> bool:
        return matches_any(self._excluded, str(path).lstrip("/"))

    def _read(self, path: Path, check: Check, depth: int) -> str:
        if reason := check(path):
            raise DocumentError(reason)
        if depth > MAX_IMPORT_DEPTH:
            raise DocumentError(f"imports go more than {MAX_IMPORT_DEPTH} deep")
        text = _without_comments(read_text(path)).strip()
        if len(text) > self._room:
            raise DocumentError(f"instructions would pass {MAX_CHARACTERS:,} characters")
        return text


def _without_comments(text: str) -> str:
    """An HTML comment on lines of its own is a note for people, unless it is in a code block."""
    if "-->" not in text:
        return text
    # An atomic group, since before Python 3.11.5 a possessive one would run past the end.
    comment = r"^[ \t]*<!--(?>(?:(?!-->|<!--).)*)-->[ \t]*(?:\n|\Z)"
    return re.sub(rf"(?ms){_CODE_BLOCK}|{comment}", lambda m: m[0] if m[1] else "", text)


def _imports(text: str, folder: Path) -> Iterator[Path]:
    """`@path` outside code. A mention that names no file, such as `@alice`, is only a word."""
    if "@" not in text:
        return
    prose = re.sub(rf"(?ms){_CODE_BLOCK}|`[^`\n]*`", " ", text)
    for mention in re.findall(r"(?<![^\s(*])@((?:\\ |\S)+)", prose):
        name = mention.replace("\\ ", " ")
        for candidate in (name, name.rstrip(".,;:!?)*"), name.partition("#")[0]):
            path = folder / os.path.expanduser(candidate.replace("\\", "/"))
            if os.path.isfile(path):
                yield path
                break
