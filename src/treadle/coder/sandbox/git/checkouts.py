"""Whether git put a version of an agent's settings in place, as when it switches branches.

Such a change stays, so that the tree matches the branch. It grants nothing, since trust is pinned
to content. A command that sets out to imitate git can pass this test, so the user is always told.
"""

import os

from treadle.coder.sandbox.git.repository import Repository

_COMMITS_SEARCHED = 50


def is_checked_out(repository: Repository, path: str, since_ns: int) -> bool:
    """Whether `path`, or its absence, is as in the index, and was not made up after `since_ns`."""
    rows = [facts.split() for facts, name in repository.indexed("-s", [path]) if name == path]
    merged = _changed_since(f"{repository.own}/ORIG_HEAD", since_ns)  # by a pull, merge or rebase
    if not os.path.lexists(path):
        return not rows and (merged or _was_absent(repository, path, since_ns))
    if not rows or os.path.islink(path) or not os.path.isfile(path):
        return False
    _, blob, stage = rows[0]
    if stage != b"0":  # a conflict
        return True
    if (repository.git("hash-object", "--", path) or b"").strip() != blob:
        return False
    fetched = _changed_since(f"{repository.own}/FETCH_HEAD", since_ns)
    return merged or fetched or not _is_new(repository, blob, since_ns)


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
