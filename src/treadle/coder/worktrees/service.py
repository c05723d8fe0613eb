"""A project's worktrees: lending one to a child, listing them, and removing them."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import AsyncIterator
from pathlib import Path

from msgspec import Struct

from treadle.coder.places import data_dir, project_key
from treadle.coder.worktrees.git import Git
from treadle.coder.worktrees.worktree import Worktree
from treadle.errors import TreadleError, describe_error
from treadle.llm.text import escape_surrogates

MAX_NAMED_FILES = 50


class WorktreeLease(Struct):
    path: Path
    branch: str
    left_out: int  # files with uncommitted changes where it was made from
    summary: str = ""  # once it is given back: what became of it, for the parent
    kept: bool = True


class Worktrees:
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
        common = await self._common()
        git = await (
            Git(origin).disarm() if origin == self._root else Worktree(origin, common).git()
        )
        if not (base := await git.ask("rev-parse", "--verify", "-q", "HEAD^{commit}")):
            raise TreadleError("a worktree needs a commit to start from, and there is none yet")
        worktree = Worktree(self._folder / f"task-{os.urandom(4).hex()}", common)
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

    async def listing(self) -> str:
        rows = []
        for worktree in await self._existing():
            try:
                with worktree.claimed():
                    state = str(await worktree.work())
            except TreadleError as error:
                state = str(error)
            rows.append(f"{worktree.name}: {state}\n  branch {worktree.branch}, in {worktree.path}")
        return "\n".join(rows) or "There are no worktrees."

    async def remove(self, name: str | None, force: bool) -> str:
        """One worktree, or with no `name` all that hold no work. `force` discards work."""
        worktrees = await self._existing()
        if name is None:
            lines = []
            for worktree in worktrees:
                try:
                    lines.append(await self._remove(worktree, force=False))
                except TreadleError as error:
                    lines.append(f"Kept: {error}")
            return "\n".join(lines) or "There are no worktrees."
        for worktree in worktrees:
            if name in (worktree.name, worktree.branch):
                return await self._remove(worktree, force)
        known = ", ".join(worktree.name for worktree in worktrees) or "none"
        raise TreadleError(f"there is no worktree {name!r}. Known worktrees: {known}")

    async def _remove(self, worktree: Worktree, force: bool) -> str:
        with worktree.claimed():
            if not force and (work := await worktree.work()):
                raise TreadleError(
                    f"{worktree.name} has {work}. Merge {worktree.branch}, or discard it with "
                    f"/worktrees remove {worktree.name} --force"
                )
            async with self._changing:
                await worktree.remove()
        return f"Removed {worktree.name}."

    async def _common(self) -> Path:
        if not os.path.lexists(self._root / ".git"):
            raise TreadleError("a worktree needs a git repository, and this project is not one")
        return (self._root / await Git(self._root)("rev-parse", "--git-common-dir")).resolve()

    async def _existing(self) -> list[Worktree]:
        if not (paths := sorted(self._folder.glob("task-*"))):
            return []
        common = await self._common()
        return [Worktree(path, common) for path in paths]

    async def _fill(self, worktree: Worktree, base: str) -> None:
        add = ("worktree", "add", "--no-checkout", "-b", worktree.branch, str(worktree.path), base)
        try:
            async with self._changing:
                await Git(self._root)(*add)
            await (await worktree.git())("read-tree", "--reset", "-u", "HEAD")
        except BaseException:
            with contextlib.suppress(TreadleError):
                await worktree.remove()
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
                f"Its changes are committed on the branch {worktree.branch}:{_some(changed)}",
                f"Review them with `git diff HEAD...{worktree.branch}`, and merge them with "
                f"`git merge {worktree.branch}`.",
            ]
        if work.loose:
            lines.append(f"These were left uncommitted:{_some(work.loose)}")
        if changed or work:
            lines.append(f"Its worktree is kept, with {work}, in {shlex.quote(str(lease.path))}.")
        else:
            async with self._changing:
                await worktree.remove()
            lease.kept = False
            lines.append("It changed no files, so its worktree was removed.")
        if lease.left_out:
            lines.append(
                f"It started from HEAD, without your uncommitted changes ({lease.left_out} paths)."
            )
        lease.summary = "\n".join(lines)


def _some(lines: list[str]) -> str:
    more = [f"and {len(lines) - MAX_NAMED_FILES} more"] if lines[MAX_NAMED_FILES:] else []
    return "".join(f"\n  {line}" for line in [*lines[:MAX_NAMED_FILES], *more])
