"""Keeping a running sandbox's mounts over the paths that they guard.

The kernel drops a mount when someone outside renames a file over its path, as git and editors do
whenever they save. So the table of mounts is checked, and what is missing is mounted again.
"""

import functools
import os
import subprocess

from treadle.coder.access.programs import inside
from treadle.coder.sandbox import layout
from treadle.coder.sandbox.launcher.mounts import mount_points
from treadle.coder.sandbox.policy import Policy
from treadle.coder.sandbox.process import START_SECONDS, interpreter_environment, launcher_argv
from treadle.coder.sandbox.temp_folder import TempFolder


class MountGuard:
    """Its methods block, so call them in a thread."""

    def __init__(
        self, handles: list[int], made: list[layout.Mount], temp_folder: TempFolder
    ) -> None:
        self._namespace, self._table = handles
        self._temp_folder = temp_folder
        self._mounts = made  # at the start
        self._made = {mount for mount in made if mount[0] in ("read", "hide", "pin")}
        self._listing = b""

    def guard(self, path: str) -> bool:
        return ("read", path, path) in self._made or ("hide", "", path) in self._made

    def has(self, mount: layout.Mount) -> bool:
        return mount in self._made

    def forget_lost(self) -> list[layout.Mount]:
        """The mounts that have gone since the last look."""
        listing = b""
        while chunk := os.pread(self._table, 1 << 16, len(listing)):
            listing += chunk
        if listing == self._listing:
            return []
        self._listing = listing
        points = set(mount_points(listing))
        lost = [mount for mount in self._made if mount[0] != "pin" and mount[2] not in points]
        # Pins are not listed by their own paths. One can go only with a mount below it.
        pins = [mount for mount in self._made if mount[0] == "pin"]
        lost += [pin for pin in pins if any(inside(mount[2], [pin[2]]) for mount in lost)]
        self._made.difference_update(lost)
        return sorted(lost, key=lambda mount: (mount[2], mount[0] == "link"))

    def missing(self, policy: Policy) -> list[layout.Mount]:
        wanted = layout.guard_mounts(policy)
        in_sight = functools.partial(layout.shows, self._mounts)
        return [mount for mount in wanted if mount not in self._made and in_sight(mount[2])]

    def add(self, mounts: list[layout.Mount]) -> bool:
        """Mount from outside, since nothing inside has the privilege. False if that failed."""
        if mounts:
            try:
                spec = self._temp_folder.spec((mounts, str(self._temp_folder.stage)))
                subprocess.run(
                    launcher_argv("amend", spec, str(self._namespace)),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    pass_fds=[self._namespace],
                    env=interpreter_environment(),
                    timeout=START_SECONDS,
                    check=True,
                )
            except (OSError, subprocess.SubprocessError):
                return False
            self._made.update(mount for mount in mounts if mount[0] != "overlay")
            self._listing = b""
        return True
