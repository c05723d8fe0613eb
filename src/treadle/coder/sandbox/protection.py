"""Keeping one sandbox's protected and unreadable paths so, while the disk changes under it."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Mapping

from msgspec import Struct

from treadle.coder.access import Access, git_config
from treadle.coder.project import Workspace
from treadle.coder.sandbox import repositories
from treadle.coder.sandbox.git import config
from treadle.coder.sandbox.git.config import PrivateConfig
from treadle.coder.sandbox.git.hidden import HiddenFiles
from treadle.coder.sandbox.inspection import History, Inspection, Refusal, recovery_argv
from treadle.coder.sandbox.launcher.warden import REDIRECTION
from treadle.coder.sandbox.layout import Mount
from treadle.coder.sandbox.mount_guard import MountGuard
from treadle.coder.sandbox.plain_files import read_plain
from treadle.coder.sandbox.policy import Policy, policy_for
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.coder.sandbox.watch import Watch

#: Looking for new paths to guard takes at most this share of the time.
_SURVEY_SHARE = 0.02
_SURVEY_SECONDS_WHILE_JOBS_RUN = 5


class Jobs(Struct, frozen=True):
    """What runs in a sandbox beside its foreground commands."""

    any: bool = False
    may_commit: bool = False  # one of them is not a server


class Protection:
    """Mounts where there can be mounts, and detection for the rest. Every method blocks.

    The kernel does not say who changed a file. So a change is taken back if it came during a
    foreground command, only reported if it came while background jobs ran, and else is the user's.
    """

    def __init__(
        self,
        workspace: Workspace,
        access: Access,
        policy: Policy,
        temp_folder: TempFolder,
        warn: Callable[[str], object],
    ) -> None:
        self.policy = policy
        self.stale = False  #: a new sandbox would guard the paths better than this one can
        self.unreviewed = False  #: jobs have run since the watch was set
        self._enforced = policy
        self._mount_guard: MountGuard | None = None
        self._by_name = False
        self._workspace = workspace
        self._access = access
        self._temp_folder = temp_folder
        self._warn = warn
        self._state_file = temp_folder.new_path("state")
        history = History(temp_folder.created_ns, temp_folder.versions)
        self._inspection = Inspection(str(workspace.root), policy, history)
        self._hidden = HiddenFiles(self._inspection.repository, temp_folder.new_path("ignore"))
        self._nested = repositories.nested(workspace)
        self._inspection.git_folders = [
            os.path.dirname(path)
            for path in map(os.path.realpath, policy.watched)
            if path.endswith(REDIRECTION) and policy.may_write(path) and not os.path.lexists(path)
        ]
        self._absent = self._absent_paths()
        self._commands = 0  # in the foreground
        self._surveyed = time.monotonic()
        self._survey_pause = 0.0
        self._lock = threading.Lock()

    @property
    def warden_tasks(self) -> dict[str, list[str]]:
        """What the process outside the sandbox must do. See `launcher.warden`."""
        recovery = recovery_argv(self._state_file)
        return {"git_folders": self._inspection.git_folders, "recovery": recovery}

    @property
    def blocks_git(self) -> bool:
        """Whether a file that git now tracks is still read-only, from before it did."""
        return any(map(self._guarded, set(self.policy.watched) & set(self.policy.agent_settings)))

    def attach(self, mount_guard: MountGuard | None, *, by_name: bool) -> None:
        """Take over a sandbox that has started. `by_name` if it guards paths that do not exist."""
        self._mount_guard = mount_guard
        self._by_name = by_name
        self._link_configs()
        self._save_state()

    def git_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What makes git in the sandbox pass over the files that it cannot read."""
        return git_config.as_variables(self._hidden.settings, environment)

    def before_command(self, jobs: Jobs) -> list[str]:
        """Get ready for a foreground command. Returns what to tell the model."""
        with self._lock:
            self._commands += 1
            self._upkeep(self._survey_pause, jobs, judging=self._commands > 1)
            self._save_state()
            masks = self._mount_guard or self._by_name
            return self._hidden.mark(self.policy.unreadable if masks else [])

    def after_command(self, jobs: Jobs) -> list[str]:
        """Take back what it did to protected paths. Returns what to tell the model."""
        with self._lock:
            self._commands -= 1
            self.unreviewed = jobs.any
            notes = [*self._inspection.settle(), *map(Refusal, self._hidden.out_of_step())]
            for note in notes:
                self._warn(note)
            if jobs.any or self._commands:
                self._set_watch()
            self._save_state()
            self._unmark(jobs)
            return notes

    def poll(self, jobs: Jobs) -> None:
        """Call this often while anything runs in the sandbox, and once when nothing does."""
        with self._lock:
            pause = max(self._survey_pause, _SURVEY_SECONDS_WHILE_JOBS_RUN)
            self._upkeep(pause, jobs, judging=self._commands > 0)
            self._unmark(jobs)

    def survey(self, jobs: Jobs) -> None:
        """Close the paths that new rules cover, to jobs as well."""
        with self._lock:
            self._surveyed = -math.inf
            self._upkeep(0, jobs, judging=self._commands > 0)

    def close(self) -> None:
        """Review what the last jobs did, and clear up. Call it when nothing runs any more."""
        if self.unreviewed:
            self.poll(Jobs())
        with self._lock:
            self._hidden.unmark()
            for note in (*self._inspection.remove_redirections(), *self._inspection.sync_configs()):
                self._warn(note)
            for private in self._inspection.configs:
                private.remove()
            with contextlib.suppress(OSError):
                os.unlink(self._state_file)

    def look_for_repositories(self) -> None:
        """Watch the nested repositories that have appeared, and report any that can run code."""
        with self._lock:
            known = self._nested
            self._nested = repositories.nested(self._workspace)
            new = [path for path in self._nested if path not in known]
            for path in repositories.runnable(Watch(new, self.policy), str(self._workspace.root)):
                self._warn(
                    f"{path} is in a new repository, and can make git run a program outside the "
                    "sandbox. If it is not yours, read it before you run git here."
                )

    def _upkeep(self, survey_pause: float, jobs: Jobs, *, judging: bool) -> None:
        """While a command is being judged, what has appeared may be its doing, and must wait."""
        guard = self._mount_guard
        lost = guard.forget_lost() if guard else []
        if judging or self.unreviewed:
            self._report_exposed_configs(lost)
        if judging:
            # A configuration that the user has saved stays read-only until its copy is renewed.
            again = [mount for mount in lost if mount[0] != "link" and os.path.exists(mount[2])]
            if guard and not guard.add(again):
                self.stale = True
            return
        notes = self._inspection.remove_redirections() if self.unreviewed else []
        for note in (*notes, *self._inspection.sync_configs()):
            self._warn(note)
        appeared = any(map(os.path.lexists, self._absent))
        if lost or appeared or time.monotonic() >= self._surveyed + survey_pause:
            self._survey()
        self._link_configs()
        earlier = self._inspection.watch
        self._set_watch()
        if self.unreviewed:  # last, so that no change slips in between one watch and the next
            for change in map(earlier.keep_original, earlier.changed()):
                self._warn(
                    f"The protected path {change.path} changed while a background job was "
                    f"running. If that was not you, check it: {change.outcome}."
                )
        self.unreviewed = jobs.any

    def _survey(self) -> None:
        started = time.monotonic()
        old = self.policy
        policy = policy_for(
            self._workspace, self._access, network=old.network, read_only=old.frozen
        )
        self.policy = self._inspection.policy = policy
        self._absent = self._absent_paths()
        missing = self._mount_guard.missing(policy) if self._mount_guard else []
        self._surveyed = time.monotonic()
        self._survey_pause = (self._surveyed - started) / _SURVEY_SHARE
        if self._mount_guard:
            self.stale = not self._mount_guard.add(missing)
        else:
            closable = [p for p in policy.unreadable if self._by_name or not policy.may_write(p)]
            self.stale = not set(closable) <= set(self._enforced.unreadable)

    def _link_configs(self) -> None:
        """Where this fails, the configuration stays read-only."""
        if (guard := self._mount_guard) is None:
            return
        configs = self._inspection.configs
        links: list[Mount] = []
        for path in filter(guard.guard, self.policy.git_configs):
            private = next((known for known in configs if known.path == path), None)
            if private is None:
                configs.append(private := PrivateConfig.beside(path))
            link = ("link", self._temp_folder.link(os.path.basename(private.copy)), path)
            if not guard.has(link):
                with contextlib.suppress(OSError):
                    private.sync(str(self._workspace.root))
                links += [link] if os.path.isfile(private.copy) else []
        guard.add(links)

    def _report_exposed_configs(self, lost: list[Mount]) -> None:
        """A save from outside uncovers the real file for a moment, to whatever runs just then."""
        root = str(self._workspace.root)
        for private in self._inspection.configs:
            if any(target == private.path for _, _, target in lost):
                real = read_plain(private.path) or b""
                if keys := config.carry(private.synced, real, b"", private.path, root).dropped:
                    self._warn(
                        f"{private.path} changed while a command was running: {', '.join(keys)}. "
                        "If that was not you, check it before you run git."
                    )

    def _set_watch(self) -> None:
        paths = [*self.policy.protected, *self.policy.watched, *self._nested]
        self._inspection.begin(paths, skip=self._guarded)

    def _unmark(self, jobs: Jobs) -> None:
        if not (self._commands or jobs.may_commit):
            self._hidden.unmark()

    def _save_state(self) -> None:
        with contextlib.suppress(OSError):  # a cleaner of /tmp has taken the folder
            with open(draft := f"{self._state_file}.new", "wb", buffering=0) as file:
                file.write(self._inspection.dump(running=self._commands > 0))
            os.rename(draft, self._state_file)

    def _guarded(self, path: str) -> bool:
        if self._mount_guard:
            return self._mount_guard.guard(path)
        return self._by_name and path in self._enforced.protected

    def _absent_paths(self) -> list[str]:
        paths = (*self.policy.protected, *self.policy.watched)
        return [path for path in paths if not os.path.lexists(path)]
