"""What a review is about: uncommitted changes, a branch, a commit or a range, as a diff."""

import os

from msgspec import Struct

from treadle.coder.access import Access
from treadle.coder.session import CodingSession
from treadle.coder.undo import Undo
from treadle.coder.worktrees import worktrees_of
from treadle.coder.worktrees.copying import filtered_files
from treadle.coder.worktrees.git import Git
from treadle.coder.worktrees.trees import changed_entries, snapshot
from treadle.errors import ConfigError
from treadle.llm.text import escape_surrogates

_MAIN_BRANCHES = ("main", "master", "trunk", "develop")
_CONTEXT_LINES = "-U10"


class Changes(Struct, frozen=True):
    """A change to review."""

    title: str  # such as "the branch topic, against main"
    diff: str
    focus: str = ""  # what the person wants looked at
    on_disk: bool = True  # the files are as the diff leaves them


async def changes_for(session: CodingSession, arguments: str) -> Changes:
    """Raises `ConfigError` for an unknown revision. Files that may not be read are left out."""
    if not os.path.lexists(session.workspace.root / ".git"):
        return Changes(
            "this session's changes", await session.get(Undo).diff(for_model=True), arguments
        )
    git = await worktrees_of(session.project).git_in(session.workspace.root)
    access = session.get(Access)
    workspace = session.workspace
    head = await _commit(git, "HEAD") or await git("mktree")  # the empty tree, before any commit
    # With its filter off, each file under Git LFS or git-crypt would seem to have changed.
    filtered = {workspace.root / path for path in await filtered_files(git)}
    files = await snapshot(git, head, lambda p: p not in filtered and access.readable(p, workspace))
    first, *rest = arguments.split(None, 1) or [""]
    focus = "".join(rest)
    if not (found := await _named(git, first, files)):
        if first and (not rest or ".." in first):
            raise ConfigError(f"there is no branch or commit {first!r}")
        found = await _current_work(git, head, files)
        focus = arguments
    title, old, new = found
    changed = await changed_entries(git, old, new)
    hidden = [path for path in changed if not access.readable(workspace.root / path, workspace)]
    excluded = [f":(top,literal,exclude){path}" for path in hidden]
    diff = await git.diff(old, new, _CONTEXT_LINES, "--", ":/", *excluded)
    on_disk = changed.keys().isdisjoint(await changed_entries(git, new, files))
    return Changes(escape_surrogates(title), escape_surrogates(diff), focus, on_disk)


async def _current_work(git: Git, head: str, files: str) -> tuple[str, str, str]:
    """The uncommitted changes, or if there are none, what this branch adds to the main one."""
    if not await changed_entries(git, head, files) and (main := await _main_branch(git)):
        return f"this branch, against {main}", await _fork(git, main, "HEAD"), files
    return "the uncommitted changes", head, files


async def _named(git: Git, name: str, files: str) -> tuple[str, str, str] | None:
    """A title, and the two sides of the diff. None if `name` is no revision."""
    if ".." in name:
        old, _, new = name.replace("...", "..").partition("..")
        start = await _commit(git, old or "HEAD")
        end = await _commit(git, new or "HEAD")
        return (f"the commits {name}", await _fork(git, start, end), end) if start and end else None
    if not (commit := await _commit(git, name)):
        return None
    full_name = await git("rev-parse", "--symbolic-full-name", name)
    if name in ("HEAD", "@") or not full_name.startswith(("refs/heads/", "refs/remotes/")):
        parent = await _commit(git, f"{commit}^") or await git("mktree")
        return f"the commit {commit[:10]}", parent, commit
    main = await _main_branch(git) or "HEAD"
    if name.rpartition("/")[2] == main.rpartition("/")[2]:
        return f"this branch, against {name}", await _fork(git, commit, "HEAD"), files
    return f"the branch {name}, against {main}", await _fork(git, main, commit), commit


async def _main_branch(git: Git) -> str | None:
    remote = await git.ask("symbolic-ref", "-q", "--short", "refs/remotes/origin/HEAD")
    for name in filter(None, [remote, *_MAIN_BRANCHES]):
        if await _commit(git, name):
            return name
    return None


async def _fork(git: Git, one: str, other: str) -> str:
    if not (commit := await git.ask("merge-base", one, other)):
        raise ConfigError(f"{one} and {other} have no commit in common")
    return commit


async def _commit(git: Git, name: str) -> str | None:
    if not name or name.startswith("-") or "\0" in name:
        return None
    return await git.ask("rev-parse", "--verify", "-q", f"{name}^{{commit}}")
