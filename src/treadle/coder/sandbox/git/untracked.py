"""Saving the untracked files that git overwrites in a sparse checkout, as the sandbox's may be.

Elsewhere git stops at such a file. `forecast` sees most of these cases coming, but not what a pull
will bring, or what a script does.
"""

import os

from treadle.coder.sandbox.git import versions
from treadle.coder.sandbox.git.lines import MOVING, runs_git
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.watch import Watch
from treadle.programs import inside

MAX_REMEMBERED = 2000


class Untracked:
    """A work tree's untracked files, as they were before a command."""

    def __init__(self, repository: Repository, closed: list[str]) -> None:
        """Git passes over the `closed` paths, and no copy may be made of a hidden one."""
        self._repository = repository
        listing = repository.git("ls-files", "-z", "--others", "--exclude-standard") or b""
        names = [os.fsdecode(name) for name in listing.split(b"\0")]
        # A name with a slash at its end is a repository. A crowd of files is usually far down.
        files = sorted((n for n in names if n and n[-1] != "/"), key=lambda n: n.count("/"))
        paths = [f"{repository.root}/{name}" for name in files[:MAX_REMEMBERED]]
        paths = [path for path in paths if not inside(path, closed)]
        self._position = versions.position(repository)
        self._watch = Watch(paths, [repository.root])

    def rescue(self, line: str) -> list[str]:
        """Keep a copy of each that git has replaced with a tracked one. Returns what to tell."""
        changed = [path for path in self._watch.changed() if path in self._watch.entries]
        tracked = list(versions.in_index(self._repository, changed)[0]) if changed else []
        notes = [
            f"Git replaced the untracked {path} with a tracked file, where outside the sandbox it "
            f"may have stopped: {self._watch.keep_original(path).outcome}."
            for path in self._brought_by_git(tracked, line)
        ]
        for path in tracked:  # while a job runs, this is called again and again
            self._watch.entries.pop(path, None)
        return notes

    def _brought_by_git(self, paths: list[str], line: str) -> list[str]:
        """Those of these files that the command did not change and add itself."""
        brought: list[str] = []
        steps = versions.steps_since(self._repository, self._position) if paths else []
        for _, commit, action in steps:
            present = (paths and versions.in_commit(self._repository, commit, paths)) or {}
            brought += [] if action.startswith("commit") else present
            paths = [path for path in paths if path not in present]
        # The rest are only in the index, as after a merge that has not been committed.
        return brought + (paths if runs_git(line, MOVING) and not runs_git(line, "add") else [])
