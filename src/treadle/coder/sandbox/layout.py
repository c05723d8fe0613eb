"""A policy as a list of mounts, for the Linux backends."""

import contextlib
import itertools
import os
import stat
import sys
from pathlib import Path

from treadle.coder.sandbox.launcher import landlock
from treadle.coder.sandbox.policy import Policy, parents_to_pin
from treadle.coder.sandbox.temp_folder import TempFolder
from treadle.programs import inside

#: A kind, a source and a target. `write` and `read` show the source at the target, `overlay` keeps
#: changes in the source, `hide` and `empty` cover the target, and `pin` stops it being renamed.
#: `link` covers the target with the source, which is a symbolic link, and `cover` with a folder.
Mount = tuple[str, str, str]

_TEMPORARY = ("/tmp", "/var/tmp")
#: Where services keep their sockets.
_RUNTIME = "/run"
#: The parts of it that programs need on NixOS, and to resolve names.
_NEEDED = ("/run/current-system", "/run/opengl-driver", "/etc/resolv.conf")
_PRECEDENCE = ("pin", "empty", "overlay", "write", "read", "hide")


def mounts_for(
    policy: Policy, temp_folder: TempFolder, overlaid: list[str], slot: int
) -> list[Mount]:
    """In the order to make them, over a read-only view of the host."""
    temporary = _replaceable(_TEMPORARY, policy)
    runtime = _replaceable((_RUNTIME,), policy)
    mounts = [("write", str(temp_folder.tmp), folder) for folder in temporary]
    mounts += [("empty", "", folder) for folder in runtime]
    mounts += [("read", path, path) for path in _kept_in_view(policy, temporary + runtime)]
    mounts += [("overlay", str(temp_folder.layer(cache, slot)), cache) for cache in overlaid]
    mounts.append(("read", str(temp_folder.path), str(temp_folder.path)))
    own = [str(temp_folder.tmp), str(temp_folder.cache)]
    mounts += [("write", path, path) for path in (*own, *policy.writable)]
    sockets = [("hide", "", path) for path in _host_sockets()]
    mounts = _in_order(mounts)
    for (_, source, target), folder in itertools.product(mounts, temporary):
        if target.startswith(f"{folder}/"):
            temp_folder.clear_way(target[len(folder) :].lstrip("/"), folder=os.path.isdir(source))
    mounts += [mount for mount in guard_mounts(policy) + sockets if shows(mounts, mount[2])]
    return _in_order(mounts)


def shows(mounts: list[Mount], path: str) -> bool:
    """Whether the host's `path` is in sight through these mounts, rather than under a stand-in."""
    for kind, source, target in reversed(mounts):
        if kind not in ("pin", "hide") and inside(path, [target]):
            return source == target or kind == "overlay"
    return True


def guard_mounts(policy: Policy) -> list[Mount]:
    """The mounts that guard protected and unreadable paths, and keep their folders in place."""
    existing = filter(os.path.exists, (*policy.read_only, *policy.protected))
    kept = [path for path in map(os.path.realpath, existing) if policy.may_write(path)]
    mounts = [("hide", "", path) for path in policy.unreadable]
    mounts += [("read", path, path) for path in kept if not inside(path, policy.unreadable)]
    closed = [target for _, _, target in mounts]
    pins = {parent for path in closed for parent in parents_to_pin(path, policy)}
    mounts += [("pin", "", path) for path in pins if not inside(path, closed)]
    return _in_order(mounts)


def _in_order(mounts: list[Mount]) -> list[Mount]:
    """Outer before inner, and at one path only the strictest."""
    ranked = sorted(mounts, key=lambda mount: (mount[2].split("/"), _PRECEDENCE.index(mount[0])))
    return list({mount[2]: mount for mount in ranked}.values())


def _replaceable(folders: tuple[str, ...], policy: Policy) -> list[str]:
    real = dict.fromkeys(map(os.path.realpath, folders))
    return [folder for folder in real if os.path.isdir(folder) and not policy.may_write(folder)]


def _kept_in_view(policy: Policy, replaced: list[str]) -> list[str]:
    """The home directory, Python and the tools on PATH, where they lie in a replaced folder."""
    python = [sys.prefix, sys.base_prefix, os.path.realpath(sys.executable)]
    wanted = [str(Path.home()), *python, str(Path(__file__).resolve().parents[2]), *_NEEDED]
    for entry in filter(os.path.isabs, (*os.get_exec_path(), *policy.visible)):
        folder = os.path.normpath(entry)
        wanted += [folder, os.path.dirname(folder)] if folder.endswith("bin") else [folder]
    kept: list[str] = []
    for path in sorted({*wanted, *map(os.path.realpath, wanted)}):
        below = inside(path, replaced) and path not in replaced
        if below and os.path.exists(path) and not inside(path, (*kept, *policy.writable)):
            # Under a link's own name, the masks of what it leads to would not hold.
            real = os.path.realpath(path)
            if real == path or not any(inside(secret, [real]) for secret in policy.unreadable):
                kept.append(path)
    return kept


def _host_sockets() -> list[str]:
    """A read-only mount does not stop a connection, and only new kernels' Landlock does."""
    if landlock.version() >= landlock.SOCKET_PATHS:
        return []
    found = set()
    with contextlib.suppress(OSError), open("/proc/net/unix", "rb") as table:
        for line in table:
            path = os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1])
            with contextlib.suppress(OSError, ValueError):
                if path.startswith("/") and stat.S_ISSOCK(os.stat(path).st_mode):
                    found.add(os.path.realpath(path))
    return [path for path in found if not inside(path, ["/dev"])]
