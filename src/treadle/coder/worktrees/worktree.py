"""One child's checkout, on a branch of its own. Git holds all that is known about it."""

import asyncio
import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from treadle.coder.worktrees.git import Git, GitError
from treadle.errors import TreadleError

#: Ignored files are work too, unless they are in one of these.
_CACHES = frozenset(
    """__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .venv .coverage
    node_modules .gradle .DS_Store""".split()  # noqa: SIM905
)
_SUBMODULE_MODE = "160000"


class Work(Struct, frozen=True):
    """What would be lost with a worktree and its branch."""

    commits: int  # that no other branch has
    loose: list[str]  # changes that are not committed, ignored files and nested repositories

    def __bool__(self) -> bool:
        return bool(self.commits or self.loose)

    def __str__(self) -> str:
        counts = ((self.commits, "unmerged commit"), (len(self.loose), "uncommitted file"))
        parts = [f"{n} {what}{'s' * (n > 1)}" for n, what in counts if n]
        return " and ".join(parts) or "no unmerged work"


class Worktree:
    def __init__(self, path: Path, common: Path) -> None:
        self.path = path
        self.name = path.name
        self.branch = f"treadle/{self.name}"
        self._ref = f"refs/heads/{self.branch}"
        self._common = common  # the repository's .git folder
        self._own = common / "worktrees" / self.name

    async def git(self) -> Git:
        """A child may have pointed the `.git` file elsewhere, so every place is spelled out."""
        places = {"GIT_DIR": self._own, "GIT_COMMON_DIR": self._common, "GIT_WORK_TREE": self.path}
        return await Git(self.path, **places).disarm()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps every process from removing it. Raises `TreadleError` if it is in use."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TreadleError(f"an agent is working in {self.name}") from None
            yield
        finally:
            os.close(descriptor)

    async def commit(self, message: str) -> None:
        """Commit to the branch what can be committed faithfully, and leave the rest in place."""
        git = await self.git()
        in_conflict = await git("ls-files", "--unmerged")
        if in_conflict or await git.ask("symbolic-ref", "-q", "HEAD") != self._ref:
            return
        # `git add` would run git inside nested repositories, which status lists with a slash.
        paths = [path for _, path in await git.status("-uall") if not path.endswith("/")]
        if paths and git.filters:  # without its filter, a file would be stored in the wrong form
            facts = await git.names("check-attr", "-z", "--stdin", "filter", input=_listed(paths))
            paths = [
                p for p, f in zip(facts[::3], facts[2::3], strict=True) if f not in git.filters
            ]
        update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        await git(*update, input=_listed(paths))
        tip = await git("rev-parse", self._ref)
        tree = await git("write-tree")
        if tree != await git("rev-parse", f"{tip}^{{tree}}"):
            known = await git.ask("var", "GIT_COMMITTER_IDENT")
            author = (
                () if known else ("-c", "user.name=Treadle", "-c", "user.email=treadle@invalid")
            )
            new = await git(*author, "commit-tree", "--no-gpg-sign", "-p", tip, tree, input=message)
            await git("update-ref", "--no-deref", self._ref, new, tip)

    async def changed_since(self, base: str) -> list[str]:
        """The files that the branch changes, each after git's letter for how."""
        compare = ("diff-tree", "-r", "-z", "--no-renames", "--name-status", base, self._ref)
        fields = await (await self.git()).names(*compare)
        return [f"{how} {path}" for how, path in zip(fields[::2], fields[1::2], strict=True)]

    async def work(self) -> Work:
        git = await self.git()
        others = ("--not", f"--exclude={self.branch}", "--branches", "--remotes", "--tags")
        tips = ("--ignore-missing", "HEAD", self._ref, *others, "main-worktree/HEAD")
        commits = int(await git("rev-list", "--count", *tips))
        loose = [
            path
            for code, path in await git.status("-uall", "--ignored=matching")
            if code != "!!" or _CACHES.isdisjoint(path.split("/"))
        ]
        entries = await git.names("ls-files", "--stage", "-z")
        submodules = [e.partition("\t")[2] for e in entries if e.startswith(_SUBMODULE_MODE)]
        loose += [f"{path}/" for path in submodules if any((self.path / path).glob("*"))]
        return Work(commits, loose)

    async def remove(self) -> None:
        """With its branch, whatever they hold."""
        try:
            await asyncio.to_thread(shutil.rmtree, self.path)
        except OSError as error:
            raise TreadleError(f"cannot remove {self.name}: {error}") from error
        shutil.rmtree(self._own, ignore_errors=True)
        with contextlib.suppress(GitError):  # it is gone already, or checked out elsewhere
            await Git(self._common, GIT_DIR=self._common)("branch", "-D", self.branch)


def _listed(paths: list[str]) -> str:
    return "".join(f"{path}\0" for path in paths)
