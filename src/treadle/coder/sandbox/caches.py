"""Build caches. A command gets private ones, so it cannot plant code for the user's next build.

Where it can, the sandbox lays an overlay over each of the user's. Elsewhere variables send the
tools to a private folder, which starts with as much of the user's cache as each tool can share.
`installations.py` tells when a private one holds more than a cache.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from treadle.coder.places import config_dir, data_dir
from treadle.coder.sandbox.policy import Policy
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.programs import find_program, inside, program_in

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
#: Its telemetry writes in the home directory, and the build fails if it cannot.
_NO_TELEMETRY = {"ASTRO_TELEMETRY_DISABLED": "1"}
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


class Store(NamedTuple):
    """A folder outside the main caches, without which a tool does not work."""

    place: Path
    variable: str = ""  # moves it
    #: Projects or settings record this program's path to it, so it is made rather than moved.
    program: str = ""
    shared: str = ""  # what a private folder may link to. With none, one that exists stays in use


def stores() -> list[Store]:
    """Where the user's variables and the tools' defaults put them."""
    home = Path.home()
    data = data_dir().parent
    state = Path(os.environ.get("XDG_STATE_HOME") or home / ".local/state")
    usual = [
        Store(data / "pnpm", "PNPM_HOME", program="pnpm"),
        Store(home / ".yarn/berry", "YARN_GLOBAL_FOLDER", program="yarn"),
        Store(data / "uv/python", "UV_PYTHON_INSTALL_DIR", program="uv"),
        Store(data / "uv/tools", "UV_TOOL_DIR", shared="[!.]*"),
        Store(data / "virtualenvs", "WORKON_HOME", shared="*"),
        Store(data / "hatch", "HATCH_DATA_DIR"),
        Store(config_dir().parent / "hatch", program="hatch"),
        Store(data / "pipx"),
        Store(state / "pipx"),
        Store(state / "pdm/log", "PDM_LOG_DIR", shared="*"),
        Store(data / "jupyter/runtime", "JUPYTER_RUNTIME_DIR", shared="*"),
        Store(home / ".nuget/packages", "NUGET_PACKAGES"),
        Store(home / ".pub-cache", "PUB_CACHE"),
        Store(home / ".rustup", "RUSTUP_HOME"),
        *(Store(home / name) for name in (".bun/install/cache", ".ivy2", ".sbt")),
    ]
    moved = (os.environ.get(store.variable, "") for store in usual)
    return [
        store._replace(place=Path(path)) if os.path.isabs(path) else store
        for store, path in zip(usual, moved, strict=True)
    ]


def host_caches() -> list[str]:
    """The user's caches that exist, none inside another, for a sandbox to lay overlays over."""
    path = os.get_exec_path()
    needed = [
        store.place for store in stores() if store.program and program_in(store.program, path)
    ]
    for place in (main_cache("XDG_CACHE_HOME"), *needed):
        with contextlib.suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
    places = sorted({os.path.realpath(place) for place in _all_places() if place.is_dir()})
    return [place for place in places if not inside(os.path.dirname(place), places)]


def hold_treadle() -> bool:
    """Whether Treadle, or the Python that runs it, lies in one of them, as when uv installed it."""
    places = list(map(os.path.realpath, _all_places()))
    return any(inside(os.path.realpath(own), places) for own in (__file__, sys.base_prefix))


def redirect(temp_folder: TempFolder, overlaid: list[str], policy: Policy) -> dict[str, str]:
    """Variables that send tools to the temporary folder, for each cache that is not writable."""

    def writable(place: Path | str) -> bool:
        return inside(os.path.realpath(place), [*overlaid, *policy.writable])

    variables = dict(_NO_TELEMETRY)
    for name in _MAIN:
        if not writable(main_cache(name) / ("pkg" if name == "GOPATH" else "")):
            variables[name] = _private(temp_folder, name, main_cache(name), _SHARED.get(name, ()))
    for name in _MOVED:
        if os.path.isabs(value := os.environ.get(name, "")) and not writable(value):
            variables[name] = _private(temp_folder, name)
    for store in stores():
        movable = store.variable and (store.shared or not store.place.is_dir())
        if movable and not writable(store.place):
            linked = [store.shared] if store.shared else []
            variables[store.variable] = _private(temp_folder, store.variable, store.place, linked)
    if sys.platform == "darwin" and "GOCACHE" not in os.environ:  # Go ignores XDG_CACHE_HOME there
        variables["GOCACHE"] = _private(temp_folder, "GOCACHE")
    if "GOPATH" in variables or "GOMODCACHE" in variables:
        variables |= _warm_go_modules(policy)
    if "GRADLE_USER_HOME" in variables and (main_cache("GRADLE_USER_HOME") / "caches").is_dir():
        variables["GRADLE_RO_DEP_CACHE"] = str(main_cache("GRADLE_USER_HOME") / "caches")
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
    downloads = Path(
        os.environ.get("GOMODCACHE") or main_cache("GOPATH") / "pkg/mod", "cache/download"
    )
    if not (downloads.is_absolute() and downloads.is_dir()):
        return {}
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if go := find_program("go", policy.writable):
            usual = subprocess.check_output([go, "env", "GOPROXY"], cwd="/", text=True, timeout=10)
            return {"GOPROXY": f"{downloads.as_uri()},{usual.strip()}"}
    return {}


def main_cache(variable: str) -> Path:
    """The user's own folder for one of the main caches, by the variable that moves it."""
    moved = os.environ.get(variable, "").partition(os.pathsep)[0]
    return Path(moved) if os.path.isabs(moved) else Path.home() / _MAIN[variable]


def _all_places() -> list[Path]:
    places = [main_cache(variable) for variable in _MAIN if variable != "GOPATH"]
    places += [main_cache("GOPATH") / "pkg", main_cache("GOPATH") / "bin", _maven_home()]
    places += [store.place for store in stores()]
    moved = (os.environ.get(variable, "") for variable in _MOVED)
    return [*places, *map(Path, filter(os.path.isabs, moved))]


def _maven_home() -> Path:
    return Path.home() / ".m2"
