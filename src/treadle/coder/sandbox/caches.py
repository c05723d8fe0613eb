"""Build caches. A command gets private ones, so it cannot plant code for the user's next build.

Where it can, the sandbox lays an overlay over each of the user's. Elsewhere variables send the
tools to a private folder, which starts with as much of the user's cache as each tool can share.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from treadle.coder.sandbox.policy import Policy
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.programs import find_program, inside

#: The variables that move the main caches, and their usual places under the home directory.
_MAIN = {
    "XDG_CACHE_HOME": ".cache",
    "npm_config_cache": ".npm",
    "CARGO_HOME": ".cargo",
    "GRADLE_USER_HOME": ".gradle",
    "GOPATH": "go",
}
#: Variables that move one tool's cache out of those.
_MOVED = (
    "BUN_INSTALL_CACHE_DIR",
    "CCACHE_DIR",
    "GOCACHE",
    "GOMODCACHE",
    "NPM_CONFIG_CACHE",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "YARN_CACHE_FOLDER",
)
#: Caches that only an overlay can make writable.
_OVERLAID_ONLY = (
    ".bun/install/cache",
    ".ivy2",
    ".local/share/pnpm/store",
    ".nuget/packages",
    ".sbt",
    ".yarn/berry",
)
#: Entries of ~/.cache that are installations, which would be slow to fetch again.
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
#: What a private folder links to in the user's, by the variable that names it.
_SHARED = {
    "XDG_CACHE_HOME": _INSTALLED,
    "CARGO_HOME": ("config", "config.toml", "registry/*/*/*", "git/checkouts/*/*", "git/db/*"),
    "GRADLE_USER_HOME": ("gradle.properties", "init.gradle", "init.d", "jdks"),
}


def host_caches() -> list[str]:
    """The user's caches that exist, none inside another, for a sandbox to lay overlays over."""
    with contextlib.suppress(OSError):
        _place("XDG_CACHE_HOME").mkdir(exist_ok=True)
    named = [_place(variable) for variable in _MAIN if variable != "GOPATH"]
    named += [_place("GOPATH") / "pkg", _maven_home()]
    named += [Path.home() / name for name in _OVERLAID_ONLY]
    named += [Path(os.environ[name]) for name in _MOVED if os.path.isabs(os.environ.get(name, ""))]
    places = sorted({os.path.realpath(place) for place in named if place.is_dir()})
    return [place for place in places if not inside(os.path.dirname(place), places)]


def redirect(temp_folder: TempFolder, overlaid: list[str], policy: Policy) -> dict[str, str]:
    """Variables that send tools to the temporary folder, for each cache that is not writable."""

    def writable(place: Path | str) -> bool:
        return inside(os.path.realpath(place), [*overlaid, *policy.writable])

    variables = {}
    for name in _MAIN:
        if not writable(_place(name) / ("pkg" if name == "GOPATH" else "")):
            variables[name] = _private(temp_folder, name, _place(name), _SHARED.get(name, ()))
    for name in _MOVED:
        if os.path.isabs(value := os.environ.get(name, "")) and not writable(value):
            variables[name] = _private(temp_folder, name)
    if sys.platform == "darwin" and "GOCACHE" not in os.environ:  # Go ignores XDG_CACHE_HOME there
        variables["GOCACHE"] = _private(temp_folder, "GOCACHE")
    if "GOPATH" in variables or "GOMODCACHE" in variables:
        variables |= _warm_go_modules(policy)
    if "GRADLE_USER_HOME" in variables and (_place("GRADLE_USER_HOME") / "caches").is_dir():
        variables["GRADLE_RO_DEP_CACHE"] = str(_place("GRADLE_USER_HOME") / "caches")
    if not writable(_maven_home()):
        options = [f"-Dmaven.repo.local={_private(temp_folder, 'maven')}"]
        if " " not in (shared := str(_maven_home() / "repository")):
            options.append(f"-Dmaven.repo.local.tail={shared}")  # read-only, from Maven 3.9
        variables["MAVEN_OPTS"] = " ".join([*options, os.environ.get("MAVEN_OPTS", "")]).strip()
    if "UV_LINK_MODE" not in os.environ:  # no hard link crosses a mount, and uv would warn
        variables["UV_LINK_MODE"] = "copy"
    return variables


def _private(
    temp_folder: TempFolder, name: str, host: Path | None = None, shared: Iterable[str] = ()
) -> str:
    """A folder for one cache. It is filled only once: after that a command may have left links."""
    folder = temp_folder.cache / name.lower()
    with contextlib.suppress(OSError):
        folder.mkdir()
        for path in (path for pattern in shared if host for path in host.glob(pattern)):
            link = folder / path.relative_to(host or "")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    return str(folder)


def _warm_go_modules(policy: Policy) -> dict[str, str]:
    """Go can use the downloads in a module cache as the first of its proxies."""
    downloads = Path(os.environ.get("GOMODCACHE") or _place("GOPATH") / "pkg/mod", "cache/download")
    if not (downloads.is_absolute() and downloads.is_dir()):
        return {}
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if go := find_program("go", policy.writable):
            usual = subprocess.check_output([go, "env", "GOPROXY"], cwd="/", text=True, timeout=10)
            return {"GOPROXY": f"{downloads.as_uri()},{usual.strip()}"}
    return {}


def _place(variable: str) -> Path:
    moved = os.environ.get(variable, "").partition(os.pathsep)[0]
    return Path(moved) if os.path.isabs(moved) else Path.home() / _MAIN[variable]


def _maven_home() -> Path:
    return Path.home() / ".m2"
