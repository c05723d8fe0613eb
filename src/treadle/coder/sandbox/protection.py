"""Keeping one sandbox's protected and unreadable paths so, while the disk changes under it."""

import contextlib
import math
import os
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import Struct

from treadle.coder.access import Access, git_config
from treadle.coder.project import Workspace
from treadle.coder.sandbox.git.closed import Completion
from treadle.coder.sandbox.git.lines import MOVING, changes_hooks, configures_git, runs_git
from treadle.coder.sandbox.inspection import Inspection, recovery_argv
from treadle.coder.sandbox.launcher import wire
from treadle.coder.sandbox.launcher.notices import Notices
from treadle.coder.sandbox.policy import Policy, policy_for
from treadle.coder.sandbox.repositories import MAX_SEARCHED
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.coder.sandbox.warden_link import WardenLink
from treadle.coder.sandbox.watch import Watch
from treadle.programs import inside

#: Looking for new paths to guard takes at most this share of the time.
_SURVEY_SHARE = 0.02
#: It is done this often even if the kernel reports nothing, as on a network file system.
_SURVEY_SECONDS = 5
#: What the warden needs to find git, its configuration, and the place for what it sets aside.
_VARIABLES = ("PATH", "HOME", "XDG_", "GIT_CONFIG")
_TOO_MANY_FOLDERS = (
    f"Commands can write in over {MAX_SEARCHED:,} folders, and Treadle searches only that many for "
    "nested git repositories. The hooks and settings of any beyond them are not protected."
)


class Jobs(Struct, frozen=True):
    """What runs in a sandbox beside its foreground commands."""

    any: bool = False
    may_commit: bool = False  # one of them is not a server


class Protection:
    """Mounts where there can be mounts, and detection for the rest.

    The kernel does not say who changed a file, so the time decides. What git may run is taken back
    whenever anything runs in the sandbox. Other changes are taken back if they came during a
    foreground command, only reported if they came while background jobs ran, and else are the
    user's. Methods block, but for those that say otherwise.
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
        self._by_name = False
        self._workspace = workspace
        self._access = access
        self._temp_folder = temp_folder
        self._warn = warn
        self._activity_file = temp_folder.new_path("activity")
        self._activity = open(self._activity_file, "wb", buffering=0)  # noqa: SIM115
        trees = [str(tree) for tree in (workspace.root, *access.opened_repositories)]
        self._inspection = Inspection(list(dict.fromkeys(trees)), policy, temp_folder)
        self._warden: WardenLink
        self._notices = Notices()
        self._watched: set[str] = set()
        self._current = False  # all that is known dates from after the last notice
        self._absent = self._absent_paths()
        self._commands = 0  # in the foreground
        self._surveyed = time.monotonic()
        self._survey_pause = 0.0
        self._survey_owed = False
        self._exposures: set[str] = set()
        self._lock = threading.Lock()
        self._publish(Jobs())

    @property
    def warden_tasks(self) -> dict[str, Any]:
        """What the process outside the sandbox must do. See `launcher.warden`."""
        state_file = self._temp_folder.new_path("state")
        return {
            "state": state_file,
            "git_folders": self._inspection.git_folders,
            "writable": self._inspection.writable,
            "activity": self._activity_file,
            "recovery": recovery_argv(state_file, self._activity_file),
            "variables": {k: v for k, v in os.environ.items() if k.startswith(_VARIABLES)},
        }

    @property
    def blocks_git(self) -> bool:
        """Whether a file that git may now have to change is still read-only."""
        return any(map(self._guarded, set(self.policy.watched) & set(self.policy.agent_settings)))

    @property
    def doubtful(self) -> list[str]:
        """The closed files whose new versions wait for `decide`."""
        return [move.path for _, move in self._inspection.closed.doubtful]

    @property
    def is_current(self) -> bool:
        """Whether nothing that it watches has changed since it last looked. It does not block."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            return self._nothing_changed() and not self._survey_is_due(self._survey_pause)
        finally:
            self._lock.release()

    def look_around(self) -> None:
        """Find the nested repositories. It can be done while the sandbox starts."""
        self._notices.read()
        self._notices.grown.clear()
        self._inspection.look_around(self._notices.search)

    def attach(self, warden: WardenLink, *, by_name: bool) -> None:
        """Take over a sandbox that has started. `by_name` if it guards paths that do not exist."""
        self._warden = warden
        self._by_name = by_name
        self._mount_copies()
        self._save_state()

    def git_variables(self, line: str, environment: Mapping[str, str]) -> dict[str, str]:
        """What makes git in the sandbox work round files that are hidden, read-only or copies."""
        inspection = self._inspection
        settings = [*inspection.closed.settings, *inspection.copies.settings_for(line)]
        return git_config.as_variables(settings, environment)

    def doubt_everything(self) -> None:
        """Look at the disk again before the next command. It does not block."""
        self._current = False

    def enter_at_once(self, jobs: Jobs, line: str) -> bool:
        """Stand in for `before_command`, if that would find nothing to do. It does not block."""
        closed = self._inspection.closed
        prepares = closed.always_marks or closed.marked or runs_git(line, f"{MOVING}|add")
        if prepares or not self.is_current or not self._lock.acquire(blocking=False):
            return False
        try:
            if not self._commands:
                self._inspection.began_ns = time.time_ns()
                closed.lines = line
            self._commands += 1
            self._publish(jobs)
            return True
        finally:
            self._lock.release()

    def leave_at_once(self, jobs: Jobs) -> bool:
        """Stand in for `after_command`, if that would find nothing to do. It does not block."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            inspection = self._inspection
            if not self._nothing_changed() or inspection.closed.marked or inspection.has_moved_on:
                return False
            self._commands -= 1
            self.unreviewed = jobs.any
            if not (self._commands or jobs.may_commit):
                inspection.working_since_ns = 0
            self._publish(jobs)
            return True
        finally:
            self._lock.release()

    def before_command(self, jobs: Jobs, line: str) -> list[str]:
        """Get ready for a foreground command. Returns what to tell the model."""
        with self._lock:
            alone = not self._commands
            idle = alone and not self.unreviewed
            if alone:
                self._loosen_for(line)
            self._upkeep(self._survey_pause, jobs)
            masks = self._warden.mounts or self._by_name
            policy = self.policy
            read_only = [path for path in policy.protected if path not in policy.agent_settings]
            notes = self._inspection.closed.begin(
                policy.unreadable if masks else [], read_only, line, alone=alone, idle=idle
            )
            if alone:
                self._watch_places(self._refs())
            self._commands += 1
            self._publish(jobs)
            self._save_state()
            return notes

    def after_command(self, jobs: Jobs) -> list[str]:
        """Take back what it did to protected paths. Returns what to tell the model."""
        with self._lock:
            inspection = self._inspection
            self._commands -= 1
            self.unreviewed = jobs.any
            self._current = False
            self._notices.read()
            notes = self._patrol()  # first, or the copy would take over what it sets aside
            self._report_exposures()
            notes += [*inspection.sync_copies(), *self._patrol()]
            followed = inspection.closed.follow(self._announce)
            notes += [*inspection.settle(), *self._end_work(jobs)]
            lines = inspection.closed.lines
            if not (configures_git(lines) or changes_hooks(lines)):  # it did what it was run for
                notes = list(map(str, notes))  # so none is a `Refusal`
            notes += followed
            moved = inspection.closed.in_step or runs_git(lines, MOVING)
            if moved and self._access.denies_reads:  # files to hide may have come with the branch
                self._surveyed = -math.inf
            self._tell(notes)
            if jobs.any or self._commands:
                inspection.begin(skip=self._guarded)
                self._save_state()
            self._publish(jobs)
            return notes

    def decide(self, *, approved: bool) -> list[str]:
        """Write the `doubtful` versions, or give them up. Returns what to tell the model."""
        with self._lock:
            notes = self._inspection.closed.decide(self._announce, approved=approved)
            self._inspection.begin(skip=self._guarded)
            self._surveyed = -math.inf
            self._tell(notes)
            return notes

    def poll(self, jobs: Jobs) -> None:
        """Call this often while anything runs in the sandbox, and once when nothing does."""
        with self._lock:
            if self._commands:  # the warden is on watch, and the rest waits for the verdict
                return
            pause = max(self._survey_pause, _SURVEY_SECONDS)
            working = jobs.may_commit
            same = jobs.any == self.unreviewed and working == bool(
                self._inspection.working_since_ns
            )
            if not (same and self._nothing_changed()) or self._survey_is_due(pause):
                self._upkeep(pause, jobs)
                self._publish(jobs)
                self._save_state()

    def survey(self, jobs: Jobs) -> None:
        """Close the paths that new rules cover, to jobs as well."""
        with self._lock:
            self._surveyed = -math.inf
            self._upkeep(0, jobs)
            self._current = False

    def close(self) -> None:
        """Review what the last jobs did, and clear up. Call it when nothing runs any more."""
        if self.unreviewed:
            self.poll(Jobs())
        with self._lock:
            self._tell(self._end_work(Jobs(), last=True))
            self._tell(self._inspection.sync_copies())
            self._inspection.copies.remove()
            self.release()

    def release(self) -> None:
        """Give back its descriptors. Nothing more can be asked of it."""
        self._activity.close()
        threading.Thread(target=self._notices.close).start()

    def _nothing_changed(self) -> bool:
        return not self._notices.read() and self._current and self._warden.alive

    def _survey_is_due(self, pause: float) -> bool:
        """No notice says that a file has appeared which some pattern denies."""
        searches = self._survey_owed or self._access.denies_reads
        return time.monotonic() >= self._surveyed + max(pause, 0 if searches else _SURVEY_SECONDS)

    def _loosen_for(self, line: str) -> None:
        """Git cannot remove an agent's settings that are mounted, once it has taken them in."""
        history = self._inspection.history
        moving = runs_git(line, MOVING)
        loosened = moving and runs_git(line, r"add|stash\b[^\n;&|]*\s-(\w*u\w*|-include-untracked)")
        mounted = any(map(self._guarded, self.policy.agent_settings))
        if (moving and mounted) or (history.loosened and not loosened):
            self._surveyed = -math.inf
        history.loosened = loosened and any(map(os.path.lexists, self.policy.agent_settings))

    def _upkeep(self, survey_pause: float, jobs: Jobs) -> None:
        """While a command is being judged, what has appeared may be its doing, and must wait."""
        inspection = self._inspection
        if self._commands:
            return
        notes = self._patrol() if self.unreviewed else []
        if self.unreviewed:
            self._report_exposures()
        self._notices.read()
        self._survey_owed |= self._notices.changed
        self._notices.changed = False
        notes += inspection.sync_copies()
        if self.unreviewed:
            notes += self._patrol()
            if inspection.working_since_ns:
                notes += inspection.closed.follow(self._announce)
                notes += inspection.closed.decide(self._announce, approved=False)
        notes += self._end_work(jobs)
        lost = self._warden.forget_lost()
        appeared = any(map(os.path.lexists, self._absent))
        if lost or appeared or self._survey_is_due(survey_pause):
            self._survey()
        self._mount_copies()
        earlier = inspection.watch
        self._set_watch()
        if self.unreviewed:  # last, so that no change slips in between one watch and the next
            notes += self._patrol()
            for change in map(earlier.keep_original, self._changed_by_jobs(earlier)):
                notes.append(
                    f"The protected path {change.path} changed while a background job was "
                    f"running. If that was not you, check it: {change.outcome}."
                )
        if not (self.unreviewed and jobs.any):
            orders = inspection.take_orders(mounted=self._guarded)
            self._warden.order(orders, inspection.sentry.places())
        self._tell(notes)
        self.stale |= not self._warden.alive
        self.unreviewed = jobs.any
        self._current = True

    def _changed_by_jobs(self, earlier: Watch) -> list[str]:
        """The sentry and `follow` have answered for what git may run."""
        answered = [*self.policy.for_git, *self._inspection.closed.in_step]
        answered += self._inspection.nested.paths
        return [path for path in earlier.changed() if not inside(path, answered)]

    def _end_work(self, jobs: Jobs, *, last: bool = False) -> list[str]:
        """Find new repositories. Once only servers run, disarm them, and take the marks off."""
        inspection = self._inspection
        if self._commands or (jobs.may_commit and inspection.working_since_ns):
            return []
        worked = bool(inspection.working_since_ns) or self.unreviewed
        grown = self._notices.grown
        self._notices.grown = []
        suspects = inspection.nested.catch_up(grown, self._notices.search, worked=worked, last=last)
        if not inspection.nested.all_searched and _TOO_MANY_FOLDERS not in self._temp_folder.told:
            self._temp_folder.told.add(_TOO_MANY_FOLDERS)
            self._warn(_TOO_MANY_FOLDERS)
        inspection.closed.unmark()
        inspection.working_since_ns = 0
        return inspection.disarm_nested(suspects)

    def _tell(self, notes: list[str]) -> None:
        for note in notes:
            if not isinstance(note, Completion):
                self._warn(note)

    def _patrol(self) -> list[str]:
        notes = self._warden.patrol()
        return notes if self._warden.alive else self._inspection.patrol()

    def _announce(self, path: str, mode: int, content: bytes) -> None:
        if path not in self.policy.unreadable:
            self._warden.expect(path, mode, content)

    def _report_exposures(self) -> None:
        for note in set(self._inspection.copies.exposed()) - self._exposures:
            self._exposures.add(note)
            self._warn(note)

    def _survey(self) -> None:
        started = time.monotonic()
        old = self.policy
        policy = policy_for(
            self._workspace,
            self._access,
            network=old.network,
            read_only=old.frozen,
            loosened=self._inspection.history.loosened,
        )
        self.policy = self._inspection.policy = policy
        self._absent = self._absent_paths()
        missing = self._warden.missing(policy) if self._warden.mounts else []
        self._surveyed = time.monotonic()
        self._survey_pause = (self._surveyed - started) / _SURVEY_SHARE
        self._survey_owed = False
        if self._warden.mounts:
            self.stale = not self._warden.add(missing)
        else:
            closable = [p for p in policy.unreadable if self._by_name or not policy.may_write(p)]
            self.stale = not set(closable) <= set(self._enforced.unreadable)

    def _mount_copies(self) -> None:
        """Where this fails, git's settings and hooks stay read-only."""
        warden = self._warden
        configs = list(filter(warden.guards, self.policy.git_configs))
        hooks = [path for path in self.policy.git_hooks if warden.covers(path)]
        wanted = self._inspection.copies.mounts(configs, hooks, self._temp_folder)
        if missing := [mount for mount in wanted if not warden.has(mount)]:
            warden.add(missing)

    def _set_watch(self) -> None:
        """Remember the protected paths, with notices of any change from before they are read."""
        inspection = self._inspection
        policy = self.policy
        places = [*policy.protected, *policy.watched, *self._absent, *git_config.personal_files()]
        places += [inspection.repository.own, *inspection.copies.places]
        places += [*inspection.sentry.places(), *inspection.watch.places]
        places += [path for path in inspection.nested.places if inside(path, inspection.writable)]
        self._watch_places(places)
        self._notices.watch([*policy.unreadable, *policy.read_only], policy.writable, content=False)
        inspection.begin(skip=self._guarded)
        if self._watch_places(inspection.watch.places):
            inspection.begin(skip=self._guarded)
            self._notices.changed |= not self._watched.issuperset(inspection.watch.places)

    def _watch_places(self, places: Iterable[str]) -> bool:
        """Returns whether any of them is new."""
        wanted = set(places)
        self._notices.watch(list(wanted), self._inspection.writable)
        new = not wanted <= self._watched
        self._watched |= wanted
        return new

    def _refs(self) -> list[str]:
        """Where refs are kept, if it matters who moves them."""
        commons = {each.common for each in self._inspection.closed.followed}
        tops = [f"{common}/{name}" for common in commons for name in ("refs", "reftable")]
        return [*commons, *(folder for top in tops for folder, _, _ in os.walk(top))]

    def _publish(self, jobs: Jobs) -> None:
        """Say what runs, for the warden and for recovery."""
        inspection = self._inspection
        if self._commands or jobs.may_commit:
            inspection.begin_work()
        if self._commands or jobs.any:
            inspection.nested.note_activity()
        doing = wire.COMMAND if self._commands else wire.JOBS if jobs.any else wire.IDLE
        record = wire.ACTIVITY.pack(doing, inspection.working_since_ns)
        with contextlib.suppress(OSError, ValueError):
            os.pwrite(self._activity.fileno(), record, 0)

    def _save_state(self) -> None:
        self._warden.keep(pickle.dumps(self._inspection))

    def _guarded(self, path: str) -> bool:
        return self._warden.guards(path) or (self._by_name and path in self._enforced.protected)

    def _absent_paths(self) -> list[str]:
        paths = (*self.policy.protected, *self.policy.watched, *self._access.secret_places)
        return [path for path in paths if not os.path.lexists(path)]
