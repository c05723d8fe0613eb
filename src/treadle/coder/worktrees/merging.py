"""Bringing a worktree's work back: its branch is merged into the checkout, whole or not at all."""

from typing import Literal

from msgspec import Struct

from treadle.coder.worktrees.git import Git, GitError
from treadle.coder.worktrees.trees import ConflictError, changed_entries, merge_trees
from treadle.coder.worktrees.worktree import Worktree
from treadle.errors import TreadleError
from treadle.llm.text import escape_surrogates

MAX_NAMED_FILES = 50
_UNFINISHED = ("MERGE_HEAD", "rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class MergeReport(Struct, frozen=True, kw_only=True):
    """What came of a merge. Unless `outcome` is `merged`, the checkout is as it was."""

    #: `conflict` is with the checkout's commits; `blocked`, with its uncommitted files.
    outcome: Literal["merged", "nothing", "conflict", "blocked"]
    worktree: str
    branch: str
    into: str  # the checkout's branch, or its commit if it is on none
    files: list[str] = []  # those that the merge changed
    conflicts: list[str] = []
    left: list[str] = []  # what could not be committed, and is only in the worktree

    @property
    def ok(self) -> bool:
        """Whether the checkout now has all of the branch."""
        return self.outcome in ("merged", "nothing")

    @property
    def text(self) -> str:
        """The report, for a person."""
        safe = f"Nothing was merged. The work is safe on {self.branch}."
        text = {
            "merged": f"Merged {self.branch} into {self.into}:{listed(self.files)}",
            "nothing": f"{self.into} already has all that is on {self.branch}.",
            "conflict": f"{self.branch} conflicts with {self.into} in:{listed(self.conflicts)}\n"
            f"{safe} Run `git merge {self.into}` in the worktree, resolve them, and merge again.",
            "blocked": "The checkout has uncommitted changes that the merge would overwrite:"
            f"{listed(self.conflicts)}\n{safe} Commit or move them, and merge again.",
        }[self.outcome]
        if self.left:
            text += f"\nThese could not be committed, and stay in the worktree:{listed(self.left)}"
        return escape_surrogates(text)


async def merge_back(worktree: Worktree, checkout: Git, message: str) -> MergeReport:
    """Commit what the worktree holds, then merge the branch that it is on."""
    git = await worktree.git()
    await _require_settled(worktree, git, checkout)
    await worktree.commit(f"{message.strip() or f'Work from the worktree {worktree.name}'}\n")
    branch = await git.ask("symbolic-ref", "-q", "--short", "HEAD") or worktree.name
    ours = await checkout("rev-parse", "HEAD")
    theirs = await git("rev-parse", "HEAD")
    into = await checkout.ask("symbolic-ref", "-q", "--short", "HEAD") or ours[:12]
    left = [path for _, path in await git.status("-unormal")]
    copies = await git.filtered(left) - set((await worktree.work()).loose)
    left = [path for path in left if path not in copies]

    def report(
        outcome: Literal["merged", "nothing", "conflict", "blocked"], **paths: list[str]
    ) -> MergeReport:
        return MergeReport(
            outcome=outcome, worktree=worktree.name, branch=branch, into=into, left=left, **paths
        )

    base = await checkout("merge-base", ours, theirs)
    if base == theirs:
        return report("nothing")
    try:
        merged = theirs if base == ours else await _merge_commit(checkout, base, theirs, branch)
    except ConflictError as error:
        return report("conflict", conflicts=error.paths)
    files = list(await changed_entries(checkout, ours, merged))
    if filtered := await checkout.filtered(files):
        raise TreadleError(
            f"{min(filtered)} needs a git filter, which Treadle does not run. The work is "
            f"committed: run `git merge {branch}` in the checkout"
        )
    if blocked := _overlap(files, await checkout.status("-uall", "--ignored=matching"), checkout):
        return report("blocked", conflicts=blocked)
    forward = ("merge", "-q", "--ff-only", "--no-overwrite-ignore", "--no-autostash")
    await checkout(*forward, "--no-verify-signatures", merged)
    return report("merged", files=files)


async def _require_settled(worktree: Worktree, git: Git, checkout: Git) -> None:
    for marker in _UNFINISHED:
        if (checkout.folder / await checkout("rev-parse", "--git-path", marker)).exists():
            raise TreadleError("the checkout is in the middle of a merge or a rebase: finish that")
    if unmerged := await git.names("diff-files", "-z", "--name-only", "--diff-filter=U"):
        raise TreadleError(
            f"{worktree.name} has unresolved conflicts: resolve and `git add` {unmerged[0]} first"
        )


async def _merge_commit(checkout: Git, base: str, theirs: str, branch: str) -> str:
    """Merge without touching a file, so that a conflict or a kill leaves nothing half done."""
    try:
        command = ("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z")
        tree = (await checkout.names(*command, "HEAD", theirs))[0]
    except GitError as error:
        if error.status == 1 and error.output:
            raise ConflictError(list(filter(None, error.output.split("\0")[1:]))) from None
        # Before 2.38 git has no such merge. Ours does not follow renames, but is as safe.
        tree = await merge_trees(checkout, base, "HEAD", theirs)
    return await checkout.commit_tree(tree, f"Merge branch '{branch}'\n", "HEAD", theirs)


def _overlap(files: list[str], status: list[tuple[str, str]], checkout: Git) -> list[str]:
    """Status lists an ignored folder as one entry, which counts only for the files that it has."""
    dirty = {path for _, path in status}
    folders = tuple(path for path in dirty if path.endswith("/"))
    return [
        path
        for path in files
        if path in dirty or (path.startswith(folders) and (checkout.folder / path).exists())
    ]


def listed(paths: list[str]) -> str:
    """An indented line for each of the first paths, to follow a colon."""
    more = [f"and {len(paths) - MAX_NAMED_FILES} more"] if paths[MAX_NAMED_FILES:] else []
    return "".join(f"\n  {path}" for path in [*paths[:MAX_NAMED_FILES], *more])
