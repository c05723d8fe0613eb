"""Landlock: rules that the kernel holds a process and its descendants to, with no privileges."""

import os
import stat
import struct

from .linux import call

#: The first versions that can do each thing.
TRUNCATION = 3
DEVICE_CONTROL = 5
SCOPES = 6
SOCKET_PATHS = 9
#: Before this, no file could be moved to another folder, which ordinary work needs.
OLDEST_USABLE = 2

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_EXECUTE = 1 << 0
_WRITE = 1 << 1
_READ = 1 << 2
_LIST = 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_MOVE = 1 << 13
_TRUNCATE = 1 << 14
_CONTROL = 1 << 15
_CONNECT = 1 << 16
_FOR_FILES = _EXECUTE | _WRITE | _READ | _TRUNCATE | _CONTROL
_ABSTRACT_SOCKETS = 1 << 0
_SIGNALS = 1 << 1
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict_files(abi: int, writable: list[str], unreadable: list[str]) -> None:
    """Allow reading all but `unreadable`, and writing `writable`. Cuts off the host's sockets."""
    handled = (_MOVE << 1) - 1
    handled |= _TRUNCATE if abi >= TRUNCATION else 0
    handled |= _CONTROL if abi >= DEVICE_CONTROL else 0
    rules = [("/", _LIST)]
    rules += [(path, _READ | _EXECUTE) for path in _all_but("/", ["/dev", *unreadable])]
    devices = [f"/dev/{name}" for name in _DEVICES]
    rules += [(path, handled & ~_MAKE_DEVICES) for path in (*writable, *devices)]
    _restrict(abi, handled, rules)


def restrict_sockets(abi: int) -> None:
    """Cut off only the Unix sockets that were made outside, for a sandbox that mounts its files."""
    if abi >= SOCKET_PATHS:
        _restrict(abi, _MOVE, [("/", _MOVE)])  # any rule about files forbids moves, unless allowed
    elif abi >= SCOPES:
        _restrict(abi, 0, [])


def _restrict(abi: int, handled: int, rules: list[tuple[str, int]]) -> None:
    # No rule grants `_CONNECT`: it does not bind the sockets that were made inside.
    handled |= _CONNECT if abi >= SOCKET_PATHS else 0
    attributes = struct.pack("3Q", handled, 0, _ABSTRACT_SOCKETS | _SIGNALS if abi >= SCOPES else 0)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0, about="Landlock")
    for path, rights in rules:
        try:
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        mode = os.fstat(handle).st_mode
        if not stat.S_ISLNK(mode):  # a link is judged by where it leads
            rule = struct.pack("=Qi", rights if stat.S_ISDIR(mode) else rights & _FOR_FILES, handle)
            call("syscall", _ADD_RULE, ruleset, 1, rule, 0, about=f"Landlock rule for {path}")
        os.close(handle)
    call("syscall", _RESTRICT_SELF, ruleset, 0, about="Landlock")
    os.close(ruleset)


def _all_but(folder: str, excluded: list[str]) -> list[str]:
    """Landlock can only allow, so leaving a path out means naming all that lies beside it."""
    try:
        paths = [os.path.join(folder, name) for name in os.listdir(folder)]
    except OSError:
        return []
    allowed = []
    for path in paths:
        if path not in excluded:
            below = [other for other in excluded if other.startswith(f"{path}/")]
            allowed += _all_but(path, below) if below else [path]
    return allowed
