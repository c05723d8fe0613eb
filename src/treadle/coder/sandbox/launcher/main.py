"""The launcher's entry points."""

import _socket
import marshal
import os
import select
import signal
import sys

from . import process_tree, supervisor, wire

if sys.platform == "linux":
    from . import landlock, linux, mounts


def main() -> None:
    """`serve ORDERS CHANNEL`, `exec ORDERS PROGRAM...` or `amend ORDERS NAMESPACE`.

    ORDERS is a file that says how to confine this process, or empty if it is not to be.
    """
    _, action, path, *rest = sys.argv
    try:
        if action == "serve":
            _serve(path, _socket.socket(fileno=int(rest[0])))
        elif action == "exec":
            _exec(path, rest)
        elif sys.platform == "linux":
            with open(path, "rb") as file:
                mounts.amend(int(rest[0]), *marshal.load(file))
    except OSError as error:
        sys.exit(": ".join(filter(None, [error.filename, error.strerror])))


def _confine(path: str, *, warden: _socket.socket | None = None) -> int:
    """Returns the kernel's version of Landlock."""
    if not path or sys.platform != "linux":
        return 0
    with open(path, "rb") as file:
        spec = marshal.load(file)
    abi = landlock.version()
    if spec["backend"] == "bubblewrap":
        linux.drop_privileges()
        landlock.restrict_sockets(abi)
        return abi
    if abi < landlock.OLDEST_USABLE:
        raise OSError(0, "the kernel does not offer it (it needs Linux 5.19, with Landlock on)")
    if warden:
        _leave_a_warden(warden)
    if spec["mounts"]:
        mounts.unshare(network=spec["network"])
        mounts.build(spec["mounts"], spec["stage"])
    linux.drop_privileges()
    landlock.restrict_files(abi, spec["writable"], spec["unreadable"])
    return abi


def _leave_a_warden(channel: _socket.socket) -> None:
    """Go on in a child. Without a process namespace, nothing else would end the orphans."""
    process_tree.become_supervisor(b"treadle-warden")
    if launcher := os.fork():
        channel.close()
        os.waitpid(launcher, 0)
        process_tree.end_descendants()
        os._exit(0)
    if sys.platform == "linux":
        linux.prctl(linux.SET_DUMPABLE, 1)  # or it could not write its own maps of user ids


def _exec(path: str, argv: list[str]) -> None:
    cwd = os.getcwd()
    _confine(path)
    os.chdir(cwd)  # onto the new mounts
    if sys.platform == "linux":
        linux.prctl(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        raise OSError(error.errno, error.strerror, argv[0]) from None


def _serve(path: str, channel: _socket.socket) -> None:
    os.set_inheritable(channel.fileno(), False)
    abi = _confine(path, warden=channel)
    names = ("ns/mnt", "mountinfo") if path else ()
    own = [os.open(f"/proc/self/{name}", os.O_RDONLY) for name in names]
    process_tree.become_supervisor(b"treadle-launch")
    wire.send(channel, wire.GREETING.pack(abi), own)
    for descriptor in own:
        os.close(descriptor)
    os.dup2(1, 2)  # nobody reads the errors from here on
    try:
        _fork_supervisors(channel)
    finally:
        process_tree.end_descendants()
        os._exit(0)


def _fork_supervisors(channel: _socket.socket) -> None:
    """One for each request, until the channel ends."""
    pipe = process_tree.watch_children()
    poller = select.poll()
    poller.register(channel.fileno(), select.POLLIN)
    poller.register(pipe[0], select.POLLIN)
    supervisors: set[int] = set()
    while True:
        ready = dict(poller.poll())
        if pipe[0] in ready:
            os.read(pipe[0], 4096)
            ended, _ = process_tree.reap()
            killed = any(code and pid in supervisors for pid, code in ended.items())
            supervisors -= ended.keys()
            process_tree.send(list(supervisors), signal.SIGCONT)  # a stopped one could end nothing
            if killed:
                process_tree.end_descendants(spared=supervisors)
        if channel.fileno() in ready:
            request, descriptors = wire.receive(channel)
            if not request:
                return
            if pid := os.fork():
                supervisors.add(pid)
                for descriptor in descriptors:
                    os.close(descriptor)
            else:
                _supervise(descriptors, unneeded=[channel.detach(), *pipe])


def _supervise(descriptors: list[int], unneeded: list[int]) -> None:
    try:
        woken, _ = process_tree.watch_children()
        for descriptor in unneeded:
            os.close(descriptor)
        process_tree.become_supervisor(b"treadle-command")
        supervisor.keep(descriptors[0], descriptors[1], woken)
    finally:
        os._exit(0)
