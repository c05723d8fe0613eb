"""The one answer to "may this path be read, or changed?"."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from treadle.coder.access import protected
from treadle.coder.access.credentials import credential_paths, shows_a_process
from treadle.coder.access.patterns import PathPattern, within
from treadle.coder.config import Settings
from treadle.coder.config.rules import Rule
from treadle.coder.places import config_dir, data_dir
from treadle.coder.project import Workspace

#: The search for files to mask looks at this many, nearest the top first.
MAX_SEARCHED = 50_000
_NOT_SEARCHED = frozenset((".git", "node_modules", ".venv", "__pycache__"))
_MAX_PATTERNS = 4096


class Access:
    """Paths are absolute, and resolved as `Workspace.resolve` does it."""

    def __init__(self, main: Workspace, flags: Sequence[Rule], settings: Settings) -> None:
        self._flags = flags
        self._main = main
        self._settings = settings
        self._denials = [r for r in self.rules if r.effect == "deny" and r.tool == "read"]
        self._granted: list[str] = []
        self._patterns: dict[tuple[Rule, Path, Path], PathPattern] = {}

    @property
    def rules(self) -> list[Rule]:
        """The flags' and the settings', with those that any session of the project has saved."""
        return [*self._flags, *self._settings.rules]

    def readable(self, path: Path, workspace: Workspace) -> bool:
        """False for credentials, transcripts and read denials. Cheap enough for each search hit."""
        return not (self.read_denial(path, workspace) or self._is_credential(str(path)))

    def read_denial(self, path: Path, workspace: Workspace) -> Rule | None:
        return next((rule for rule in self._denials if self.matches(rule, path, workspace)), None)

    def wholly_readable(self, workspace: Workspace) -> bool:
        """Whether a search of the whole project is sure to meet nothing unreadable."""
        root = str(workspace.root)
        return not self._denials and not any(within(place, root) for place in self._credentials)

    def grant_read(self, folder: Path) -> None:
        """Open a folder, such as a personal skill's, that lies inside a place for credentials.

        Deny rules still hold, and so do the credentials in it, should it be a link to them.
        """
        real = os.path.realpath(folder)
        own = os.path.realpath(config_dir())
        if within(real, own) and real != own and real not in self._granted:
            self._granted.append(real)

    def unreadable_paths(self, workspace: Workspace) -> list[Path]:
        """What exists and must be masked in a sandbox, none inside another. It may block."""
        found = [path for place in self._credentials for path in self._around_grants(place)]
        patterns = [self._pattern(rule, workspace) for rule in self._denials if rule.pattern]
        found += _existing_matches(patterns)
        outermost: list[str] = []
        for path in sorted({os.path.realpath(path) for path in found}, key=lambda p: p.split("/")):
            if os.path.exists(path) and not (outermost and within(path, outermost[-1])):
                outermost.append(path)
        return [Path(path) for path in outermost]

    def protected(self, path: Path, workspace: Workspace) -> bool:
        """Whether no file tool may change it, in any mode."""
        inside = path.is_relative_to(workspace.root)
        if protected.has_protected_name(str(path.relative_to(workspace.root) if inside else path)):
            return True
        places = protected.project_paths(workspace.root, workspace.cwd) + protected.personal_paths()
        data = Path(os.path.realpath(data_dir()))
        if not (inside and workspace.root.is_relative_to(data)):  # worktrees are kept there
            places.append(data)
        return any(within(str(path), os.path.realpath(place)) for place in places)

    def protected_paths(self, workspace: Workspace) -> list[Path]:
        """What a sandbox must keep unchanged, existing or not."""
        writable = [workspace.root, *self.writable_folders]
        personal = [
            path
            for path in protected.personal_paths()
            if any(within(os.path.realpath(path), str(folder)) for folder in writable)
        ]
        return protected.project_paths(workspace.root, workspace.cwd) + personal

    @cached_property
    def writable_folders(self) -> list[Path]:
        """The folders outside the project that personal settings open to changes."""
        named = [
            *self._settings.permissions.additional_directories,
            *self._settings.sandbox.writable,
        ]
        top = Workspace(self._main.root, self._main.root)
        return [top.resolve(folder) for folder in named]

    def matches(self, rule: Rule, path: Path, workspace: Workspace) -> bool:
        """Whether a rule about files covers this one."""
        return rule.pattern is None or self._pattern(rule, workspace).matches(str(path))

    def _pattern(self, rule: Rule, workspace: Workspace) -> PathPattern:
        key = (rule, workspace.root, workspace.cwd)
        if (pattern := self._patterns.get(key)) is None:
            if len(self._patterns) > _MAX_PATTERNS:
                self._patterns.clear()
            bases = [workspace.root, workspace.cwd]
            if rule.effect != "allow":  # a child in a worktree can still name the main checkout
                bases += [self._main.root, self._main.cwd]
            pattern = self._patterns[key] = PathPattern(rule, list(dict.fromkeys(bases)))
        return pattern

    @cached_property
    def _credentials(self) -> list[str]:
        # Transcripts and prompts hold whatever was read or typed, in any project.
        own = ["sessions", "history"]
        if self._denials:  # undo snapshots hold copies of the files that a rule denies
            own.append("undo")
        return [*credential_paths(), *(os.path.realpath(data_dir() / name) for name in own)]

    def _is_credential(self, path: str) -> bool:
        if any(within(path, place) for place in self._credentials):
            return not any(within(path, folder) for folder in self._granted)
        return shows_a_process(path)

    def _around_grants(self, place: str) -> Iterator[str]:
        if any(within(place, folder) for folder in self._granted):
            return
        if not any(within(folder, place) for folder in self._granted):
            yield place
            return
        for entry in _entries(place):
            yield from self._around_grants(entry.path)


def _existing_matches(patterns: Sequence[PathPattern]) -> list[str]:
    found = []
    depths = dict[str, float]()
    for pattern in patterns:
        for start, segments in pattern.anchors:
            if set(segments) <= {"**"}:
                found.append(start)
            else:
                depth = float("inf") if "**" in segments else len(segments)
                depths[start] = max(depth, depths.get(start, 0))
    for start, depth in depths.items():
        found += _search(start, depth, patterns)
    return found


def _search(start: str, depth: float, patterns: Sequence[PathPattern]) -> Iterator[str]:
    level = [start]
    seen = 0
    while level and depth > 0:
        entries = (entry for folder in level for entry in _entries(folder))
        level = []
        depth = depth - 1
        for entry in entries:
            if (seen := seen + 1) > MAX_SEARCHED:
                return
            if any(pattern.matches(entry.path) for pattern in patterns):
                yield entry.path
            elif entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED:
                level.append(entry.path)


def _entries(folder: str) -> Iterable[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
