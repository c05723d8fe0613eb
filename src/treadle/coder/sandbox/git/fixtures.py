"""Bare repositories that a project keeps among its files, as its tests may.

Their hooks and settings change with the branch, and are copied with the tree. Such a change stays
if the user already had that content. Being committed is not enough, since a command can commit.
"""

import os

from treadle.coder.sandbox.git import versions
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.git.versions import Past
from treadle.coder.sandbox.plain_files import read_plain
from treadle.coder.sandbox.watch import Watch
from treadle.programs import inside


def vouched_for(paths: list[str], known: Watch, repository: Repository, past: Past) -> set[str]:
    """Those of these changed hooks and settings that are a fixture's, as the user had them."""
    had = {(os.path.basename(p), known.content(p)) for p in known.entries if _is_in_a_bare_one(p)}
    contents = {path: read_plain(path) for path in paths if _is_in_a_bare_one(path)}
    copies = {p for p, text in contents.items() if text and (os.path.basename(p), text) in had}
    rest = [path for path in contents if path not in copies and inside(path, [repository.root])]
    if not (rest and past.seen):
        return copies
    indexed, _ = versions.in_index(repository, rest)
    # Only these can be in the history, which takes long to search.
    rest = [path for path in rest if path in indexed or not os.path.lexists(path)]
    past.search(repository, rest)
    ever_tracked = {path for path, _ in past.held}
    return copies | {
        path
        for path in rest
        if ((path, indexed[path]) in past.held if path in indexed else path in ever_tracked)
        and versions.is_on_disk(repository, path, indexed.get(path))
    }


def _is_in_a_bare_one(path: str) -> bool:
    return "/.git/" not in f"{path}/"
