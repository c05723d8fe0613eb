"""A project's worktrees: making them, listing them, merging them and removing them."""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec import Struct

from treadle.coder.places import data_dir, project_key
from treadle.coder.worktrees.git import Git
from treadle.coder.worktrees.merging import MergeReport, listed, merge_back
from treadle.coder.worktrees.worktree import Worktree
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.llm.text import escape_surrogates

_NAME = r"\w[\w.-]{0,63}"


class WorktreeLease(Struct):
    """A subagent's use of a worktree."""

    path: Path
    branch: str
    left_out: int  # files with uncommitted changes where it was made from
    summary: str = ""  # once it is given back: what became of it, for the parent
    kept: bool = True


class Worktrees:
    """The worktrees that Treadle made of one project. Get it with `worktrees_of`."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = Path(os.path.realpath(data_dir())) / "worktrees" / project_key(root)
        # Git reads every worktree's files when it adds one, and fails on a half-made one.
        self._changing = asyncio.Lock()

    async def aclose(self) -> None:
        """Nothing is held between calls."""

    @contextlib.asynccontextmanager
    async def lend(self, origin: Path, message: str) -> AsyncIterator[WorktreeLease]:
        """A new worktree at the HEAD of `origin`, which is the project or another worktree.

        Afterwards what was left in it is committed with `message`. It is removed if it has no work.
        """
        git = await self.git_in(origin)
        base = await _head(git)
        worktree = await self.named(f"task-{os.urandom(4).hex()}")
        lease = WorktreeLease(worktree.path, worktree.branch, len(await git.status("-unormal")))
        worktree.path.mkdir(parents=True)
        with worktree.claimed():
            await self._fill(worktree, base)
            try:
                yield lease
            finally:
                try:
                    await self._take_back(worktree, lease, base, message)
                except (TreadleError, OSError) as error:
                    why = describe_error(error)
                    lease.summary = f"Its work is in {lease.path}, and may be uncommitted: {why}"
                lease.summary = escape_surrogates(lease.summary)

    @contextlib.asynccontextmanager
    async def enter(self, name: str, origin: Path) -> AsyncIterator[tuple[Worktree, bool]]:
        """Hold the worktree `name`, made at the HEAD of `origin` unless it or its branch exists.

        Yields it, and whether it is new. It is kept afterwards.
        """
        worktree = await self.named(name)
        base = await _head(await self.git_in(origin))
        worktree.path.mkdir(parents=True, exist_ok=True)
        own = worktree.git_folder
        # With no index, the process that made it was killed before any file was checked out.
        is_empty = not any(worktree.path.iterdir())
        is_new = is_empty or not (own and (own / "index").exists())
        if not (own or is_empty):
            raise TreadleError(
                f"git no longer knows the worktree {worktree.path}, which still has files. "
                "Move them away, or choose another name"
            )
        with worktree.claimed(shared=True):
            if is_new:
                await self._fill(worktree, base)
            yield worktree, is_new

    async def named(self, name: str) -> Worktree:
        """The worktree of this name, whether it exists or not."""
        if not re.fullmatch(_NAME, name) or ".." in name or name.endswith((".", ".lock")):
            raise ConfigError(
                f"{name!r} cannot name a worktree: use up to 64 letters, digits, '-', '_' and '.'"
            )
        return Worktree(self._folder / name, await self._common(), self._root)

    async def find(self, name: str) -> Worktree:
        """The existing worktree with this name or branch. Raises `TreadleError`."""
        worktrees = await self.existing()
        for worktree in worktrees:
            if name in (worktree.name, worktree.branch):
                return worktree
        known = ", ".join(worktree.name for worktree in worktrees) or "none"
        raise TreadleError(f"there is no worktree {name!r}. Known worktrees: {known}")

    async def existing(self) -> list[Worktree]:
        """Those of sessions, subagents and best-of attempts alike."""
        if not os.path.lexists(self._root / ".git"):
            return []
        common = await self._common()
        paths = sorted(path for path in self._folder.glob("*") if path.is_dir())
        return [Worktree(path, common, self._root) for path in paths]

    async def git_in(self, root: Path) -> Git:
        """Git for the project's own checkout, or for one of its worktrees."""
        common = await self._common()
        if root == self._root:
            return await Git(root).disarm()
        return await Worktree(root, common, self._root).git()

    async def merge(self, name: str, message: str = "") -> MergeReport:
        """Commit a worktree's changes with `message`, and merge its branch into the checkout.

        On a conflict the checkout is left exactly as it was, and the report names the files.
        """
        worktree = await self.find(name)
        with worktree.claimed(shared=True):
            async with self._changing:
                return await merge_back(worktree, await self.git_in(self._root), message)

    async def discard(self, worktree: Worktree) -> None:
        """Remove a worktree and its branch, whatever they hold and whoever has claimed them."""
        async with self._changing:
            await worktree.remove()

    async def listing(self) -> str:
        """Each worktree with the work that it holds, for a person."""
        rows = []
        for worktree in await self.existing():
            try:
                with worktree.claimed():
                    state = str(await worktree.work())
            except TreadleError as error:
                state = str(error)
            rows.append(f"{worktree.name}: {state}\n  branch {worktree.branch}, in {worktree.path}")
        return "\n".join(rows) or "There are no worktrees."

    async def remove(self, name: str | None, force: bool) -> str:
        """One worktree, or with no `name` all that hold no work. `force` discards work."""
        if name is not None:
            return await self._remove(await self.find(name), force)
        lines = []
        for worktree in await self.existing():
            try:
                lines.append(await self._remove(worktree, force=False))
            except TreadleError as error:
                lines.append(f"Kept: {error}")
        return "\n".join(lines) or "There are no worktrees."

    async def _remove(self, worktree: Worktree, force: bool) -> str:
        with worktree.claimed():
            if not force and (work := await worktree.work()):
                raise TreadleError(
                    f"{worktree.name} has {work}. Merge {worktree.branch}, or discard it with "
                    f"/worktrees remove {worktree.name} --force"
                )
            await self.discard(worktree)
        return f"Removed {worktree.name}."

    async def _common(self) -> Path:
        if not os.path.lexists(self._root / ".git"):
            raise TreadleError("a worktree needs a git repository, and this project is not one")
        common = (self._root / await Git(self._root)("rev-parse", "--git-common-dir")).resolve()
        self._adopt_after_a_move(common)
        return common

    def _adopt_after_a_move(self, common: Path) -> None:
        """When a project's folder is renamed, its worktrees are left pointing at the old place."""
        for pointer in common.glob("worktrees/*/gitdir"):
            with contextlib.suppress(OSError):
                old = Path(os.fsdecode(pointer.read_bytes()).strip()).parent
                new = self._folder / old.name
                if old.parent.parent != self._folder.parent:
                    continue  # it is not one of Treadle's
                here = old if old.exists() else new  # a kill may have cut an adoption short
                link = os.fsdecode((here / ".git").read_bytes()).removeprefix("gitdir:").strip()
                if not (here / link).exists() and Path(link).name == pointer.parent.name:
                    new.parent.mkdir(parents=True, exist_ok=True)
                    here.rename(new)
                    pointer.write_bytes(os.fsencode(f"{new / '.git'}\n"))
                    (new / ".git").write_bytes(os.fsencode(f"gitdir: {pointer.parent}\n"))

    async def _fill(self, worktree: Worktree, base: str) -> None:
        git = Git(self._root)
        has_branch = bool(await git.ask("rev-parse", "--verify", "-q", worktree.ref))
        path = str(worktree.path)
        where = (path, worktree.branch) if has_branch else ("-b", worktree.branch, path, base)
        try:
            async with self._changing:
                if not (worktree.path / ".git").exists():
                    if stale := worktree.git_folder:  # its folder was deleted by hand
                        shutil.rmtree(stale)
                    await git("worktree", "add", "--no-checkout", *where)
            await (await worktree.git())("read-tree", "--reset", "-u", "HEAD")
        except BaseException:
            with contextlib.suppress(TreadleError):
                await worktree.remove(keep_branch=has_branch)
            raise

    async def _take_back(
        self, worktree: Worktree, lease: WorktreeLease, base: str, message: str
    ) -> None:
        await worktree.commit(message)
        changed = await worktree.changed_since(base)
        work = await worktree.work()
        lines = []
        if changed:
            lines += [
                f"Its changes are committed on the branch {worktree.branch}:{listed(changed)}",
                f"Review them with `git diff HEAD...{worktree.branch}`, and merge them with "
                f"`git merge {worktree.branch}`.",
            ]
        if work.loose:
            lines.append(f"These were left uncommitted:{listed(work.loose)}")
        if changed or work:
            lines.append(f"Its worktree is kept, with {work}, in {shlex.quote(str(lease.path))}.")
        else:
            await self.discard(worktree)
            lease.kept = False
            lines.append("It changed no files, so its worktree was removed.")
        if lease.left_out:
            lines.append(
                f"It started from HEAD, without your uncommitted changes ({lease.left_out} paths)."
            )
        lease.summary = "\n".join(lines)


async def _head(git: Git) -> str:
    if not (commit := await git.ask("rev-parse", "--verify", "-q", "HEAD^{commit}")):
        raise TreadleError("a worktree needs a commit to start from, and there is none yet")
    return commit
