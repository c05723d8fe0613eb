"""The one answer to "may this path be read, or changed?"."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.access.patterns import PathPattern, within, within_any
from treadle.coder.config import Settings
from treadle.coder.config.rules import Effect, Rule, parse_rule
from treadle.coder.places import config_dir, data_dir, output_dir
from treadle.coder.project import Workspace
from treadle.errors import ConfigError
from treadle.tools import in_thread

#: The search for files to mask looks at this many, nearest the top first.
MAX_SEARCHED = 50_000
_NOT_SEARCHED = frozenset((".git", "node_modules", ".venv", "__pycache__"))
_MAX_PATTERNS = 4096


class Access:
    """Paths are absolute, and resolved as `Workspace.resolve` does it."""

    def __init__(
        self,
        main: Workspace,
        flags: Sequence[Rule],
        settings: Settings,
        *,
        unconfined: bool = False,
    ) -> None:
        self.unconfined = unconfined  #: only deny rules limit paths, and there is no sandbox
        self._own_rules = list(flags)
        self._main = main
        self._settings = settings
        #: Folders of skills and plugins, which commands must see even if they lie in /tmp.
        self.shown_folders: list[str] = [str(plugin.root) for plugin in settings.plugins]
        self._added_folders: list[Path] = []
        self._granted = [os.path.realpath(output_dir(main.root))]
        self._patterns: dict[tuple[Rule, Path, Path], PathPattern] = {}
        self._known_denials: tuple[int, list[Rule]] | None = None

    @property
    def rules(self) -> list[Rule]:
        """This session's own, the settings', and those that any session of the project saved."""
        settings = self._settings
        rules = [*self._own_rules, *settings.rules]
        all_managed = settings.claude.allow_managed_permission_rules_only
        if not (all_managed or settings.bans.personal_hosts):
            return rules
        # An administrator has kept the right to allow things, or at least hosts.
        return [
            rule
            for rule in rules
            if rule.effect != "allow"
            or rule in settings.managed_rules
            or not (all_managed or rule.tool == "network")
        ]

    def add_rules(self, rules: Iterable[Rule]) -> None:
        """Give this session rules, until it ends or `remove_rules` takes them back."""
        self._own_rules += rules
        self._known_denials = None

    def remove_rules(self, rules: Iterable[Rule]) -> None:
        """Take back rules that `add_rules` gave."""
        for rule in rules:
            if rule in self._own_rules:
                self._own_rules.remove(rule)
        self._known_denials = None

    async def grant(self, effect: Effect, texts: Sequence[str], *, save: bool) -> str | None:
        """Add rules as the user wrote or approved them: for this session, or else for the project.

        Returns why they could not be saved, in which case they hold until Treadle exits. Raises
        `ConfigError` if one is not a rule.
        """
        from treadle.coder.config.saving import save_permissions

        rules = [parse_rule(text, effect, "this session") for text in texts]
        if not save:
            self.add_rules(rules)
            return None
        problem = None
        try:
            file = await in_thread(save_permissions, effect, list(texts), self._main.cwd)
            rules = [replace(rule, origin=str(file)) for rule in rules]
        except ConfigError as error:
            problem = str(error)
        self._settings.rules += rules
        return problem

    def add_folder(self, name: str, origin: str) -> Path:
        """Open a folder to edits and commands, for this session. Raises `ConfigError`."""
        try:
            folder = Workspace(self._main.root, self._main.cwd).resolve(name)
        except ValueError as error:
            raise ConfigError(f"{origin}: {name!r} cannot be a folder's name") from error
        if not name.strip() or not os.path.isdir(folder):
            raise ConfigError(f"{origin}: there is no folder {folder if name.strip() else ''}")
        if not self.readable(folder, self._main):
            raise ConfigError(f"{origin}: {folder} holds credentials, or reading it is denied")
        if folder not in self.writable_folders:
            self._added_folders.append(folder)
        return folder

    def may_change(self, path: Path, workspace: Workspace) -> bool:
        """Whether it is in the project, an opened folder or $TMPDIR. It may still be protected."""
        if self.unconfined or (workspace.temp and workspace.temp.holds(path, workspace.root)):
            return True
        return any(path.is_relative_to(top) for top in (workspace.root, *self.writable_folders))

    def readable(self, path: Path, workspace: Workspace) -> bool:
        """False for credentials, transcripts and read denials. Cheap enough for each search hit."""
        return not (self.read_denial(path, workspace) or self._is_credential(str(path)))

    def read_denial(self, path: Path, workspace: Workspace) -> Rule | None:
        """The first rule that denies reading it, if any."""
        return next((rule for rule in self._denials if self.matches(rule, path, workspace)), None)

    @property
    def denies_reads(self) -> bool:
        """Whether any rule does."""
        return bool(self._denials)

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
        if not any(within(real, shown) for shown in self.shown_folders):
            self.shown_folders.append(real)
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
        if any(within(str(path), os.path.realpath(top)) for top in self.read_only_paths(workspace)):
            return True
        if self.unconfined:
            return False
        from treadle.coder.access import protected

        inside = path.is_relative_to(workspace.root)
        if protected.has_protected_name(str(path.relative_to(workspace.root) if inside else path)):
            return True
        top = workspace.root if inside else Path("/")
        if protected.steers_a_bare_repository(path, top):
            return True
        places = protected.project_paths(workspace.root, workspace.cwd) + protected.personal_paths()
        data = Path(os.path.realpath(data_dir()))
        if not (inside and workspace.root.is_relative_to(data)):  # worktrees are kept there
            places.append(data)
        return any(within(str(path), os.path.realpath(place)) for place in places)

    def protected_paths(self, workspace: Workspace) -> list[Path]:
        """What a sandbox must keep unchanged, existing or not."""
        from treadle.coder.access import protected

        writable = [workspace.root, *self.writable_folders]
        personal = [
            path
            for path in protected.personal_paths()
            if any(within(os.path.realpath(path), str(folder)) for folder in writable)
        ]
        own = protected.project_paths(workspace.root, workspace.cwd)
        for folder in self.opened_repositories:
            own += protected.project_paths(folder, folder)
        return [*own, *personal, *map(Path, map(os.path.normpath, self.read_only_paths(workspace)))]

    @property
    def opened_repositories(self) -> list[Path]:
        """Those of `writable_folders` that are git work trees, and so are protected like one."""
        return [folder for folder in self.writable_folders if os.path.lexists(folder / ".git")]

    def read_only_paths(self, workspace: Workspace) -> list[Path]:
        """What the setting `sandbox.read_only` names."""
        return [workspace.root / os.path.expanduser(p) for p in self._settings.sandbox.read_only]

    @property
    def writable_folders(self) -> list[Path]:
        """The folders outside the project that the user has opened to changes."""
        named = [
            *self._settings.permissions.additional_directories,
            *self._settings.sandbox.writable,
        ]
        top = Workspace(self._main.root, self._main.root)
        return [*(top.resolve(folder) for folder in named), *self._added_folders]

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

    @property
    def _denials(self) -> list[Rule]:
        """The read denials. Another session may have saved one since the last look."""
        count = len(self._settings.rules)
        if self._known_denials is None or self._known_denials[0] != count:
            found = [rule for rule in self.rules if (rule.effect, rule.tool) == ("deny", "read")]
            self._known_denials = (count, found)
        return self._known_denials[1]

    @property
    def _credentials(self) -> list[str]:
        # Undo snapshots hold copies of the files that a rule denies.
        secrets = [] if self.unconfined else self.secret_places
        return [*secrets, self._snapshots] if self._denials else secrets

    @cached_property
    def secret_places(self) -> list[str]:
        """Where credentials and transcripts are kept, existing or not."""
        from treadle.coder.access.credentials import credential_paths

        # Transcripts, prompts and output hold whatever was read or typed, in any project.
        own = ("sessions", "history", "output")
        return [*credential_paths(), *(os.path.realpath(data_dir() / name) for name in own)]

    @cached_property
    def _snapshots(self) -> str:
        return os.path.realpath(data_dir() / "undo")

    def _is_credential(self, path: str) -> bool:
        if within_any(path, self._credentials):
            return not any(within(path, folder) for folder in self._granted)
        if not path.startswith("/proc"):
            return False
        from treadle.coder.access.credentials import shows_a_process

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
