"""Telling when a command has installed something in a private cache, which ends with the session.

Some tools keep environments and programs among their caches. The command succeeds, so without a
word the user would expect to find them in their own shell.
"""

import glob
import os
from collections.abc import Mapping

from treadle.coder.sandbox import caches
from treadle.coder.sandbox.layout import Mount
from treadle.programs import inside

_PACKAGES = "lib/*/site-packages/*.dist-info"
#: By the variable that moves a folder: the folder within it, and a pattern for what is installed.
_INSTALLED = (
    ("XDG_CACHE_HOME", "pypoetry/virtualenvs", f"*/{_PACKAGES}"),
    ("XDG_CACHE_HOME", "ms-playwright", "*/INSTALLATION_COMPLETE"),
    ("CARGO_HOME", "bin", "*"),
    ("GOPATH", "bin", "*"),
    ("WORKON_HOME", "", f"*/{_PACKAGES}"),
    ("UV_TOOL_DIR", "", f"*/{_PACKAGES}"),
    ("UV_PYTHON_INSTALL_DIR", "", "*/bin/python*"),
    ("YARN_GLOBAL_FOLDER", "cache", "*.zip"),
    ("RUSTUP_HOME", "toolchains", "*/lib/rustlib/components"),
)


class Installations:
    """The private folders of one sandbox that may come to hold more than a cache."""

    def __init__(self, mounts: list[Mount], variables: Mapping[str, str], told: set[str]) -> None:
        """`variables` are the sandbox's. `told` has the places that need no second word."""
        self._told = told
        self._folders: dict[str, tuple[str, str]] = {}  # by the user's place, with the pattern
        layers = {target: source for kind, source, target in mounts if kind == "overlay"}
        places = {store.variable: store.place for store in caches.stores()}
        for variable, name, pattern in _INSTALLED:
            place = os.path.realpath((places.get(variable) or caches.main_cache(variable)) / name)
            if variable in variables:
                self._folders[place] = (f"{variables[variable]}/{name}".rstrip("/"), pattern)
            for top in (top for top in layers if inside(place, [top])):
                self._folders[place] = (f"{layers[top]}/upper{place[len(top) :]}", pattern)

    @property
    def possible(self) -> bool:
        """Whether `new` is worth calling. It does not block."""
        untold = (self._folders[place] for place in self._folders.keys() - self._told)
        return any(_is_used(folder) for folder, _ in untold)

    def new(self) -> list[str]:
        """What to tell of the places that have gained something. It reads the disk."""
        notes = []
        for place in sorted(self._folders.keys() - self._told):
            folder, pattern = self._folders[place]
            found = glob.iglob(f"{glob.escape(folder)}/{pattern}")
            # A link leads to what the user already had.
            if any(os.path.realpath(os.path.dirname(path)).startswith(folder) for path in found):
                self._told.add(place)
                notes.append(
                    f"What was installed in {place} is the sandbox's own, and lasts until the "
                    "session ends. For the user to have it, run that again with sandbox: false."
                )
        return notes


def _is_used(folder: str) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(not entry.name.startswith(".") for entry in entries)
    except OSError:
        return False
