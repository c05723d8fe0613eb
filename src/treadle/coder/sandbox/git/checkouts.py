"""Whether git put a version of an agent's settings in place, as when it switches branches.

Such a change stays, so that the tree matches the branch. It grants nothing, since trust is pinned
to content. A command that sets out to imitate git can pass this test, so the user is always told.
"""

import os

from treadle.coder.sandbox.git import versions
from treadle.coder.sandbox.git.lines import COMBINING, runs_git
from treadle.coder.sandbox.git.repository import Repository

_COMMITS_SEARCHED = 50


class Checkouts:
    """The agents' settings in a repository, as git had them before a command."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._indexed: tuple[object, versions.Versions] = (None, {})
        self._position = versions.Position()

    def begin(self, paths: list[str]) -> None:
        """Remember which files at and below these paths are in the index."""
        repository = self._repository
        key = (repository.index_stamp, paths)
        if key != self._indexed[0]:
            self._indexed = (key, versions.in_index(repository, paths)[0] if paths else {})
        self._position = versions.position(repository) if paths else versions.Position()

    def is_gits(self, path: str, line: str, since_ns: int) -> bool:
        """Whether `path`, or its absence, is as in the index, and was not made up just now."""
        repository = self._repository
        version = versions.in_index(repository, [path])[0].get(path)
        steps = versions.steps_since(repository, self._position)
        merged = runs_git(line, f"{COMBINING}|stash") or any(
            _changed_since(f"{repository.own}/{name}", since_ns)
            for name in ("ORIG_HEAD", "AUTO_MERGE")
        )
        if not os.path.lexists(path):
            if version or not self._was_tracked(path, steps):
                return False
            return merged or _was_absent(repository, path, since_ns)
        if version is None or os.path.islink(path) or not os.path.isfile(path):
            return False
        if version == versions.CONFLICT:
            return True
        if not versions.is_on_disk(repository, path, version):
            return False
        fetched = _changed_since(f"{repository.own}/FETCH_HEAD", since_ns)
        return merged or fetched or not _is_new(repository, version[1], since_ns)

    def _was_tracked(self, path: str, steps: list[tuple[str, str, str]]) -> bool:
        """Before the command, or since: in a stash, or in a commit that was checked out."""
        if path in self._indexed[1]:
            return True
        commits = list(dict.fromkeys(["stash^3", *(c for step in steps for c in step[:2])]))
        recent = commits[:_COMMITS_SEARCHED]
        return any(versions.in_commit(self._repository, commit, [path]) for commit in recent)


def _was_absent(repository: Repository, path: str, since_ns: int) -> bool:
    """Whether the newest commit of this branch that was there before lacks the file."""
    commits = (repository.git("rev-list", f"-{_COMMITS_SEARCHED}", "HEAD") or b"").split()
    old = next((commit for commit in commits if not _is_new(repository, commit, since_ns)), None)
    return old is not None and repository.git("ls-tree", old.decode(), "--", path) == b""


def _is_new(repository: Repository, name: bytes, since_ns: int) -> bool:
    text = name.decode()
    return _changed_since(f"{repository.common}/objects/{text[:2]}/{text[2:]}", since_ns)


def _changed_since(path: str, since_ns: int) -> bool:
    try:
        return os.lstat(path).st_ctime_ns >= since_ns
    except OSError:
        return False
