"""Signs that the user's editor, and not a command, saved a file.

Linux tells only a privileged process who wrote to a file, so undo goes by what editors leave.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import unquote_to_bytes

import msgspec

_EDITOR = re.compile(rb"(?:[gnm]?vim?|nano|emacs|hx|helix|micro|kak|gedit|kate|subl)(?:[.-].*)?")
_SCRATCH_FILE = re.compile(rb"\..+\.(?:sw[n-px]|kate-swp)|\.#.+|#.+#|.+___jb_(?:tmp|old)___")
#: VS Code and its forks note each save in a local history, in these folders of the home directory.
_HISTORIES = (
    *(
        f"{base}/{editor}/User/History"
        for base in (".config", "Library/Application Support")
        for editor in ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
    ),
    ".vscode-server/data/User/History",
    ".cursor-server/data/User/History",
)


class _History(msgspec.Struct):
    resource: str  # the file's URI


def is_scratch_file(path: bytes) -> bool:
    """Whether an editor keeps such a file beside one that it has open."""
    return bool(_SCRATCH_FILE.fullmatch(os.path.basename(path)))


class Editors:
    """What the user's editors have open now, and have saved since a moment. It looks on demand."""

    def __init__(self, root: bytes, since: int) -> None:
        self._root = root
        self._since = since

    def saved(self, path: bytes) -> bool:
        """Whether an editor's own history has a save of this file."""
        return os.path.join(self._root, path) in self._saves

    def have_open(self, path: bytes) -> bool:
        """Whether an editor has a swap file for it, or was started on it and still runs."""
        location = os.path.join(self._root, path)
        folder, name = os.path.split(location)
        scratch = (b".%s.swp" % name, b".#%s" % name, b".%s.kate-swp" % name)
        return location in self._arguments or any(
            os.path.lexists(os.path.join(folder, other)) for other in scratch
        )

    @cached_property
    def _saves(self) -> set[bytes]:
        saves = set()
        for history in _HISTORIES:
            for entry in _entries(os.path.join(os.path.expanduser("~"), history)):
                with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
                    if entry.stat().st_mtime_ns >= self._since:
                        with open(os.path.join(entry.path, "entries.json"), "rb") as file:
                            uri = msgspec.json.decode(file.read(), type=_History).resource
                        location = re.sub(r"^[\w-]+://[^/]*", "", uri)
                        saves.add(os.path.realpath(unquote_to_bytes(location)))
        return saves

    @cached_property
    def _arguments(self) -> set[bytes]:
        files = set()
        for process in (entry.path for entry in _entries("/proc") if entry.name.isdigit()):
            with contextlib.suppress(OSError), open(f"{process}/cmdline", "rb") as file:
                program, *arguments = file.read().split(b"\0")
                if _EDITOR.fullmatch(os.path.basename(program)):
                    cwd = os.fsencode(os.readlink(f"{process}/cwd"))
                    files |= {os.path.realpath(os.path.join(cwd, name)) for name in arguments}
        return files


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from entries
