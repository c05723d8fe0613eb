"""Noticing files that changed behind a server's back, for servers that leave this to the client."""

import os
import time
from pathlib import Path

from treadle.coder.files import list_files
from treadle.coder.lsp.catalog import Spec
from treadle.coder.lsp.source import Stamp, stamp
from treadle.tools import in_thread

CREATED = 1
CHANGED = 2
DELETED = 3
_FRESH_SECONDS = 2  # the person's own editor gives no sign
_SURVEY_SHARE = 0.05  # of the time, at most, unless a tool may have changed something


class Watch:
    """Finds changes by comparing the files of one server's languages with their last state."""

    def __init__(self, spec: Spec, root: Path) -> None:
        self._spec = spec
        self._root = root
        self._stamps: dict[str, Stamp] = {}
        self._fresh_until = 0.0

    def expect_changes(self) -> None:
        """Make the next call of `changes` look, however recent the last one was."""
        self._fresh_until = 0.0

    async def changes(self) -> list[tuple[Path, int]]:
        """Since the last call."""
        started = time.monotonic()
        if started < self._fresh_until:
            return []
        after = await in_thread(self._survey, await list_files(self._root))
        before = self._stamps
        self._stamps = after
        now = time.monotonic()
        self._fresh_until = now + max(_FRESH_SECONDS, (now - started) / _SURVEY_SHARE)
        changed = [name for name, mark in after.items() if (name, mark) not in before.items()]
        events = [(Path(name), CHANGED if name in before else CREATED) for name in changed]
        return events + [(Path(name), DELETED) for name in before.keys() - after.keys()]

    def _survey(self, names: list[str]) -> dict[str, Stamp]:
        spec = self._spec
        endings = (*spec.extensions, *spec.root_markers)
        names = [name for name in names if name.endswith(endings)]
        paths = [f"{self._root}/{name}" for name in names]
        paths += map(str, self._root.glob(spec.packages) if spec.packages else ())
        # A server may have noted that a folder is missing, so new folders are news too.
        holders = map(Path, set(map(os.path.dirname, names)))
        folders = {str(self._root / f) for holder in holders for f in (holder, *holder.parents)}
        return dict.fromkeys(sorted(folders)) | {path: stamp(path) for path in paths}
