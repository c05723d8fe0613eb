"""A process's descendants: adopting them, and ending them."""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:  # the same without its enums, which would slow the start of every helper
    import _signal as signal

__all__ = [
    "become_supervisor",
    "descendants",
    "end_descendants",
    "reap",
    "restore_signals",
    "send",
    "watch_children",
]

GRACE_SECONDS = 1.0
#: Signals that a careless `kill` or `pkill` sends, and which must not end a supervisor.
IGNORED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
#: What a child must get back: Python ignores the last two, and `exec` keeps a signal ignored.
RESTORED = (*IGNORED, signal.SIGPIPE, signal.SIGXFSZ)
_SET_DUMPABLE = 4
_SET_NAME = 15
_SET_CHILD_SUBREAPER = 36


def become_supervisor(name: bytes) -> None:
    """Adopt orphaned descendants, and keep them from taking over this process or its sockets."""
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)
    if sys.platform != "linux":
        return
    try:
        import ctypes
    except ImportError:  # a Python that was built without libffi
        return
    prctl = ctypes.CDLL(None).prctl
    zero = ctypes.c_long(0)
    prctl(_SET_CHILD_SUBREAPER, ctypes.c_long(1), zero, zero, zero)
    prctl(_SET_DUMPABLE, zero, zero, zero, zero)
    prctl(_SET_NAME, name, zero, zero, zero)  # so that `pkill python` passes it by


def restore_signals() -> None:
    """Give a forked child the usual handling of signals, before it calls `exec`."""
    signal.set_wakeup_fd(-1)
    for number in RESTORED:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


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


def end_descendants(
    spared: set[int] | None = None, groups: list[int] | None = None
) -> dict[int, int]:
    """TERM, and after a moment KILL. `groups` stands in where descendants cannot be listed.

    With `groups` it also reaps, since a zombie keeps its group alive, and returns the exit codes.
    """

    def targets() -> list[int]:
        return descendants(spared) + (groups or [])

    first = targets()
    send(first, signal.SIGTERM)
    send(first, signal.SIGCONT)
    ended: dict[int, int] = {}
    started = time.monotonic()
    pause = 0.001
    while (waited := time.monotonic() - started) < 3 * GRACE_SECONDS:
        if groups:
            ended |= reap()[0]
        if not send(targets(), 0 if waited < GRACE_SECONDS else signal.SIGKILL):
            break
        time.sleep(pause := min(pause * 2, 0.05))
    return ended
