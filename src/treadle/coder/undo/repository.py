"""The little that undo asks of git. It only reads, and gets by without git."""

import hashlib
import os
import re

from msgspec import Struct

from treadle.coder.globs import Rules
from treadle.coder.undo.disk import read_small
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import Head, State
from treadle.programs import git_output

#: Left out everywhere, unless git tracks them or an ignore file lets them back in.
ALWAYS_IGNORED = ("node_modules/", ".venv/")
DEFAULT_RULES = Rules().adding(b"", "\n".join(ALWAYS_IGNORED).encode())


class _Facts(Struct):
    """What git said when its index last had this stamp."""

    stamp: tuple[int, ...]
    tracked: list[bytes]  # of the ignored files
    excludes_file: bytes


def rules_of_repository(objects: ObjectStore, folder: bytes, prefix: bytes) -> Rules:
    """The rules at the top of a work tree, before its own `.gitignore`."""
    private, common = _git_folders(folder)
    facts = _facts(objects, folder.removesuffix(prefix), folder, os.path.join(private, b"index"))
    rules = DEFAULT_RULES.tracking([prefix + path for path in facts.tracked])
    for path in (facts.excludes_file, os.path.join(common, b"info/exclude")):
        if text := read_small(path):
            rules = rules.adding(prefix, text)
    return rules


def head_of(root: bytes) -> Head | None:
    """None outside a repository, or without git. Before the first commit, the fields are empty."""
    if not os.path.lexists(os.path.join(root, b".git")):
        return None
    said = git_output(root, "rev-parse", "HEAD", "--abbrev-ref", "HEAD")
    if said is None:
        return None
    words = said.decode(errors="replace").split()
    return Head(*words) if len(words) == 2 else Head("", "")


def stashes_of(root: bytes) -> list[str]:
    """The commits of the repository's stash."""
    log = read_small(os.path.join(_git_folders(root)[1], b"logs/refs/stash"))
    return [commit.decode() for commit in re.findall(rb"(?m)^[0-9a-f]+ ([0-9a-f]+) ", log)]


def branch_tips(root: bytes) -> list[str]:
    """The commits at which the local branches are."""
    listed = git_output(root, "for-each-ref", "--format=%(objectname)", "refs/heads") or b""
    return listed.decode(errors="replace").split()


def dropped_commit(root: bytes, commits: list[str]) -> str | None:
    """One of these commits that neither the stash nor any branch or tag has any more."""
    if not commits:
        return None
    for commit in sorted(set(commits) - {*stashes_of(root), *branch_tips(root)}):
        if not git_output(root, "for-each-ref", "--count=1", "--contains", commit):
            return commit
    return None


def _git_folders(top: bytes) -> tuple[bytes, bytes]:
    """A work tree's own git folder, and the one that it shares with its other work trees."""
    private = _follow(top, b".git", b"gitdir:") or os.path.join(top, b".git")
    return private, _follow(private, b"commondir", b"") or private


def _facts(objects: ObjectStore, root: bytes, folder: bytes, index: bytes) -> _Facts:
    try:
        stamp: tuple[int, ...] = State.of(os.stat(index)).stamp
    except OSError:
        stamp = ()
    name = hashlib.sha256(folder).hexdigest()
    facts = objects.load("git", name, _Facts)
    if facts is None or facts.stamp != stamp:
        excludes = [f"--exclude={pattern}" for pattern in ALWAYS_IGNORED]
        there = (root, "-C", folder)
        listed = git_output(*there, "ls-files", "-zci", "--exclude-standard", *excludes) or b""
        chosen = (git_output(*there, "config", "--path", "core.excludesFile") or b"").rstrip(b"\n")
        config = os.environb.get(b"XDG_CONFIG_HOME") or os.path.expanduser(b"~/.config")
        path = os.path.join(folder, chosen or os.path.join(config, b"git/ignore"))
        facts = _Facts(stamp, listed.split(b"\0")[:-1], path)
        objects.save("git", name, facts)
    return facts


def _follow(folder: bytes, name: bytes, label: bytes) -> bytes | None:
    """The folder that a file such as a submodule's `.git` points to."""
    target = read_small(os.path.join(folder, name)).removeprefix(label).strip()
    return os.path.join(folder, target) if target and b"\0" not in target else None
