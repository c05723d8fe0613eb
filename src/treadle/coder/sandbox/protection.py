"""Keeping one sandbox's protected and unreadable paths so, while the disk changes under it."""

import math
import os
import threading
import time
from collections.abc import Callable

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.coder.sandbox import repositories
from treadle.coder.sandbox.mount_guard import MountGuard
from treadle.coder.sandbox.policy import REDIRECTION, Policy, policy_for
from treadle.coder.sandbox.watch import Watch

#: Looking for new paths to guard takes at most this share of the time.
_SURVEY_SHARE = 0.02
_SURVEY_SECONDS_WHILE_JOBS_RUN = 5


class Protection:
    """Mounts where there can be mounts, and detection for the rest. Every method blocks.

    The kernel does not say who changed a file. So a change is taken back if it came during a
    foreground command, only reported if it came while background jobs ran, and else is the user's.
    """

    def __init__(
        self, workspace: Workspace, access: Access, policy: Policy, warn: Callable[[str], object]
    ) -> None:
        self.policy = self._enforced = policy
        self.mount_guard: MountGuard | None = None
        self.by_name = False  # the backend guards paths by their names, existing or not
        self.stale = False  # a path is open that a new sandbox would close
        self._workspace = workspace
        self._access = access
        self._warn = warn
        self._nested = repositories.nested(workspace, access)
        self._watch = self._blank = Watch([], policy)
        # Neither git nor people make these, so it does not matter when one appears.
        self._redirections = [
            path
            for path in map(os.path.realpath, policy.watched)
            if path.endswith(REDIRECTION) and policy.may_write(path) and not os.path.lexists(path)
        ]
        self._absent = self._absent_paths()
        self._commands = 0  # in the foreground
        self.unreviewed = False  # jobs have run since the watch was set
        self._surveyed = time.monotonic()
        self._survey_pause = 0.0
        self._lock = threading.Lock()

    def before_command(self, *, jobs: bool) -> None:
        with self._lock:
            self._upkeep(self._survey_pause, jobs=jobs)
            self._commands += 1

    def after_command(self, *, jobs: bool) -> list[str]:
        """Take back what it did to protected paths. Returns what to tell the model."""
        with self._lock:
            self._commands -= 1
            self.unreviewed = jobs
            notes = self._take_back(self._watch, self._watch.changed())
            notes += self._remove_redirections()
            if jobs and notes:
                self._set_watch()
            return notes

    def poll(self, *, jobs: bool) -> None:
        """Call this often while anything runs in the sandbox, and once when nothing does."""
        with self._lock:
            self._upkeep(max(self._survey_pause, _SURVEY_SECONDS_WHILE_JOBS_RUN), jobs=jobs)

    def survey(self) -> None:
        """Close the paths that new rules cover, to jobs as well."""
        with self._lock:
            self._surveyed = -math.inf
            self._upkeep(0, jobs=self.unreviewed)

    def close(self) -> None:
        """Review what the last jobs did. Call it when nothing runs any more."""
        if self.unreviewed:
            self.poll(jobs=False)

    def look_for_repositories(self) -> None:
        """Watch the nested repositories that have appeared, and report any that can run code."""
        with self._lock:
            known = self._nested
            self._nested = repositories.nested(self._workspace, self._access)
            new = [path for path in self._nested if path not in known]
            for path in Watch(new, self.policy).runnable():
                self._warn(
                    f"{path} is in a new repository, and can make git run a program outside the "
                    "sandbox. If it is not yours, read it before you run git here."
                )

    def _upkeep(self, survey_pause: float, *, jobs: bool) -> None:
        lost = self.mount_guard.forget_lost() if self.mount_guard else []
        if self._commands:  # what has appeared may be that command's doing, and is not yet judged
            if self.mount_guard and not self.mount_guard.add(
                [m for m in lost if os.path.exists(m[2])]
            ):
                self.stale = True
            return
        if self.unreviewed:
            self._remove_redirections()
        appeared = any(map(os.path.lexists, self._absent))
        if lost or appeared or time.monotonic() >= self._surveyed + survey_pause:
            self._survey()
        earlier = self._watch
        self._set_watch()
        if self.unreviewed:  # last, so that no change slips in between one watch and the next
            for change in map(earlier.keep_original, earlier.changed()):
                self._warn(
                    f"The protected path {change.path} changed while a background job was "
                    f"running. If that was not you, check it: {change.outcome}."
                )
        self.unreviewed = jobs

    def _survey(self) -> None:
        started = time.monotonic()
        self.policy = policy = policy_for(
            self._workspace, self._access, network=self.policy.network, read_only=self.policy.frozen
        )
        self._absent = self._absent_paths()
        missing = self.mount_guard.missing(policy) if self.mount_guard else []
        self._surveyed = time.monotonic()
        self._survey_pause = (self._surveyed - started) / _SURVEY_SHARE
        if self.mount_guard:
            self.stale = not self.mount_guard.add(missing)
        else:
            closable = [p for p in policy.unreadable if self.by_name or not policy.may_write(p)]
            self.stale = not set(closable) <= set(self._enforced.unreadable)

    def _set_watch(self) -> None:
        policy = self.policy
        exposed = [path for path in policy.protected if not self._guarded(path)]
        exposed += [path for path in policy.watched if path not in self._redirections]
        self._watch = Watch([*exposed, *self._nested], policy, self._watch)

    def _guarded(self, path: str) -> bool:
        if self.mount_guard:
            return self.mount_guard.guard(path)
        return self.by_name and path in self._enforced.protected

    def _absent_paths(self) -> list[str]:
        paths = (*self.policy.protected, *self.policy.watched)
        return [path for path in paths if not os.path.lexists(path)]

    def _remove_redirections(self) -> list[str]:
        return self._take_back(self._blank, [p for p in self._redirections if os.path.lexists(p)])

    def _take_back(self, watch: Watch, paths: list[str]) -> list[str]:
        changes = map(watch.revert, paths)
        notes = [f"A command changed the protected path {c.path}: {c.outcome}." for c in changes]
        for note in notes:
            self._warn(note)
        return notes
