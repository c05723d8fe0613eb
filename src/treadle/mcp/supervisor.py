"""A program that runs a server and ends all of its processes when its parent goes, even by SIGKILL.

`supervisor.py LIFELINE PROGRAM...`: LIFELINE is the descriptor of a pipe that the parent holds.
"""

import contextlib
import os
import select
import signal
import sys
import time

EXIT_SECONDS = 0.5  # for a server to notice that its input has ended
TERM_SECONDS = 1.0
_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(self, server: int) -> None:
        self._server = server
        self.status: int | None = None  # as a shell gives it

    def reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._server:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.status = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def end_all(self) -> None:
        """Children that left the server's group come to us as their parents die."""
        started = time.monotonic()
        warned = set[int]()
        while (waited := time.monotonic() - started) < 3 * TERM_SECONDS:
            alive = self.reap()
            for target in (-self._server, *_children()):
                polite = 0 if target in warned else signal.SIGTERM
                with contextlib.suppress(OSError):
                    os.kill(target, polite if waited < TERM_SECONDS else signal.SIGKILL)
                    alive = True
                warned.add(target)
            if not alive:
                return
            time.sleep(0.01)


def keep(lifeline: int, argv: list[str]) -> int:
    os.set_inheritable(lifeline, False)
    _adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    defaults = (signal.SIGPIPE, signal.SIGXFSZ)
    try:
        supervisor = Supervisor(
            os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=defaults)
        )
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    os.close(0)  # so that the server's closing them is seen
    os.close(1)
    while supervisor.status is None and select.select([lifeline, woken], [], [])[0] == [woken]:
        if set(os.read(woken, 512)) != {signal.SIGCHLD}:
            break
        supervisor.reap()
    deadline = time.monotonic() + EXIT_SECONDS
    while supervisor.reap() and supervisor.status is None and time.monotonic() < deadline:
        time.sleep(0.005)
    supervisor.end_all()
    return supervisor.status or 0


def _adopt_orphans() -> None:
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> list[int]:
    """Empty where there is no /proc."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


if __name__ == "__main__":
    sys.exit(keep(int(sys.argv[1]), sys.argv[2:]))
