"""Namespaces and mounts, for when bubblewrap is not there to make them, or has already left."""

import _socket
import os
import struct

from .linux import call

#: What to do, from where, and to which path. `layout.py` makes them.
Mount = tuple[str, str, str]

_NEW_MOUNTS = 0x20000
_NEW_IPC = 0x8000000
_NEW_USER = 0x10000000
_NEW_NETWORK = 0x40000000
_MOUNT_READ_ONLY = 0x1
_BIND = 0x1000
_RECURSIVE = 0x4000
_SLAVE = 0x80000
_MOUNT_SETATTR = 442
_AT_CWD = -100
_AT_RECURSIVE = 0x8000
_READ_ONLY = 0x1
_NO_DEVICES = 0x4
_GET_OWNER = 0xB701
_SET_INTERFACE_FLAGS = 0x8914
_INTERFACE_UP = 0x1
_OPEN_TREE = 428
_CLONE = 0x1
_AT_NO_FOLLOW = 0x100
_MOVE_MOUNT = 429
_FROM_DESCRIPTOR = 0x4
_DETACH = 0x2


def unshare(*, network: bool) -> None:
    """Enter namespaces of our own. Without `network`, that includes one with only loopback."""
    kinds = _NEW_MOUNTS | _NEW_IPC | (0 if network else _NEW_NETWORK)
    try:
        call("unshare", kinds)  # root needs no user namespace, and so keeps seeing every owner
    except PermissionError:
        user = os.getuid()
        group = os.getgid()
        call("unshare", kinds | _NEW_USER)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    call("mount", None, "/", None, _RECURSIVE | _SLAVE, None)
    if not network:
        handle = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        request = struct.pack("16sH22x", b"lo", _INTERFACE_UP)
        call("ioctl", handle.fileno(), _SET_INTERFACE_FLAGS, request, about="raising loopback")
        handle.close()


def build(mounts: list[Mount], stage: str) -> None:
    """Make all read-only, but for what `mounts` opens."""
    # Sources are opened first, since a mount may cover the source of a later one.
    sources = {path: os.open(path, os.O_PATH) for _, path, _ in mounts if os.path.exists(path)}
    for kind, source, target in mounts:
        handle = f"/proc/self/fd/{sources.get(source)}"
        if kind == "overlay":
            _overlay(handle, target)
        elif kind in ("write", "read") and source in sources:
            _make_mount_point(target, folder=os.path.isdir(handle))
            _mount(handle, target, None, _BIND)
        elif kind == "hide" and os.path.exists(target):
            _hide(target)
        elif kind == "empty":
            _mount("tmpfs", target, "tmpfs", 0, "mode=0755")
    for descriptor in sources.values():
        os.close(descriptor)
    _set_attributes("/", on=_READ_ONLY)
    for kind, _, target in mounts:
        if kind in ("write", "overlay") and os.path.exists(target):
            _make_writable(target)
        elif kind != "pin" and os.path.exists(target):
            _set_attributes(target, on=_READ_ONLY)
    _pin(mounts, stage)
    if os.path.isdir("/dev/shm"):
        _mount("tmpfs", "/dev/shm", "tmpfs", 0, "mode=1777")
    if os.path.exists("/dev/ptmx"):  # terminals of its own, so that the user's is out of reach
        _mount("devpts", "/dev/pts", "devpts", 0, "newinstance,ptmxmode=0666")
        _mount("/dev/pts/ptmx", "/dev/ptmx", None, _BIND)


def amend(namespace: int, mounts: list[Mount], stage: str) -> None:
    """Add mounts to a running sandbox.

    An overlay opens its target, so add one only before the first command, which could leave a link
    on its path. A cover opens only its source.
    """
    owner = call("ioctl", namespace, _GET_OWNER)
    if os.fstat(owner).st_ino != os.stat("/proc/self/ns/user").st_ino:
        call("setns", owner, _NEW_USER)
    call("setns", namespace, _NEW_MOUNTS)
    for kind, source, target in mounts:
        if kind == "pin" or not os.path.exists(target):
            continue
        if kind == "overlay":
            _slip_in_overlay(source, target, stage)
        elif kind == "link":
            _attach(_copy_of_mount(source, _AT_NO_FOLLOW), target)
        elif kind == "cover":
            _mount(source, target, None, _BIND)
            _set_attributes(target, off=_READ_ONLY)
        else:
            if kind == "hide":
                _hide(target)
            else:
                _mount(target, target, None, _BIND)
            _set_attributes(target, on=_READ_ONLY)
    _pin(mounts, stage)


def mount_points(table: bytes) -> list[str]:
    """The paths in the text of a `mountinfo` file."""
    points = []
    for line in filter(None, table.split(b"\n")):
        first, *escaped = line.split(b" ")[4].split(b"\\")
        rest = (bytes([int(piece[:3], 8)]) + piece[3:] for piece in escaped)
        points.append(os.fsdecode(first + b"".join(rest)))
    return points


def _slip_in_overlay(layers: str, target: str, stage: str) -> None:
    """Lay an overlay over `target`, but under whatever is mounted inside it, such as a mask."""
    with open("/proc/1/mountinfo", "rb") as table:  # bubblewrap's /proc shows the launcher alone
        below = {point for point in mount_points(table.read()) if point.startswith(f"{target}/")}
    outermost = [p for p in below if not any(p.startswith(f"{other}/") for other in below)]
    copies = {point: _copy_of_mount(point, _AT_RECURSIVE) for point in outermost}
    _mount(layers, stage, None, _BIND)
    _set_attributes(stage, off=_READ_ONLY)
    _overlay(stage, target)
    call("umount2", stage, _DETACH)
    for point, copy in copies.items():
        _attach(copy, point)


def _overlay(layers: str, target: str) -> None:
    options = f"lowerdir={target},upperdir={layers}/upper,workdir={layers}/work"
    _mount("overlay", target, "overlay", 0, f"{options},userxattr,volatile")


def _copy_of_mount(path: str, flags: int) -> int:
    return call("syscall", _OPEN_TREE, _AT_CWD, path, _CLONE | flags, about=f"copying {path}")


def _attach(copy: int, target: str) -> None:
    about = f"mounting {target}"
    call("syscall", _MOVE_MOUNT, copy, "", _AT_CWD, target, _FROM_DESCRIPTOR, about=about)
    os.close(copy)


def _pin(mounts: list[Mount], stage: str) -> None:
    """A mount point cannot be renamed, but nor can files be renamed into it.

    So each folder is made one through a second view of its parent, which is then covered.
    """
    for kind, _, target in mounts:
        if kind == "pin" and os.path.isdir(target):
            parent, name = os.path.split(target)
            _mount(parent, stage, None, _BIND)
            _mount("tmpfs", f"{stage}/{name}", "tmpfs", _MOUNT_READ_ONLY)
            _mount("tmpfs", stage, "tmpfs", _MOUNT_READ_ONLY)


def _make_writable(path: str) -> None:
    try:
        _set_attributes(path, off=_READ_ONLY)
    except PermissionError:  # the host has something read-only mounted below it
        _set_attributes(path, off=_READ_ONLY, recursive=False)


def _hide(path: str) -> None:
    if os.path.isdir(path):
        _mount("tmpfs", path, "tmpfs", 0, "mode=0111")
    else:
        _mount("/dev/null", path, None, _BIND)
        _set_attributes(path, on=_NO_DEVICES)  # so that opening it fails, even for root


def _make_mount_point(path: str, *, folder: bool) -> None:
    if not os.path.exists(path):
        os.makedirs(path if folder else os.path.dirname(path), exist_ok=True)
        if not folder:
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))


def _mount(source: str, target: str, kind: str | None, flags: int, data: str | None = None) -> None:
    flags |= _RECURSIVE if flags & _BIND else 0
    call("mount", source, target, kind, flags, data, about=f"mounting {target}")


def _set_attributes(path: str, *, on: int = 0, off: int = 0, recursive: bool = True) -> None:
    change = struct.pack("4Q", on, off, 0, 0)
    flags = _AT_RECURSIVE if recursive else 0
    call("syscall", _MOUNT_SETATTR, _AT_CWD, path, flags, change, len(change), about=path)
