"""Build caches. A command gets private ones, so it cannot plant code for the user's next build."""

import contextlib
import os
from pathlib import Path

from treadle.coder.sandbox.temp_folder import TempFolder

#: Where tools keep them under the home directory, and the variable that moves each, if one does.
_CACHES = {
    ".cache": "XDG_CACHE_HOME",
    ".npm": "npm_config_cache",
    "go/pkg": None,
    ".cargo": None,
    ".gradle": None,
    ".m2": None,
}
#: Entries of ~/.cache that are installations, which a command with no network cannot fetch again.
_INSTALLED = (
    "Cypress",
    "huggingface",
    "ms-playwright",
    "node",
    "pre-commit",
    "puppeteer",
    "pypoetry",
    "torch",
)


def host_caches() -> list[str]:
    """The user's caches that exist, for a sandbox to lay its own changes over."""
    with contextlib.suppress(OSError):
        _place(".cache").mkdir(exist_ok=True)
    places = (os.path.realpath(_place(name)) for name in _CACHES)
    return list(dict.fromkeys(place for place in places if os.path.isdir(place)))


def redirect(temp_folder: TempFolder, writable: list[str]) -> dict[str, str]:
    """Variables that send tools to the scratch folder, for the caches that are not `writable`."""
    variables = {}
    used = os.path.lexists(temp_folder.cache / "cache")  # then it may be a link
    for name, variable in _CACHES.items():
        if variable and os.path.realpath(_place(name)) not in writable:
            variables[variable] = str(temp_folder.folder(f"cache/{name.lstrip('.')}"))
    if not used and (private := variables.get("XDG_CACHE_HOME")):
        for installed in (_place(".cache") / name for name in _INSTALLED):
            if installed.is_dir():
                Path(private, installed.name).symlink_to(installed)
    return variables


def _place(name: str) -> Path:
    moved = os.environ.get(_CACHES[name] or "", "")
    return Path(moved) if os.path.isabs(moved) else Path.home() / name
