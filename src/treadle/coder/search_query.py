"""What a search of files asks for, and which files its ignore rules leave out.

It stands outside `files` so that the plain scanner, a process for each search, starts quickly.
"""

import contextlib
import os
from pathlib import Path
from typing import Literal

from msgspec import Struct

from treadle.coder.globs import Rules
from treadle.coder.places import project_root

MAX_SECONDS = 30
MAX_SEARCHED_BYTES = 100 * 2**20  # of a file in a folder; one that is named is always searched
MAX_LINE_BYTES = 400
IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")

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
