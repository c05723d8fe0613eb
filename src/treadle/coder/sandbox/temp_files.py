"""One set of temporary files for a session's commands and file tools."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from treadle.coder.project import Workspace
from treadle.programs import inside
from treadle.tools import in_thread

if TYPE_CHECKING:
    from treadle.coder.sandbox.temp_folder import TempFolder

_VARIABLE = r"\$(?:TMPDIR|\{TMPDIR(?::-/tmp)?\})(?=/|$)"


class TempFiles:
    """Each workspace root has a folder, which is `$TMPDIR` and in most sandboxes `/tmp` too."""

    def __init__(self, enabled: Callable[[], bool], replaces_tmp: Callable[[], bool]) -> None:
        """Without a sandbox there is no such folder, and `$TMPDIR` is the user's own."""
        self._enabled = enabled
        self._replaces_tmp = replaces_tmp
        self._folders: dict[Path, TempFolder] = {}

    def folder(self, root: Path) -> "TempFolder":
        """The root's folder, made anew if a cleaner of /tmp has taken it. Raises `OSError`."""
        from treadle.coder.sandbox.temp_folder import TempFolder

        if root in self._folders and not self._folders[root].intact:
            self._folders.pop(root).remove()
        if root not in self._folders:
            self._folders[root] = TempFolder()
        return self._folders[root]

    def tmpdir(self, root: Path) -> Path:
        """What `$TMPDIR` is for commands."""
        if self._enabled():
            return self.folder(root).tmp
        return Path(os.environ.get("TMPDIR") or "/tmp")

    def holds(self, path: Path, root: Path) -> bool:
        """Whether a resolved path is one of the session's own temporary files."""
        return root in self._folders and path.is_relative_to(self._folders[root].tmp)

    def locate(self, path: str, workspace: Workspace) -> str:
        """Where a command would find `path`, if it is in `$TMPDIR` or in the private `/tmp`.

        A name that only the user's /tmp has keeps meaning that, so that they can point to a file.
        """
        if variable := re.match(_VARIABLE, path):
            return f"{self.tmpdir(workspace.root)}{path[variable.end() :]}"
        named = re.match(r"(/(?:var/)?tmp)/+([^/]+)", path)
        if not named or ".." in path.split("/") or not self._replaces_tmp():
            return path
        if inside(os.path.normpath(path), [str(workspace.root)]):
            return path
        rest = path[named.start(2) :]
        if not os.path.lexists(named[0]):
            return f"{self.tmpdir(workspace.root)}/{rest}"
        # The private /tmp also has empty folders, on which the project and others are mounted.
        private = (
            self._folders[workspace.root].tmp / rest if workspace.root in self._folders else None
        )
        return str(private) if private and os.path.isfile(private) else path

    async def remove(self, root: Path | None = None) -> None:
        """Delete one root's files, or all."""
        for key in [key for key in self._folders if root in (None, key)]:
            await in_thread(self._folders.pop(key).remove)
