"""The ways to confine a process, and how each is told a policy."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.places import data_dir
from treadle.coder.sandbox import caches, layout
from treadle.coder.sandbox.policy import Policy
from treadle.coder.sandbox.process import LaunchError, launcher_argv
from treadle.coder.sandbox.seatbelt import seatbelt_argv
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.programs import find_program, inside


class Backend(Struct, frozen=True):
    name: Literal["bubblewrap", "landlock", "seatbelt"]
    namespaces: bool = False  # it has mounts, and a network, of its own
    overlays: bool = False  # caches start as copies of the user's
    late: bool = False  # Treadle mounts the overlays, as bubblewrap cannot before 0.11

    @property
    def closes_network(self) -> bool:
        """Whether it can keep commands off the network, so that the proxy is their only way."""
        return self.namespaces or self.name == "seatbelt"


class Setup(Struct, frozen=True):
    prefix: list[str]  # goes before the launcher's command line
    spec: str  # the launcher's own part
    environment: dict[str, str]  # for its commands
    mounts: list[layout.Mount] = []
    late_mounts: list[layout.Mount] = []  # those of them to add once it has started
    slot: int = 0  # which of the temporary folder's sets of overlays it uses


#: The best first. Whether one works here is known only by starting it.
_LINUX = (
    Backend("bubblewrap", namespaces=True, overlays=True),
    Backend("bubblewrap", namespaces=True, overlays=True, late=True),
    Backend("bubblewrap", namespaces=True),
    Backend("landlock", namespaces=True, overlays=True),
    Backend("landlock", namespaces=True),
    Backend("landlock"),
)


def candidates(wanted: str) -> list[Backend]:
    """The backends to try, in order, for the setting `sandbox.backend`."""
    offered: tuple[Backend, ...] = {"linux": _LINUX, "darwin": (Backend("seatbelt"),)}.get(
        sys.platform, ()
    )
    if _LINUX[0] in offered and caches.hold_treadle():
        # The launcher would start from an overlay, in which an earlier command can have changed it.
        offered = _LINUX[1:]
    return [backend for backend in offered if wanted in ("auto", backend.name)]


def set_up(backend: Backend, policy: Policy, temp_folder: TempFolder, slot: int = 0) -> Setup:
    """Fill the temporary folder, and say how to start the launcher. It reads the disk."""
    private = [str(temp_folder.tmp), str(temp_folder.cache)]
    host = caches.host_caches() if backend.overlays else []
    overlaid = [path for path in host if not inside(path, policy.own_folders)]
    environment = caches.redirect(temp_folder, overlaid, policy)
    environment |= {"TMPDIR": str(temp_folder.tmp), "TREADLE_SANDBOX": backend.name}
    if "XDG_RUNTIME_DIR" in os.environ:
        environment["XDG_RUNTIME_DIR"] = str(temp_folder.folder("cache/run"))
    if backend.name == "seatbelt":
        return Setup(seatbelt_argv(policy, private), "", environment, slot=slot)
    mounts = layout.mounts_for(policy, temp_folder, overlaid, slot) if backend.namespaces else []
    if backend.name == "bubblewrap":
        spec = temp_folder.spec({"backend": backend.name})
        late = [mount for mount in mounts if backend.late and mount[0] == "overlay"]
        first = [("read", mount[2], mount[2]) if mount in late else mount for mount in mounts]
        return Setup(_bubblewrap_argv(policy, first), spec, environment, mounts, late, slot)
    if not mounts:
        # Beside a hidden folder, Landlock alone can open only what exists when it starts.
        with contextlib.suppress(OSError):
            (data_dir() / "worktrees").mkdir(exist_ok=True)
    opened = [target for kind, _, target in mounts if kind in ("write", "overlay")]
    # Landlock cannot take back part of a folder that it has opened.
    unreadable = [path for path in policy.unreadable if not policy.may_write(path)]
    rules = {
        "backend": backend.name,
        "mounts": mounts,
        "stage": str(temp_folder.stage),
        "network": policy.network,
        "writable": opened or [*policy.writable, *private],
        "unreadable": [] if mounts else unreadable,
    }
    return Setup([], temp_folder.spec(rules), environment, mounts, slot=slot)


def wrap(backend: Backend, policy: Policy, temp_folder: TempFolder, argv: list[str]) -> list[str]:
    """What follows `env`, to run one program confined."""
    setup = set_up(
        replace(backend, overlays=False) if backend.late else backend, policy, temp_folder
    )
    variables = [f"{name}={value}" for name, value in setup.environment.items()]
    tie = ["--die-with-parent"] if backend.name == "bubblewrap" else []
    return [*variables, *setup.prefix, *tie, *launcher_argv("exec", setup.spec, *argv)]


def _bubblewrap_argv(policy: Policy, mounts: list[layout.Mount]) -> list[str]:
    program = find_program("bwrap", policy.own_folders)
    if program is None:
        raise LaunchError("it is not installed")
    argv = [program, "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--new-session"]
    argv += [] if policy.network else ["--unshare-net"]
    argv += ["--ro-bind", "/", "/"]
    # A mount point cannot be renamed, even once the project's own mount has covered it.
    for target in (target for kind, _, target in mounts if kind == "pin"):
        argv += ["--ro-bind-try", target, target]
    argv += ["--dev", "/dev", "--proc", "/proc"]
    sealed = []
    for kind, source, target in (mount for mount in mounts if mount[0] != "pin"):
        if kind in ("write", "read"):
            argv += ["--bind-try" if kind == "write" else "--ro-bind-try", source, target]
        elif kind == "overlay":
            layers = [str(Path(source, name)) for name in ("upper", "work")]
            argv += ["--overlay-src", target, "--overlay", *layers, target]
        elif os.path.isdir(target):
            argv += ["--tmpfs", target]
            sealed += ["--remount-ro", target]  # last, as mount points may be made inside it
        elif os.path.exists(target):
            argv += ["--ro-bind", "/dev/null", target]  # without devices, so it cannot be opened
    return [*argv, *sealed]
