"""What a rule's path pattern stands for, in one workspace."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from treadle.coder.config.rules import Rule

_WILD = frozenset("*?[")
#: macOS finds `.ENV` when asked for `.env`.
FOLDS_CASE = sys.platform == "darwin"


class PathPattern:
    """A pattern in the manner of `.gitignore`. What matches a folder matches all below it.

    `bases` are the folders that a relative pattern starts from, the project's root first. Where a
    pattern has two readings, a rule that restricts takes both.
    """

    def __init__(self, rule: Rule, bases: Sequence[Path]) -> None:
        self.rule = rule
        self._restricts = rule.effect != "allow"
        self._bases = tuple(f"{str(base).rstrip('/')}/" for base in bases)
        #: Each is a real folder or file, and the segments that must follow it.
        self.anchors: list[tuple[str, tuple[str, ...]]] = []
        self._names: list[str] = []  # these bind outside the project too
        written = _spellings(rule.pattern or "**")
        for pattern in (expanded for one in written for expanded in _expand_braces(one)):
            for base, rest in self._readings(pattern, bases):
                self._anchor(base, rest)
        self.anchors = list(dict.fromkeys(self.anchors))

    def matches(self, path: str) -> bool:
        fold = FOLDS_CASE and self._restricts
        for start, segments in self.anchors:
            if within(path, start, fold=fold):
                parts = [part for part in path[len(start) :].split("/") if part]
                if _match(segments, parts, fold):
                    return True
        if self._names and not f"{path}/".startswith(self._bases):
            return any(_same(os.path.basename(path), name, fold) for name in self._names)
        return False

    def _readings(self, pattern: str, bases: Sequence[Path]) -> Iterator[tuple[Path, str]]:
        if home := re.match(r"(~|\$HOME|\$\{HOME\})(/|$)", pattern):
            yield Path.home(), pattern[home.end() :]
        elif pattern.startswith("//"):
            yield Path("/"), pattern
        elif pattern.startswith("/"):
            claude = self.rule.text[0].isupper()  # whose `/src` is the project's
            if self._restricts or not claude:
                yield Path("/"), pattern
            if self._restricts or claude:
                yield from ((base, pattern) for base in bases)
        else:
            name = pattern.rstrip("/").removeprefix("**/")
            anywhere = "/" not in name and name not in (".", "..")
            if anywhere and self._restricts and name.strip("*"):
                self._names.append(name)
            for base in bases:
                yield base, pattern
                if anywhere:
                    yield base, f"**/{name}"

    def _anchor(self, base: Path, pattern: str) -> None:
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        fixed = next((i for i, part in enumerate(parts) if _WILD & set(part)), len(parts))
        start = os.path.join(base, *parts[:fixed])
        segments = tuple(parts[fixed:])
        named = os.path.normpath(start)
        self.anchors.append((named, segments))
        # A link in the project may be the agent's work, so no allow rule follows one.
        if self._restricts or not f"{named}/".startswith(self._bases):
            self.anchors.append((os.path.realpath(start), segments))


def within(path: str, folder: str, *, fold: bool = FOLDS_CASE) -> bool:
    """Whether `path` is `folder` or lies below it. Both are absolute and normal."""
    if fold:
        path = path.lower()
        folder = folder.lower()
    return path.startswith(folder) and (folder == "/" or path[len(folder) : len(folder) + 1] in "/")


def within_any(path: str, folders: Sequence[str]) -> bool:
    """Whether `within` holds for any of the folders. It is quick where it holds for none."""
    may_be = FOLDS_CASE or path.startswith(tuple(folders))
    return may_be and any(within(path, folder) for folder in folders)


def _match(segments: Sequence[str], parts: Sequence[str], fold: bool) -> bool:
    """Whether the segments match some leading run of the parts."""
    reached = {0}
    for segment in segments:
        if segment == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {i + 1 for i in reached if i < len(parts) and _same(parts[i], segment, fold)}
        if not reached:
            return False
    return True


def _same(name: str, segment: str, fold: bool) -> bool:
    if fold:
        name = name.lower()
        segment = segment.lower()
    return name == segment or fnmatchcase(name, segment)  # `[id]` may be a folder's real name


def _spellings(pattern: str) -> set[str]:
    """As file names may hold it: accents composed or not, in whichever locale."""
    if pattern.isascii():
        return {pattern}
    from unicodedata import normalize

    forms = (pattern, normalize("NFC", pattern), normalize("NFD", pattern))
    return {os.fsdecode(form.encode()) for form in forms}


def _expand_braces(pattern: str) -> list[str]:
    group = re.search(r"\{([^{}]*,[^{}]*)\}", pattern)
    if not group:
        return [pattern]
    head = pattern[: group.start()]
    tail = pattern[group.end() :]
    return [p for item in group[1].split(",") for p in _expand_braces(head + item.strip() + tail)]
