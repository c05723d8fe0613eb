"""A process's descendants: adopting them, and ending them."""

import os
import signal
import sys
import time

GRACE_SECONDS = 1.0
#: Signals that a careless `kill` or `pkill` sends, and which must not end a supervisor.
IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def become_supervisor(name: bytes) -> None:
    """Adopt orphaned descendants, and keep them from taking over this process or its sockets."""
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform == "linux":
        from . import linux

        linux.prctl(linux.SET_CHILD_SUBREAPER, 1)
        linux.prctl(linux.SET_DUMPABLE, 0)
        linux.prctl(linux.SET_NAME, name)  # so that `pkill python` passes it by


def watch_children() -> tuple[int, int]:
    """A pipe whose first end becomes readable when a child has ended."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return woken, wake


def reap() -> tuple[dict[int, int], bool]:
    """The exit codes of the children that have ended, as a shell gives them, and if more live."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if pid == 0:
            return ended, True
        code = os.waitstatus_to_exitcode(status)
        ended[pid] = code if code >= 0 else 128 - code


def descendants(spared: set[int] | None = None) -> list[int]:
    """The living ones, without the `spared` children and theirs. Empty where there is no /proc."""
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    fields = file.read().rpartition(b")")[2].split()
                # A zombie with threads is a process whose first thread alone has ended.
                if fields[0] != b"Z" or int(fields[17]) > 1:
                    children.setdefault(int(fields[1]), []).append(int(name))
            except (OSError, IndexError):
                continue
    found = [pid for pid in children.pop(os.getpid(), ()) if pid not in (spared or ())]
    for pid in found:
        found += children.pop(pid, ())
    return found


def send(targets: list[int], number: int) -> bool:
    """Signal processes, or groups by their negative ids. True if any was there to get it."""
    reached = False
    for target in targets:
        try:
            os.kill(target, number)
        except OSError:
            continue
        reached = True
    return reached


def end_descendants(spared: set[int] | None = None, groups: list[int] | None = None) -> None:
    """TERM, and after a moment KILL. `groups` stands in where descendants cannot be listed."""

    def targets() -> list[int]:
        return descendants(spared) + (groups or [])

    first = targets()
    send(first, signal.SIGTERM)
    send(first, signal.SIGCONT)
    started = time.monotonic()
    pause = 0.001
    while (waited := time.monotonic() - started) < 3 * GRACE_SECONDS:
        if not send(targets(), 0 if waited < GRACE_SECONDS else signal.SIGKILL):
            return
        time.sleep(pause := min(pause * 2, 0.05))
