"""Three-way merges of git trees, and carrying changes into a checkout that has its own.

Everything here works on temporary indexes, so the user's index and branches are never touched.
"""

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from msgspec import Struct

from treadle.coder.worktrees.git import Git, nul_separated
from treadle.coder.worktrees.worktree import CACHES
from treadle.errors import TreadleError

_ABSENT = "000000"
_FILE_MODES = ("100644", "100755")


class ConflictError(TreadleError):
    """Two sets of changes cannot be combined. Nothing was changed."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = sorted(set(paths))
        super().__init__(f"these files conflict: {', '.join(self.paths)}")


class _Entry(Struct, frozen=True):
    mode: str
    blob: str


async def changed_entries(git: Git, old: str, new: str) -> dict[str, tuple[_Entry, _Entry]]:
    """Each path that differs between two trees, with its old and its new entry."""
    fields = await git.names("diff-tree", "-r", "-z", "--no-renames", old, new)
    changes = {}
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = facts.removeprefix(":").split()
        changes[path] = _Entry(old_mode, old_blob), _Entry(new_mode, new_blob)
    return changes


async def merge_trees(git: Git, base: str, ours: str, theirs: str) -> str:
    """`ours`, with the changes from `base` to `theirs`. Raises `ConflictError`."""
    our_changes = await changed_entries(git, base, ours)
    merged: dict[str, _Entry] = {}
    conflicts = []
    for path, (old, new) in (await changed_entries(git, base, theirs)).items():
        mine = our_changes[path][1] if path in our_changes else old
        if mine in (old, new):
            merged[path] = new
        elif combined := await _merge_file(git, old, mine, new):
            merged[path] = combined
        else:
            conflicts.append(path)
    # Git would let a file and a folder of one name replace each other silently.
    final = {path: new for path, (_, new) in our_changes.items()} | merged
    present = {path for path, entry in final.items() if entry.mode != _ABSENT}
    conflicts += [folder for path in present for folder in _parents(path) if folder in present]
    if conflicts:
        raise ConflictError(conflicts)
    removals_first = sorted(merged.items(), key=lambda item: item[1].mode != _ABSENT)
    lines = [f"{entry.mode} {entry.blob}\t{path}" for path, entry in removals_first]
    with git.temporary_index() as index:
        await index("read-tree", ours)
        await index("update-index", "-z", "--index-info", input=nul_separated(lines))
        return await index("write-tree")


async def apply_changes(git: Git, steps: Sequence[tuple[str, str]]) -> None:
    """Make each (old tree, new tree) change in turn to the work tree, or make none.

    Edits that were made there meanwhile are merged in. Raises `ConflictError` if they cannot be.
    """
    paths = {path for old, new in steps for path in await changed_entries(git, old, new)}
    with git.temporary_index() as index:
        await index("read-tree", steps[0][0])
        present = merged = await _record(index, paths)
        for old, new in steps:
            merged = await merge_trees(git, old, merged, new)
        changes = await changed_entries(git, present, merged)
        removed = {path for path, (_, new) in changes.items() if new.mode == _ABSENT}
        added = [path for path, (old, _) in changes.items() if old.mode == _ABSENT]
        if blocked := [path for path in added if _is_in_the_way(git.folder, path, removed)]:
            raise ConflictError(blocked)
        line_ends = await _line_ends_to_keep(git, changes)
        # This refuses as a whole if one of the files has been saved since it was read above.
        await index("read-tree", "-m", "-u", present, merged)
    for file, line_end in line_ends.items():
        if _line_end(content := file.read_bytes()) not in (line_end, None):
            file.write_bytes(content.replace(b"\r\n", b"\n").replace(b"\n", line_end))


async def snapshot(git: Git, base: str, is_wanted: Callable[[Path], bool] = bool) -> str:
    """The tree of a work tree's files: those that `base` has, and new ones that are not ignored.

    It reads every file, since an agent could have made the real index hide a change. A change to
    a file that is not wanted is left out, as are new caches and nested repositories.
    """
    with git.temporary_index() as index:
        await index("read-tree", base)
        await index.ask("update-index", "-q", "--ignore-submodules", "--refresh")
        changed = await index.names("diff-files", "-z", "--name-only", "--ignore-submodules=all")
        new = await index.names("ls-files", "-z", "--others", "--exclude-standard")
        changed += [p for p in new if not p.endswith("/") and CACHES.isdisjoint(p.split("/"))]
        return await _record(index, {path for path in changed if is_wanted(git.folder / path)})


async def _record(index: Git, paths: set[str]) -> str:
    """Bring these paths of a temporary index up to date with the files. Returns its tree."""
    files = await asyncio.to_thread(lambda: {p for p in paths if _is_file(index.folder, p)})
    gone = nul_separated(paths - files)
    await index("update-index", "--force-remove", "-z", "--stdin", input=gone)
    await index("update-index", "--add", "--replace", "-z", "--stdin", input=nul_separated(files))
    return await index("write-tree")


async def _merge_file(git: Git, old: _Entry, mine: _Entry, theirs: _Entry) -> _Entry | None:
    """None unless all three are text files whose changes do not overlap."""
    if any(entry.mode not in _FILE_MODES for entry in (old, mine, theirs)):
        return None
    with tempfile.TemporaryDirectory(prefix="treadle-merge-") as folder:
        copies = [Path(folder, name) for name in ("mine", "old", "theirs")]
        for copy, entry in zip(copies, (mine, old, theirs), strict=True):
            copy.write_bytes(await git.raw("cat-file", "blob", entry.blob))
        if await git.ask("merge-file", "-q", *map(str, copies)) is None:
            return None
        blob = await git("hash-object", "-w", "--no-filters", str(copies[0]))
    return _Entry(theirs.mode if mine.mode == old.mode else mine.mode, blob)


async def _line_ends_to_keep(
    git: Git, changes: dict[str, tuple[_Entry, _Entry]]
) -> dict[Path, bytes]:
    """The line ends on disk of the files that git may write with others, as `text=auto` has it."""
    edited = [p for p, pair in changes.items() if all(e.mode in _FILE_MODES for e in pair)]
    facts = await git.names(
        "check-attr", "-z", "--stdin", "text", "eol", input=nul_separated(edited)
    )
    rows = zip(facts[::3], facts[2::3], strict=True)
    converted = {path for path, value in rows if value not in ("unspecified", "unset")}
    if await git.ask("config", "core.autocrlf") not in (None, "false"):
        converted = set(edited)
    line_ends = {}
    for path in converted:
        old, new = [await git.raw("cat-file", "blob", entry.blob) for entry in changes[path]]
        on_disk = _line_end((git.folder / path).read_bytes())
        if on_disk and b"\0" not in new and _line_end(old) == _line_end(new):
            line_ends[git.folder / path] = on_disk
    return line_ends


def _line_end(content: bytes) -> bytes | None:
    """None if it has no line ends, or both kinds."""
    if b"\r\n" not in content:
        return b"\n" if b"\n" in content else None
    return b"\r\n" if content.count(b"\r\n") == content.count(b"\n") else None


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]


def _is_file(root: Path, path: str) -> bool:
    """Whether git would see a file or a link there, rather than something beyond a link."""
    if any(os.path.islink(root / folder) for folder in _parents(path)):
        return False
    return os.path.islink(root / path) or os.path.isfile(root / path)


def _is_in_the_way(root: Path, path: str, removed: set[str]) -> bool:
    """Whether making `path` would cost a file that stays. Git does not spare ignored ones."""
    for folder in _parents(path):
        if _is_file(root, folder):
            return folder not in removed
    inside = (each.relative_to(root).as_posix() for each in (root / path).rglob("*"))
    return any(_is_file(root, each) and each not in removed for each in inside)
