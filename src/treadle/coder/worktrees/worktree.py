"""One worktree, on a branch of its own. Git holds all that is known about it."""

import asyncio
import contextlib
import fcntl
import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from treadle.coder.worktrees.git import Git, GitError, nul_separated
from treadle.errors import TreadleError

#: Ignored files are work too, unless they are in one of these.
CACHES = frozenset(
    """__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .venv .coverage
    node_modules .gradle .DS_Store""".split()  # noqa: SIM905
)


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
    """A folder below Treadle's data directory, and its branch `treadle/NAME`."""

    def __init__(self, path: Path, common: Path, checkout: Path) -> None:
        self.path = path
        self.name = path.name
        self.branch = f"treadle/{self.name}"
        self.ref = f"refs/heads/{self.branch}"
        self.checkout = checkout  #: the root of the project that it was made from
        self._common = common  # the repository's .git folder

    @property
    def git_folder(self) -> Path | None:
        """Where git keeps its HEAD and index. None if git does not know the worktree.

        That folder is not always named like the worktree: git adds a number to a name in use.
        """
        for pointer in self._common.glob("worktrees/*/gitdir"):
            with contextlib.suppress(OSError):
                target = pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")
                if os.path.normpath(target) == str(self.path / ".git"):
                    return pointer.parent
        return None

    async def git(self) -> Git:
        """An agent may have pointed the `.git` file elsewhere, so every place is spelled out."""
        if (own := self.git_folder) is None:
            raise GitError(f"git no longer knows the worktree {self.path}")
        places = {"GIT_DIR": own, "GIT_COMMON_DIR": self._common, "GIT_WORK_TREE": self.path}
        return await Git(self.path, **places).disarm()

    @contextlib.contextmanager
    def claimed(self, *, shared: bool = False) -> Iterator[None]:
        """Keeps every process from removing it. Raises `TreadleError` if it is in use.

        Several `shared` claims can hold at once.
        """
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(
                    descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
                )
            except BlockingIOError:
                raise TreadleError(f"an agent is working in {self.name}") from None
            yield
        finally:
            os.close(descriptor)

    @property
    def in_use(self) -> bool:
        """Whether some process has claimed it."""
        try:
            with self.claimed():
                return False
        except TreadleError:
            return True
        except FileNotFoundError:
            return False

    async def commit(self, message: str) -> None:
        """Commit to the branch what can be committed faithfully, and leave the rest in place."""
        git = await self.git()
        in_conflict = await git("ls-files", "--unmerged")
        if in_conflict or await git.ask("symbolic-ref", "-q", "HEAD") != self.ref:
            return
        # `git add` would run git inside nested repositories, which status lists with a slash.
        paths = [path for _, path in await git.status("-uall") if not path.endswith("/")]
        filtered = await git.filtered(paths)  # with its filter off, it would be stored wrongly
        listed = nul_separated(path for path in paths if path not in filtered)
        await git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", input=listed)
        tip = await git("rev-parse", self.ref)
        tree = await git("write-tree")
        merged = await git.ask("rev-parse", "-q", "--verify", "MERGE_HEAD")
        if merged or tree != await git("rev-parse", f"{tip}^{{tree}}"):
            new = await git.commit_tree(tree, message, tip, *filter(None, [merged]))
            await git("update-ref", "--no-deref", self.ref, new, tip)
        if merged:
            await git("merge", "--quit")

    async def changed_since(self, base: str) -> list[str]:
        """The files that the branch changes, each after git's letter for how."""
        compare = ("diff-tree", "-r", "-z", "--no-renames", "--name-status", base, self.ref)
        fields = await (await self.git()).names(*compare)
        return [f"{how} {path}" for how, path in zip(fields[::2], fields[1::2], strict=True)]

    async def work(self) -> Work:
        """What removing it would lose. A file that the checkout also has, unchanged, is not."""
        git = await self.git()
        others = ("--not", f"--exclude={self.branch}", "--branches", "--remotes", "--tags")
        tips = ("--ignore-missing", "HEAD", self.ref, *others, "main-worktree/HEAD")
        commits = int(await git("rev-list", "--count", *tips))
        status = await git.status("-uall", "--ignored=matching")
        filtered = await git.filtered([path for code, path in status if code == " M"])
        loose = []
        for code, path in status:
            is_cache = code == "!!" and not CACHES.isdisjoint(path.split("/"))
            may_be_copy = code == "!!" or path in filtered
            if not (is_cache or (may_be_copy and await asyncio.to_thread(self._is_copy, path))):
                loose.append(path)
        loose += [
            f"{path}/" for path in await git.submodules() if any((self.path / path).glob("*"))
        ]
        return Work(commits, loose)

    async def remove(self, *, keep_branch: bool = False) -> None:
        """With its branch, whatever they hold."""
        own = self.git_folder
        try:
            await asyncio.to_thread(shutil.rmtree, self.path)
        except OSError as error:
            raise TreadleError(f"cannot remove {self.name}: {error}") from error
        if own:
            shutil.rmtree(own, ignore_errors=True)
        if not keep_branch:
            with contextlib.suppress(GitError):  # it is gone already, or checked out elsewhere
                await Git(self._common, GIT_DIR=self._common)("branch", "-D", self.branch)

    def _is_copy(self, path: str) -> bool:
        top = self.path / path
        files = [each for each in (top, *top.rglob("*")) if not each.is_dir()]
        try:
            twins = ((file, self.checkout / file.relative_to(self.path)) for file in files)
            return all(filecmp.cmp(file, twin, shallow=False) for file, twin in twins)
        except OSError:
            return False
