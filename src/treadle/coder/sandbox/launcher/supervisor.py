"""One command's supervisor. It lives as long as anything that the command started."""

import os
import select
import signal
import sys

from treadle.supervision import process_tree

from . import listening, wire

CANNOT_START = 126
MAX_SERVERS = 64


def supervise(control: int, output: int, woken: int) -> None:
    """Run the command that arrives on `control`. The end of that socket ends the command."""
    shell = _start(wire.read_request(control), output)
    os.close(output)
    # Only Linux hands orphans to their supervisor. Elsewhere the process group is all we know.
    groups = [] if sys.platform == "linux" else [-shell]
    poller = select.poll()
    poller.register(control, select.POLLIN)
    poller.register(woken, select.POLLIN)
    alive = True
    stopped = False
    try:
        while alive and not stopped:
            ready = dict(poller.poll(200 if groups else None))
            ended: dict[int, int] = {}
            if woken in ready:
                os.read(woken, 4096)
            if control in ready and (stopped := not _obey(control, groups)):
                ended = process_tree.end_descendants(groups=groups)
            reaped, alive = process_tree.reap()
            alive = alive or process_tree.send(groups, 0)
            if shell in (ended := ended | reaped):
                wire.report(control, wire.EXITED, wire.STATUS.pack(ended[shell], alive))
    finally:
        if alive and not stopped:  # Treadle went away just as a report was sent
            process_tree.end_descendants(groups=groups)


def _start(request: wire.Request, output: int) -> int:
    """With `fork`, since some builds of Python cannot start a session through `posix_spawn`."""
    argv, environment, cwd, terminal = request
    if child := os.fork():
        return child
    name = cwd
    try:
        os.setsid()
        process_tree.restore_signals()
        for stream in (0, 1, 2) if terminal else (1, 2):
            os.dup2(output, stream)
        if terminal:
            import fcntl
            import termios

            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(cwd)
        name = argv[0]
        os.execve(name, argv, environment)
    except Exception as error:  # or the command would seem to have been killed, with no output
        reason = getattr(error, "strerror", None) or repr(error)
        os.write(output, b"treadle: %s: %s\n" % (name, os.fsencode(reason)))
    finally:
        os._exit(CANNOT_START)


def _obey(control: int, groups: list[int]) -> bool:
    """Carry out Treadle's next request. False if it has hung up."""
    request = os.read(control, 1)
    if request == wire.LIST_SERVERS:
        wire.report(control, wire.SERVERS, b"".join(_servers()[:MAX_SERVERS]))
    elif request:
        number = signal.SIGSTOP if request == wire.PAUSE else signal.SIGCONT
        process_tree.send(process_tree.descendants() + groups, number)
    return bool(request)


def _servers() -> list[bytes]:
    """The TCP addresses that the command's processes listen on."""
    sockets = listening.sockets()
    found = set()
    for pid in process_tree.descendants() if sockets else ():
        try:
            names = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            continue
        for name in names:
            try:
                found.add(sockets.get(os.readlink(f"/proc/{pid}/fd/{name}"), b""))
            except OSError:
                continue
    return sorted(filter(None, found))
