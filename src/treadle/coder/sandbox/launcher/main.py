"""The launcher's entry points."""

import _socket
import marshal
import os
import select
import sys

from treadle.supervision import process_tree

from . import signal, supervisor, wire


def main() -> None:
    """Do what the arguments say. SPEC is a file with the details, or empty for no confinement.

    - `serve SPEC CHANNEL`: confine this process, and start the commands that Treadle sends.
    - `exec SPEC PROGRAM...`: confine this process, and become the program.
    - `watch SPEC CHANNEL PROGRAM...`: be the warden of the sandbox that the program starts.
    """
    _, action, path, *rest = sys.argv
    try:
        if action == "serve":
            _serve(path, _socket.socket(fileno=int(rest[0])))
        elif action == "exec":
            _exec(path, rest)
        else:
            from . import warden

            with open(path, "rb") as file:
                tasks = marshal.load(file)
            warden.watch(tasks, int(rest[0]), rest[1:])
    except OSError as error:
        sys.exit(": ".join(filter(None, [error.filename, error.strerror])))
    except ImportError as error:
        sys.exit(f"this Python was built without the module {error.name}")


def _confine(path: str) -> int:
    """Returns the kernel's version of Landlock."""
    if not path or sys.platform != "linux":
        return 0
    from . import landlock, linux, mounts

    with open(path, "rb") as file:
        spec = marshal.load(file)
    abi = landlock.version()
    if spec["backend"] == "bubblewrap":
        linux.drop_privileges()
        landlock.restrict_sockets(abi)
        return abi
    if abi < landlock.OLDEST_USABLE:
        raise OSError(0, "the kernel does not offer it (it needs Linux 5.19, with Landlock on)")
    if spec["mounts"]:
        mounts.unshare(network=spec["network"])
        mounts.build(spec["mounts"], spec["stage"])
    linux.drop_privileges()
    landlock.restrict_files(abi, spec["writable"], spec["unreadable"])
    return abi


def _exec(path: str, argv: list[str]) -> None:
    cwd = os.getcwd()
    _confine(path)
    os.chdir(cwd)  # onto the new mounts
    if sys.platform == "linux":
        from . import linux

        linux.prctl(linux.SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    process_tree.restore_signals()
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        raise OSError(error.errno, error.strerror, argv[0]) from None


def _serve(path: str, channel: _socket.socket) -> None:
    os.set_inheritable(channel.fileno(), False)
    abi = _confine(path)
    names = ("ns/mnt", "mountinfo") if path else ()
    own = [os.open(f"/proc/self/{name}", os.O_RDONLY) for name in names]
    process_tree.become_supervisor(b"treadle-launch")
    wire.send(channel, wire.GREETING.pack(abi), own)
    for descriptor in own:
        os.close(descriptor)
    os.dup2(1, 2)  # nobody reads the errors from here on
    try:
        _answer_requests(channel)
    finally:
        process_tree.end_descendants()
        os._exit(0)


def _answer_requests(channel: _socket.socket) -> None:
    """Fork a supervisor, or make a socket, for each request until the channel ends."""
    pipe = process_tree.watch_children()
    poller = select.poll()
    poller.register(channel.fileno(), select.POLLIN)
    poller.register(pipe[0], select.POLLIN)
    families = {request: family for family, request in wire.MAKE_SOCKET.items()}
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
        if channel.fileno() not in ready:
            continue
        request, descriptors = wire.receive(channel)
        if not request:
            return
        if request in families:
            _send_socket(families[request], _socket.socket(fileno=descriptors[0]))
            continue
        if request == wire.SUPERVISE_AND_CONFIRM:
            channel.send(request)
        if pid := os.fork():
            supervisors.add(pid)
            os.close(descriptors[0])
        else:
            _be_a_supervisor(descriptors[0], unneeded=[channel.detach(), *pipe])


def _send_socket(family: int, reply: _socket.socket) -> None:
    """A socket belongs to the network where it was made, whichever process then uses it."""
    try:
        made = _socket.socket(family)
        try:
            wire.send(reply, b".", [made.fileno()])
        finally:
            made.close()
    except OSError:  # as on a kernel without IPv6. Treadle sees the reply end
        pass
    finally:
        reply.close()


def _be_a_supervisor(control: int, unneeded: list[int]) -> None:
    try:
        woken, _ = process_tree.watch_children()
        for descriptor in unneeded:
            os.close(descriptor)
        process_tree.become_supervisor(b"treadle-command")
        supervisor.serve(_socket.socket(fileno=control), woken)
    finally:
        os._exit(0)
