"""Judging what a command did to the protected paths that no mount could guard.

It needs nothing but what it can store, so that a second process can finish it if Treadle is killed.
"""

import contextlib
import marshal
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, astuple

from treadle.coder.access.programs import inside
from treadle.coder.access.protected import IN_A_GIT_FOLDER, git_folders
from treadle.coder.sandbox.git import checkouts, config
from treadle.coder.sandbox.git.config import PrivateConfig
from treadle.coder.sandbox.git.hidden import Marks
from treadle.coder.sandbox.git.repository import Repository
from treadle.coder.sandbox.launcher.warden import DISARMED, REDIRECTION
from treadle.coder.sandbox.plain_files import read_plain
from treadle.coder.sandbox.policy import Policy
from treadle.coder.sandbox.watch import Watch

_RECOVER = (
    "import sys; sys.path[:0] = sys.argv[2:];"
    "from treadle.coder.sandbox.inspection import recover; recover(sys.argv[1])"
)
#: What recovery needs to find git, its configuration, and the place for what it sets aside.
_VARIABLES = ("PATH", "HOME", "XDG_", "GIT_CONFIG")
_UNFINISHED_REBASE = (
    "An unfinished rebase has exec lines. `git rebase --continue` outside the sandbox would run "
    "them unconfined."
)


class Refusal(str):
    """A note that part of what git was asked to do did not take effect. Its command fails."""


class History(Struct):
    """What a session remembers of a root, from one sandbox to the next."""

    began_ns: int
    #: Each version of an agent's settings that has been in place, as after `git stash`.
    versions: set[tuple[str, bytes | None]] = set()


class Inspection:
    """The state before a command, and what to do about each difference from it."""

    def __init__(self, root: str, policy: Policy, history: History) -> None:
        self.policy = policy
        self.repository = Repository(root, policy.writable)
        self.watch = Watch([], policy)
        self.git_folders: list[str] = []  #: those in which no redirection may appear
        self.reached: list[str] = []  #: the other git folders that were known before the command
        self.configs: list[PrivateConfig] = []
        self._root = root
        self._variables = {k: v for k, v in os.environ.items() if k.startswith(_VARIABLES)}
        self._history = history
        self._began_ns = 0
        self._rebase_ran_commands = False

    def begin(self, paths: list[str], *, skip: Callable[[str], bool]) -> None:
        """Remember these paths, and those of the other git folders, but for any to `skip`."""
        self.reached = self._reached_now()
        unguarded = [path for path in (*paths, *_git_paths(self.reached)) if not skip(path)]
        redirections = [f"{folder}/{REDIRECTION}" for folder in self.git_folders]
        wanted = [path for path in dict.fromkeys(unguarded) if path not in redirections]
        self.watch = Watch(wanted, self.policy, self.watch)
        self._began_ns = time.time_ns()
        self._rebase_ran_commands = self.repository.rebase_runs_commands
        self._history.versions.update(self.watch.contents(self.policy.agent_settings))

    def settle(self) -> list[str]:
        """Take back what must not stay, and carry over what may. Returns what to tell."""
        notes = self.remove_redirections()
        changed = self.watch.changed()
        for path in (path for path in changed if self._is_git_config(path)):
            notes += self._filter_config(self.watch, path)
        notes += self.sync_configs()
        reached = self._reached_now()
        notes += self._vet([folder for folder in reached if folder not in self.reached])
        for path in changed:
            if self._is_git_config(path) or self._is_gits_doing(path, reached):
                continue
            if self._is_checked_out(path):
                notes.append(f"Git changed {path}. What it grants needs the user's trust again.")
            else:
                notes.append(_taken_back(self.watch, path))
        if self.repository.rebase_runs_commands and not self._rebase_ran_commands:
            notes.append(_UNFINISHED_REBASE)
        return notes

    def remove_redirections(self) -> list[str]:
        """Neither git nor people make these files here, so it does not matter when one appears."""
        found = []
        for folder in self.git_folders:
            with contextlib.suppress(OSError):
                names = (
                    n for n in os.listdir(folder) if n == REDIRECTION or n.startswith(DISARMED)
                )
                found += [f"{folder}/{name}" for name in names]
        return [_taken_back(Watch([], self.policy), path) for path in found]

    def sync_configs(self) -> list[str]:
        """Bring each private copy of a configuration and its real file together."""
        notes: list[str] = []
        for private in self.configs:
            try:
                if dropped := private.sync(self._root):
                    notes.append(Refusal(_not_kept(private.path, dropped)))
            except FileExistsError:  # another git is saving it, and the next look will do
                continue
            except OSError as error:
                notes.append(
                    f"Git's changes to {private.path} could not be kept: {error.strerror}."
                )
        return notes

    def dump(self, *, running: bool) -> bytes:
        """For `recover`. `running` says that a foreground command answers for any change."""
        configs = [astuple(private) for private in self.configs]
        folders = (self.repository.own, self.repository.common, self.git_folders, self.reached)
        command = (self.watch.dump(), self._began_ns) if running else None
        facts = (self._root, asdict(self.policy), astuple(self._history), folders, configs, command)
        return marshal.dumps((self._variables, facts))

    def _reached_now(self) -> list[str]:
        return list(filter(self.policy.may_write, self.repository.reached_folders()))

    def _vet(self, folders: list[str]) -> list[str]:
        """Disarm repositories that a command has just brought within reach of the user's git."""
        blank = Watch([], self.policy)
        notes = []
        for path in Watch(_git_paths(folders), self.policy).made_since(self._history.began_ns):
            if self._is_git_config(path):
                notes += self._filter_config(blank, path)
            elif not (path.endswith(REDIRECTION) and read_plain(path) == b"../..\n"):
                notes.append(_taken_back(blank, path))
        return notes

    def _filter_config(self, watch: Watch, path: str) -> list[str]:
        before = watch.content(path)
        after = read_plain(path) or b""
        carried = config.carry(before or b"", after, before or b"", path, self._root)
        if carried.content == after:
            return []
        outcome = watch.revert(path, carried.content if carried.content != before else None).outcome
        return [Refusal(f"{_not_kept(path, carried.dropped)} The file: {outcome}.")]

    def _is_git_config(self, path: str) -> bool:
        folder, name = os.path.split(path)
        in_git = folder.endswith("/.git") or os.path.lexists(f"{folder}/HEAD")
        named = name in ("config", "config.worktree")
        return named and in_git and read_plain(path) is not None

    def _is_gits_doing(self, path: str, reached: list[str]) -> bool:
        """Removing a submodule or a remote, or pointing a work tree at a vetted git folder."""
        if any(inside(path, [folder]) and not os.path.lexists(folder) for folder in self.reached):
            return True
        tree, separator, _ = f"{path}/".rpartition("/.git/")
        if not separator or tree == self._root or os.path.isdir(f"{tree}/.git"):
            return False
        return not os.path.lexists(f"{tree}/.git") or str(git_folders(Path(tree))[0]) in reached

    def _is_checked_out(self, path: str) -> bool:
        if not inside(path, self.policy.agent_settings):
            return False
        content = read_plain(path)
        if content is not None and (path, content) in self._history.versions:
            return True
        if not os.path.lexists(path) and not inside(path, self.policy.watched):
            return False  # git never had it
        return checkouts.is_checked_out(self.repository, path, self._began_ns)


def recovery_argv(state: str) -> list[str]:
    """The command line that runs `recover`."""
    search_path = [entry for entry in sys.path if os.path.isabs(entry)]
    package = str(Path(__file__).resolve().parents[3])
    return [sys.executable, "-I", "-c", _RECOVER, state, *search_path, package]


def recover(state: str) -> None:
    """Finish for a Treadle that was killed, from the file that holds its last `dump`."""
    if (stored := read_plain(state)) is None:
        return
    variables, (root, policy, history, folders, configs, command) = marshal.loads(stored)
    os.environ.update(variables)
    inspection = Inspection(root, Policy(**policy), History(*history))
    repository = inspection.repository
    repository.own, repository.common, inspection.git_folders, inspection.reached = folders
    inspection.configs = [PrivateConfig(*private) for private in configs]
    if command:
        inspection.watch.load(command[0])
        inspection._began_ns = command[1]
        inspection.settle()
    else:
        inspection.remove_redirections()
        inspection.sync_configs()
    for private in inspection.configs:
        private.remove()
    for each in repository.with_submodules():
        Marks(each).take_off()


def _git_paths(folders: list[str]) -> list[str]:
    return [f"{folder}/{name}" for folder in folders for name in IN_A_GIT_FOLDER]


def _taken_back(watch: Watch, path: str) -> str:
    note = f"A command changed the protected path {path}: {watch.revert(path).outcome}."
    return Refusal(note) if "/.git/hooks/" in path else note


def _not_kept(path: str, keys: list[str]) -> str:
    return (
        f"The sandbox did not keep a change to {', '.join(keys[:8]) or 'the order of keys'} in "
        f"{path}, since only settings that are known to run no program are kept. All else that the "
        "command did stands. If the task needs the setting, set it with sandbox: false."
    )
