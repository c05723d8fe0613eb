"""An unfinished rebase, whose `exec` lines run for whoever continues it.

Each line that a command leaves is rewritten, so that it runs only in the sandbox.
"""

import contextlib
import fcntl
import os
import re
import signal
import sys
import time

from treadle.coder.sandbox.plain_files import folder_of, read_plain, replace_plain
from treadle.supervision import process_tree

STEPS = "rebase-merge/git-rebase-todo"
#: A merge strategy is a program's name, which with a slash in it leads into the work tree.
_STRATEGIES = {"rebase-merge/strategy": rb"/", "sequencer/opts": rb"(?is)strategy\s*=.*/"}
FILES = (STEPS, *_STRATEGIES)

_EXEC = rb"[ \t\r]*(?:x|exec)[ \t\r]+(.*?)\r?"
_BEFORE = b"""exec if [ -n "$TREADLE_SANDBOX" ]; then eval '"""
_AFTER = b"""'; else echo "Skipped: this line runs only in Treadle's sandbox." >&2; fi"""
_CONFINED = re.escape(_BEFORE) + rb"(?:[^']|'\\'')*+" + re.escape(_AFTER)
_WRITES_STEPS = rb"\0rebase\0(.*\0)?(-[a-z]*[ix]|--interactive|--exec|--edit-todo)"
_LEASE_TRIES = 20


def steps(git_folder: str) -> list[bytes]:
    """The lines that are left to do."""
    return (read_plain(f"{git_folder}/{STEPS}") or b"").split(b"\n")


def runs_commands(git_folder: str) -> bool:
    """Whether an unfinished rebase has `exec` lines."""
    return any(re.fullmatch(_EXEC, line) for line in steps(git_folder))


def confine(git_folder: str, users: set[bytes], since_ns: int) -> None:
    """Rewrite the `exec` lines but for the `users`. It adds those that the user is writing now."""
    path = f"{git_folder}/{STEPS}"
    content = read_plain(path)
    if content is None or (confined := _confined(content, users)) == content:
        return
    with contextlib.suppress(OSError):
        if (status := os.lstat(path)).st_ctime_ns < since_ns or _user_is_rebasing(git_folder):
            users.update(content.split(b"\n"))
        elif status.st_nlink > 1 or not os.access(path, os.W_OK):
            replace_plain(path, confined, 0o644)
        else:
            _rewrite(path, users)


def planted(git_folder: str) -> list[str]:
    """What cannot be rewritten: links to steps elsewhere, and strategies that name a file."""
    found = []
    for top in ("rebase-merge", "sequencer"):
        if os.path.islink(folder := f"{git_folder}/{top}"):
            found.append(folder)
        elif os.path.isdir(folder):
            for name in (name for name in FILES if name.startswith(top)):
                content = read_plain(path := f"{git_folder}/{name}")
                if content is None:
                    found += [path] if os.path.lexists(path) and read_plain(path) is None else []
                elif name in _STRATEGIES and re.search(_STRATEGIES[name], content):
                    found.append(path)
    return found


def _confined(content: bytes, users: set[bytes]) -> bytes:
    lines = content.split(b"\n")
    for index, line in enumerate(lines):
        command = re.fullmatch(_EXEC, line)
        if command and line not in users and not re.fullmatch(_CONFINED, line):
            lines[index] = _BEFORE + command[1].replace(b"'", b"'\\''") + _AFTER
    return b"\n".join(lines)


def _rewrite(path: str, users: set[bytes]) -> None:
    """In place: git may be at work, and a rename could put stale steps over its newer file."""
    with folder_of(path) as folder:
        flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
        handle = os.open(os.path.basename(path), flags, dir_fd=folder)
    try:
        _hold_off_readers(handle)
        os.pwrite(handle, _confined(os.pread(handle, os.fstat(handle).st_size, 0), users), 0)
    finally:
        os.close(handle)


def _hold_off_readers(handle: int) -> None:
    """With a lease, whoever opens the file waits until it is closed, and sees no half of it."""
    if sys.platform == "linux":
        for _ in range(_LEASE_TRIES):
            try:
                fcntl.fcntl(handle, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
                fcntl.fcntl(handle, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            except BlockingIOError:  # somebody has it open
                time.sleep(0.001)
                continue
            except OSError:
                return
            return


def _user_is_rebasing(git_folder: str) -> bool:
    """Whether a git outside any sandbox is writing this rebase's steps, or working through them."""
    confined = set(process_tree.descendants())
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with contextlib.suppress(OSError):
            if not name.isdigit() or int(name) in confined:
                continue
            with open(f"/proc/{name}/cmdline", "rb") as file:
                if not re.search(_WRITES_STEPS, file.read()):
                    continue
            with open(f"/proc/{name}/environ", "rb") as file:
                if b"TREADLE_SANDBOX=" in file.read():
                    continue
            pointer = os.path.join(os.readlink(f"/proc/{name}/cwd"), ".git")
            leads = os.fsdecode(read_plain(pointer) or b"").removeprefix("gitdir:").strip()
            place = os.path.join(os.path.dirname(pointer), leads) if leads else pointer
            if os.path.realpath(place) == git_folder:
                return True
    return False
