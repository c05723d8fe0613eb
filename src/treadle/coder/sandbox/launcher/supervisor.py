"""A supervisor. It has one command at a time, for as long as anything that it started lives."""

import _socket
import os
import select
import sys

from treadle.supervision import process_tree

from . import listening, signal, wire

CANNOT_START = 126
MAX_SERVERS = 64


def serve(control: _socket.socket, woken: int) -> None:
    """Run each command that arrives on `control`. The end of that socket ends the command."""
    while True:
        request, descriptors = wire.receive(control)
        if not request:
            return
        if request == wire.START:  # any other was meant for the last command, and came too late
            details = wire.read_value(control.recv)
            if not _supervise(details, control.fileno(), descriptors[0], woken):
                return


def _supervise(request: wire.Request, control: int, output: int, woken: int) -> bool:
    """Returns whether the command ended by itself and left nothing, so that another may follow."""
    shell = _spawn(request, output) or _fork(request, output)
    os.close(output)
    # Only Linux hands orphans to their supervisor. Elsewhere the process group is all we know.
    groups = [] if sys.platform == "linux" else [-shell]
    poller = select.poll()
    poller.register(control, select.POLLIN)
    poller.register(woken, select.POLLIN)
    alive = True
    stopped = False
    left_nothing = False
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
                left_nothing = not (alive or stopped)
    finally:
        if alive and not stopped:  # Treadle went away just as a report was sent
            process_tree.end_descendants(groups=groups)
    return left_nothing


def _spawn(request: wire.Request, output: int) -> int | None:
    """The quick way, which copies no memory. Some builds of Python cannot start a session so."""
    argv, environment, cwd, terminal = request
    if terminal:
        return None
    try:
        os.chdir(cwd)
        return os.posix_spawn(
            argv[0],
            argv,
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, output, stream) for stream in (1, 2)],
            setsid=True,
            setsigdef=process_tree.RESTORED,
            setsigmask=(),
        )
    except Exception:  # `_fork` does it, or says why that cannot be done
        return None
    finally:
        os.chdir("/")


def _fork(request: wire.Request, output: int) -> int:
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
