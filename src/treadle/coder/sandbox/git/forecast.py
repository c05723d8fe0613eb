"""Telling before a git command runs that it must do to a closed file what the sandbox cannot.

Treadle can put a committed version in place of another. It cannot merge two, set uncommitted
changes aside, or run a filter. Such a command would half succeed, so it asks to leave the sandbox.
"""

import os
import re
from functools import cached_property

from treadle.coder.sandbox.git import closed, rebase, versions
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.git.versions import Versions, differences
from treadle.programs import inside

_MAX_COMMITS = 50
_MAX_PATHS = 1000
_FORCES = r"--(hard|force|discard-changes)| -\w*f"
_DISCARDS = f"{_FORCES}|--autostash"
_CARRIES_ON = {"--continue", "--skip"}


class Forecast:
    """The closed files of one work tree, as they are before a command line runs."""

    def __init__(self, repository: Repository, hidden: list[str], read_only: list[str]) -> None:
        self._repository = repository
        self._hidden = hidden
        self._read_only = read_only
        self._paths = [*hidden, *read_only]

    def obstacle(
        self, subcommand: str, arguments: list[str], folder: str, *, fetched: bool
    ) -> str | None:
        """A closed file that would get in the command's way. `fetched` if refs move before it."""
        operands = _operands(arguments)
        if subcommand == "sparse-checkout":
            return min(self._index, default=None) if operands[:1] != ["list"] else None
        if subcommand == "clean":
            return min(self._cleaned(arguments, operands, folder), default=None)
        if subcommand == "stash":
            return min(self._in_a_stash(arguments, operands), default=None)
        if subcommand in ("checkout", "restore"):
            named = self._named_files(subcommand, arguments, operands, folder)
            if named is not None:
                return min(named, default=None)
        found = {path for path, version in self._index.items() if version == versions.CONFLICT}
        if "--abort" in arguments:
            staged = differences(self._head, self._index)
            return min(found | staged, default=None)
        if subcommand == "rebase" or (subcommand == "pull" and "--no-rebase" not in arguments):
            found |= self._replayed(subcommand, operands)
        # A merge that fails resets the tree, and brings the changes back from a stash.
        if subcommand in ("merge", "pull") or re.search(_DISCARDS, _line(arguments)):
            found |= self._changed_in_sight | differences(self._head, self._index)
        if subcommand == "pull" or fetched:  # what it will bring cannot be known
            found |= {path for path in self._index if self._cannot_follow(path)}
        for step in self._steps(subcommand, arguments, operands):
            base, target = map(self._at, step)
            for path in differences(base, target) & differences(self._head, target):
                if self._head.get(path) != base.get(path) or self._cannot_follow(path):
                    found.add(path)
        return min(found, default=None)

    def untracked_in_the_way(self, subcommand: str, arguments: list[str]) -> str | None:
        """A file at which git should stop. In a sparse checkout, as in the sandbox, it goes on."""
        if re.search(_FORCES, _line(arguments)) or "--" in arguments:
            return None
        root = self._repository.root
        compare = ("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=A")
        for step in self._steps(subcommand, arguments, _operands(arguments)):
            if not (self._index or self._at(step[1])):  # git has no closed file to pass over
                continue
            names = (self._repository.git(*compare, *step) or b"").split(b"\0")
            added = (f"{root}/{os.fsdecode(name)}" for name in names if name)
            present = list(filter(os.path.lexists, added))[:_MAX_PATHS]
            if found := self._untracked(present, "--exclude-standard"):
                return found[0]
        return None

    def _steps(
        self, subcommand: str, arguments: list[str], operands: list[str]
    ) -> list[tuple[str, str]]:
        """Each change that it would make: the commit that it starts from, and leads to."""
        names = ["@{-1}" if word == "-" else word for word in operands]
        if subcommand in ("switch", "checkout", "reset"):
            if subcommand == "reset" and not {"--hard", "--keep", "--merge"} & set(arguments):
                return []
            commits = [self._commit(name) or self._guessed(name) for name in names]
            return [("HEAD", commit) for commit in filter(None, commits)]
        if _CARRIES_ON & set(arguments):
            steps_left = b"\n".join(rebase.steps(self._repository.own)).decode(errors="replace")
            names = re.findall(r"(?m)^[a-z]+ ([0-9a-f]{7,})\b", steps_left)
            subcommand = "cherry-pick"
        if subcommand in ("cherry-pick", "revert"):
            walk = ("rev-list", "--no-walk", f"-{_MAX_COMMITS}", "--ignore-missing")
            picked = self._words(*walk, "--end-of-options", *names)
            pairs = [(f"{commit}^", commit) for commit in picked]
            return pairs if subcommand == "cherry-pick" else [(new, old) for old, new in pairs]
        steps = []
        if subcommand in ("merge", "rebase", "pull"):
            for commit in self._upstreams(subcommand, names):
                bases = self._words("merge-base", "HEAD", commit)
                steps.append((bases[0] if bases else "", commit))
        return steps

    def _named_files(
        self, subcommand: str, arguments: list[str], operands: list[str], folder: str
    ) -> set[str] | None:
        """Those that it would write, if it is given paths. Git passes over none of them then."""
        line = _line(arguments)
        if subcommand == "restore":
            if re.search(r" (--staged|-S) ", line) and not re.search(r" (--worktree|-W) ", line):
                return set()
            given = re.search(r" (?:--source[= ]|-s ?)(\S+)", line)
            source = given and self._commit(given[1])
        elif re.search(r" (-\w*[bBt]|--track|--orphan|--detach)\b", line) or not operands:
            return None
        else:
            source = self._commit(operands[0]) or self._guessed(operands[0])
            if operands[0] == "-" or (source and not operands[1:]):
                return None
        changed = self._changed_in_sight
        if source:
            changed = changed | differences(self._index, self._at(source))
        if any(re.search(r"^:|[*?\[$]", word) for word in operands):
            return changed
        places = [os.path.normpath(os.path.join(folder, word)) for word in operands]
        # Git would say that it knows no such file.
        unknown = [place for place in places if inside(place, self._paths)]
        changed = changed | {path for path in self._index if inside(path, unknown)}
        return {path for path in changed if inside(path, places)}

    def _cleaned(self, arguments: list[str], operands: list[str], folder: str) -> set[str]:
        """The untracked ones that it would delete. Hidden ones count as ignored."""
        line = _line(arguments)
        if re.search(r" -[a-zX]*n| --dry-run", line):
            return set()
        options = ["--directory"] if re.search(r" -[a-zX]*d", line) else []  # empty ones too
        if re.search(r" -[a-z]*[xX]", line):
            names = self._untracked(self._paths, *options)
        else:
            names = self._untracked(self._read_only, *options, "--exclude-standard")
        # Where patterns are excluded, the words cannot be told from paths.
        named = operands if operands and not re.search(r" -[a-zX]*e| --exclude", line) else ["."]
        places = [os.path.normpath(os.path.join(folder, word)) for word in named]
        return {path for path in names if inside(path, places)}

    def _untracked(self, paths: list[str], *options: str) -> list[str]:
        listing = paths and self._repository.git("ls-files", "-z", "-o", *options, "--", *paths)
        names = filter(None, (listing or b"").split(b"\0"))
        return [f"{self._repository.root}/{os.fsdecode(name).rstrip('/')}" for name in names]

    def _upstreams(self, subcommand: str, names: list[str]) -> list[str]:
        if subcommand == "pull":
            names = ["/".join(names[:2])] if names[1:] else []
        return list(filter(None, map(self._commit, names or ["@{upstream}"])))

    def _replayed(self, subcommand: str, operands: list[str]) -> set[str]:
        """What a rebase may have to merge on its way, even if its two ends agree."""
        found = set()
        for commit in self._upstreams(subcommand, operands):
            ours = f"{commit}..HEAD"
            theirs = f"HEAD..{commit}"
            changed = versions.touched(self._repository, ours, self._paths)
            if changed and not self._words("rev-list", "-1", "--merges", ours):
                changed &= versions.touched(self._repository, theirs, self._paths)
            found |= changed
        return found

    def _in_a_stash(self, arguments: list[str], operands: list[str]) -> set[str]:
        action = operands[0] if operands else "push"
        if action in ("pop", "apply", "branch"):
            name = operands[-1] if operands[1 + (action == "branch") :] else "0"
            stash = f"stash@{{{name}}}" if name.isdigit() else name
            changed = differences(self._at(f"{stash}^"), self._at(stash))
            return changed | self._at(f"{stash}^3").keys()
        if action in ("list", "show", "drop", "clear", "create", "store"):
            return set()
        found = self._changed_in_sight | differences(self._head, self._index)
        if re.search(r" -\w*[ua]| --include-untracked| --all", _line(arguments)):
            found |= set(closed.uncommitted(self._repository, self._read_only))
        return found

    def _cannot_follow(self, path: str) -> bool:
        repository = self._repository
        if self._sparse or versions.is_filtered(repository, path):
            return True
        if path in self._changed_in_sight:  # git itself refuses to overwrite it
            return False
        return not versions.is_on_disk(repository, path, self._head.get(path))

    @cached_property
    def _sparse(self) -> bool:
        return closed.is_sparse(self._repository)

    @cached_property
    def _index(self) -> Versions:
        return versions.in_index(self._repository, self._paths)[0]

    @cached_property
    def _head(self) -> Versions:
        return self._at("HEAD")

    @cached_property
    def _changed_in_sight(self) -> set[str]:
        """The tracked, read-only files with changes. Git does not see those of hidden ones."""
        changed = closed.uncommitted(self._repository, self._read_only)
        return {path for path in changed if path in self._index and not inside(path, self._hidden)}

    def _at(self, name: str) -> Versions:
        return versions.in_commit(self._repository, name, self._paths) or {}

    def _commit(self, name: str) -> str | None:
        found = self._words("rev-parse", "-q", "--verify", "--end-of-options", f"{name}^{{commit}}")
        return found[0] if found else None

    def _guessed(self, name: str) -> str | None:
        """A remote's branch, as git takes it when there is no local one of that name."""
        found = self._words("for-each-ref", "--format=%(objectname)", f"refs/remotes/*/{name}")
        return found[0] if found else None

    def _words(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._repository.git(*arguments) or b"").split()


def _operands(arguments: list[str]) -> list[str]:
    return [word for word in arguments if word == "-" or not word.startswith("-")]


def _line(arguments: list[str]) -> str:
    return f" {' '.join(arguments)} "
