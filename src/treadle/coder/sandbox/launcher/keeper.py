"""Keeping a running sandbox's mounts over the paths that they guard.

The kernel drops a mount when someone outside renames a file over its path, as git and editors do
whenever they save. The warden hears of that, and mounts it again.
"""

import os

from . import mounts
from .mounts import Mount


class Keeper:
    """The mounts that a sandbox should have. Nothing inside has the privilege to add one."""

    def __init__(self, handles: list[int], made: list[Mount], stage: str) -> None:
        self.wanted = made
        self.uncovered: set[str] = set()  #: git configurations that were. Its reader clears this
        self._namespace, self._table = handles
        self._stage = stage

    @property
    def paths(self) -> list[str]:
        """Those at which a mount can be lost."""
        return [target for kind, _, target in self.wanted if kind != "pin"]

    def add(self, new: list[Mount]) -> bool:
        """Add these, and forget any whose paths have gone. False if a mount failed."""
        succeeded = self.restore() and self._mount(new)
        if succeeded:
            self.wanted += [mount for mount in new if mount[0] != "overlay"]
        lost = self._lost()
        self.wanted = [mount for mount in self.wanted if mount not in lost]
        return succeeded

    def restore(self) -> bool:
        """Mount again what has been lost. False if that failed."""
        lost = [m for m in self._lost() if os.path.exists(m[2]) and not _is_linked(m[2])]
        self.uncovered.update(target for kind, _, target in lost if kind == "link")
        return self._mount(lost)

    def close(self) -> None:
        """Let go of the namespace, which is unmounted when its last holder does."""
        os.close(self._namespace)
        os.close(self._table)

    def _lost(self) -> list[Mount]:
        listing = b""
        while chunk := os.pread(self._table, 1 << 16, len(listing)):
            listing += chunk
        points = set(mounts.mount_points(listing))
        gone = [f"{target}/" for target in self.paths if target not in points]
        # Pins are not listed by their own paths. One can go only with a mount below it.
        return [
            mount
            for mount in self.wanted
            if (
                any(path.startswith(f"{mount[2]}/") for path in gone)
                if mount[0] == "pin"
                else mount[2] not in points
            )
        ]

    def _mount(self, new: list[Mount]) -> bool:
        """In a child, since there is no way back out of the namespaces."""
        if not new:
            return True
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        try:
            mounts.amend(self._namespace, new, self._stage)
            os._exit(0)
        finally:
            os._exit(1)


def _is_linked(path: str) -> bool:
    return os.path.realpath(path) != path
