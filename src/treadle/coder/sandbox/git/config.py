"""Git's configuration: which changes are harmless, and the private copy that commands change.

In the sandbox, `config` is covered by a link to a copy beside it. Git follows the link when it
saves, so it works as usual, and no command can reach the real file.
"""

import contextlib
import os
import re
import stat
from collections.abc import Iterator
from typing import NamedTuple

from treadle.coder.access import git_config
from treadle.coder.access.git_config import Entries
from treadle.coder.sandbox.git.lines import configures_git
from treadle.coder.sandbox.git.repository import URL_KEY
from treadle.coder.sandbox.plain_files import folder_of, read_plain, replace_plain
from treadle.programs import inside

#: Keys that cannot make git run a program, whatever their values. `*` is a subsection.
_HARMLESS = """
    (user|author|committer).(name|email|useconfigonly)
    branch.(autosetupmerge|autosetuprebase|sort)
    branch.*.(merge|rebase|description|vscode-merge-base|gh-merge-base)
    remote.*.(fetch|push|tagopt|prune|prunetags|mirror|skipdefaultupdate|skipfetchall)
    remote.*.(promisor|partialclonefilter|gh-resolved|followremotehead)
    submodule.(active|recurse) submodule.*.(active|branch|ignore|shallow|fetchrecursesubmodules)
    core.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode)
    core.(symlinks|autocrlf|eol|safecrlf|sparsecheckout|sparsecheckoutcone|quotepath|whitespace)
    core.(abbrev|commentchar|longpaths|untrackedcache|compression|preloadindex)
    extensions.(objectformat|refstorage|worktreeconfig|relativeworktrees) index.(sparse|version)
    pull.(rebase|ff) push.(default|autosetupremote|followtags) fetch.(prune|prunetags)
    merge.(ff|conflictstyle|log|renames|autostash) rebase.(autostash|autosquash|updaterefs)
    diff.(algorithm|renames|colormoved|context|mnemonicprefix|noprefix|submodule)
    commit.(gpgsign|verbose|cleanup) tag.(gpgsign|sort) log.(date|decorate|follow)
    status.(short|branch|showuntrackedfiles|submodulesummary) rerere.(enabled|autoupdate)
    init.defaultbranch gc.(auto|autodetach) maintenance.auto blame.ignorerevsfile
    core.(trustctime|checkstat|commitgraph|multipackindex|splitindex|bigfilethreshold)
    (diff|merge|status).renamelimit diff.(ignoresubmodules|indentheuristic|wserrorhighlight)
    (fetch|push).recursesubmodules fetch.(parallel|fsckobjects|writecommitgraph) feature.manyfiles
    http.(postbuffer|version|lowspeedlimit|lowspeedtime) pack.(threads|windowmemory|packsizelimit)
    apply.whitespace am.threeway checkout.(defaultremote|workers) grep.(linenumber|patterntype)
    rebase.(forkpoint|rebasemerges) gc.(reflogexpire|reflogexpireunreachable) column.ui
    (color|advice).* lfs.repositoryformatversion lfs.*.(access|locksverify)
"""
_HARMLESS_KEY = "|".join(k.replace(".", r"\.").replace("*", ".+") for k in _HARMLESS.split())
#: Any other scheme, and `NAME::`, name a helper program. A leading dash could be read as an option.
_PLAIN_URL = r"(?!-|[\w+.-]*::)(?:(?:https?|ssh|git|file|git\+ssh)://(?!-)|(?![\w+.-]+://)).*"
#: `git init` finds this out by changing the mode of `config`, which a link does not show.
FILE_MODE = "core.filemode"
_INVALID = "(it is not a valid configuration)"


class Carried(NamedTuple):
    content: bytes  # the real file, with the harmless changes made
    dropped: list[str]  # the keys whose changes were not


def carry(before: bytes, after: bytes, real: bytes, path: str, root: str) -> Carried:
    """Make in `real` the harmless ones of the changes that lead from `before` to `after`."""
    old = git_config.entries(before, root) or []
    new = git_config.entries(after, root)
    if new is None:
        return Carried(real, [_INVALID])
    if real == before and is_harmless_change(before, after, path, root):
        return Carried(after, [])
    changed = [key for key in dict(old) | dict(new) if _values(old, key) != _values(new, key)]
    kept = {k: _values(new, k) for k in changed if _is_harmless(k, _values(new, k), path, root)}
    return Carried(_with(real, kept, root), [key for key in changed if key not in kept])


def is_harmless_change(before: bytes, after: bytes, path: str, root: str) -> bool:
    """Whether all other keys are as they were. Their order counts too, as the last one wins."""
    old = git_config.entries(before, root) or []
    new = git_config.entries(after, root)
    if new is None:
        return False
    keys = dict(old) | dict(new)
    harmless = {key for key in keys if _is_harmless(key, _values(new, key), path, root)}
    others = [[entry for entry in side if entry[0] not in harmless] for side in (old, new)]
    return others[0] == others[1]


def is_inert_config(content: bytes, path: str = "", root: str = "/nowhere") -> bool:
    """Whether a configuration has only settings that run nothing."""
    return is_harmless_change(b"", content, path, root)


def _with(content: bytes, changes: dict[str, list[str | None]], root: str) -> bytes:
    """A file's content, with these values in place of those that the keys had."""
    if not changes:
        return content
    import tempfile  # which the warden would else always pay for

    with tempfile.TemporaryDirectory() as folder:
        with open(file := f"{folder}/config", "wb") as copy:
            copy.write(content)
        for key, values in changes.items():
            if not values:
                git_config.run(root, "--file", file, "--unset-all", "--", key)
            for index, value in enumerate(values):
                action = "--add" if index else "--replace-all"  # which keeps the key's place
                git_config.run(root, "--file", file, action, "--", key, _or_true(value))
        with open(file, "rb") as copy:
            return copy.read()


def _values(entries: Entries, key: str) -> list[str | None]:
    return [value for name, value in entries if name == key]


def _or_true(value: str | None) -> str:
    return "true" if value is None else value


def _is_harmless(key: str, values: list[str | None], path: str, root: str) -> bool:
    texts = list(map(_or_true, values))
    if key == "extensions.worktreeconfig":  # it brings a second file into force
        content = read_plain(second := f"{path}.worktree") or b""
        return path.endswith("/config") and is_inert_config(content, second, root)
    if re.fullmatch(_HARMLESS_KEY, key):
        return True
    if not texts:  # as when a whole section goes
        return key.startswith(("remote.", "branch.", "submodule.", "core.worktree"))
    if re.fullmatch(URL_KEY, key):
        return all(re.fullmatch(_PLAIN_URL, text) for text in texts)
    if re.fullmatch(r"submodule\..+\.update", key):
        return set(texts) <= {"checkout", "rebase", "merge", "none"}
    if key == "core.worktree":  # of a submodule
        places = (os.path.realpath(os.path.join(os.path.dirname(path), text)) for text in texts)
        return "/modules/" in path and all(inside(place, [root]) for place in places)
    return False


class Own(NamedTuple):
    """A setting that the sandbox has, and the user must not."""

    values: list[str | None]
    users: list[str | None]  # at the time. If they set it anew, theirs holds in the sandbox too


class PrivateConfig:
    """One configuration file, and the copy that a sandbox's commands use in its place."""

    def __init__(self, path: str, own: dict[str, Own]) -> None:
        """`own` is by key, and `sync` updates it."""
        self.path = path
        #: It lies beside the file, so that a copy of the whole repository has its own.
        self.copy = f"{path}.sandbox-{os.urandom(4).hex()}"
        self.real = b""  #: what the file held at the last `sync`
        self.own = own
        self._synced = b""  # and what the copy did

    def sync(self, root: str, line: str = "") -> list[str]:
        """Carry changes both ways. Returns the keys that were not. Raises `OSError`.

        They stay in the copy, for the sandbox alone, unless the command `line` set out to set them.
        """
        theirs = read_plain(self.copy)
        real = read_plain(self.path)
        left = []
        if real is None:
            return []
        if (theirs, real) == (self._synced, self.real):
            return []
        users = (self.own and git_config.entries(real, root)) or []
        for key in [key for key, own in self.own.items() if own.users != _values(users, key)]:
            del self.own[key]
        if theirs is not None and theirs != self._synced:
            with _locked(self.path) as folder:
                real = read_plain(self.path) or b""
                meant = theirs if "filemode" in line.lower() else self._with_mode(theirs, root)
                carried = carry(self._synced, meant, real, self.path, root)
                if carried.content != real:
                    _overwrite(folder, os.path.basename(self.path), carried.content)
            real = carried.content
            left = self._take_own(
                carried.dropped, theirs, real, root, keep=not configures_git(line)
            )
        wanted = _with(real, {key: own.values for key, own in self.own.items()}, root)
        if theirs != wanted:
            replace_plain(self.copy, wanted, stat.S_IMODE(os.stat(self.path).st_mode))
        self.real = real
        self._synced = wanted
        return left

    def _with_mode(self, theirs: bytes, root: str) -> bytes:
        """The copy's content, with `FILE_MODE` as it was."""
        before = _values(git_config.entries(self._synced, root) or [], FILE_MODE)
        after = _values(git_config.entries(theirs, root) or [], FILE_MODE)
        return theirs if before == after else _with(theirs, {FILE_MODE: before}, root)

    def _take_own(
        self, keys: list[str], theirs: bytes, real: bytes, root: str, *, keep: bool
    ) -> list[str]:
        """Returns those of the keys that now differ from the user's."""
        wanted = git_config.entries(theirs, root) or []
        users = git_config.entries(real, root) or []
        differing = []
        for key in keys:
            if key != _INVALID and _values(wanted, key) == _values(users, key):
                self.own.pop(key, None)
                continue
            differing.append(key)
            if keep and key != _INVALID:
                self.own[key] = Own(_values(wanted, key), _values(users, key))
        return differing

    def remove(self) -> None:
        """Delete the copy."""
        with contextlib.suppress(OSError), folder_of(self.copy) as folder:
            os.unlink(os.path.basename(self.copy), dir_fd=folder)


@contextlib.contextmanager
def _locked(path: str) -> Iterator[int]:
    """Hold git's own lock on the file. It gives the folder's descriptor."""
    lock = f"{os.path.basename(path)}.lock"
    with folder_of(path) as folder:
        os.close(os.open(lock, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder))
        try:
            yield folder
        finally:
            os.unlink(lock, dir_fd=folder)


def _overwrite(folder: int, name: str, content: bytes) -> None:
    """In place, since a rename would take away every sandbox's mount over the file.

    One write replaces all of the old text, so the file is valid whenever Treadle is killed.
    """
    handle = os.open(name, os.O_WRONLY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        os.pwrite(handle, content.ljust(os.fstat(handle).st_size, b"\n"), 0)
        os.ftruncate(handle, len(content))
        os.fsync(handle)
    finally:
        os.close(handle)
