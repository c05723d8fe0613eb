"""Treadle's end of a launcher, and of each command that it starts."""

import asyncio
import contextlib
import fcntl
import os
import select
import signal
import socket
import subprocess
import sys
import termios
from collections import deque
from collections.abc import Callable, Sequence
from ipaddress import IPv6Address

from treadle.coder.sandbox.launcher import wire
from treadle.errors import TreadleError
from treadle.llm.text import clip
from treadle.supervision import helper_argv
from treadle.tools import in_thread

START_SECONDS = 30
STOP_SECONDS = 5
WARDEN_SECONDS = 120
#: macOS can lose a descriptor whose sender closes it before it has been received.
CONFIRM_DESCRIPTORS = sys.platform == "darwin"
_PACKAGE_FOLDER = os.path.dirname(os.path.realpath(__file__))
_TERMINAL_SIZE = (40, 120)
_CHUNK = 1 << 16
_LARGEST_PIPE = 1 << 20

#: An IP address and a port.
Server = tuple[str, int]


class LaunchError(TreadleError):
    """A sandbox or a command could not be started."""


def launcher_argv(*arguments: str) -> list[str]:
    return helper_argv("launcher.main", *arguments, folder=_PACKAGE_FOLDER)


class Process:
    """A command, with all that it starts. Its output goes to `receive` as it comes."""

    def __init__(
        self,
        control: socket.socket,
        output: int,
        receive: Callable[[bytes], None],
        release: Callable[[socket.socket, bool], None],
    ) -> None:
        """At the end `release` gets `control`, and whether its supervisor can take more."""
        self._release = release
        self._stopped = False
        self.exit_code: int | None = None  # stays None if its supervisor was killed
        self.left_processes = False
        self.serves = False  # it listened on a port when `servers` last looked
        self.exited = asyncio.Event()  # the command itself has ended
        self.ended = asyncio.Event()  # and so has everything that it started
        self.wrote = asyncio.Event()  # set by each piece of output, for a watcher to clear
        self.bytes_per_second: float | None = None  # beyond this its writes are made to wait
        self._control = control
        self._output = output
        self._receive = receive
        self._reports = b""
        self._asked: deque[asyncio.Future[list[Server]]] = deque()
        self._unwritten = b""
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(output, self._read_output)
        self._loop.add_reader(control.fileno(), self._read_reports)

    async def stop(self) -> None:
        """TERM, then KILL. It goes ahead even if the caller is cancelled."""
        if not self.ended.is_set():
            self._stopped = True
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            self._loop.call_later(STOP_SECONDS, self._end)
            await self.ended.wait()

    def pause(self) -> None:
        """Suspend all its processes until `resume`."""
        self._tell(wire.PAUSE)

    def resume(self) -> None:
        """Let its processes go on after `pause`."""
        self._tell(wire.RESUME)

    def write(self, data: bytes) -> None:
        """Type into a command that was started with a terminal."""
        if not self.ended.is_set():
            self._unwritten += data
            self._write_input()

    async def servers(self) -> list[Server]:
        """The TCP addresses that its processes listen on. Only Linux can tell."""
        if not self._tell(wire.LIST_SERVERS):
            return []
        self._asked.append(answer := self._loop.create_future())
        await asyncio.wait([answer], timeout=STOP_SECONDS)  # a command can stop its supervisor
        return answer.result() if answer.done() else []

    def _tell(self, request: bytes) -> bool:
        try:
            return not self.ended.is_set() and bool(self._control.send(request))
        except OSError:
            return False

    def _write_input(self) -> None:
        try:
            written = os.write(self._output, self._unwritten)
        except OSError as error:
            written = 0 if isinstance(error, BlockingIOError) else len(self._unwritten)
        self._unwritten = self._unwritten[written:]
        if self._unwritten:
            self._loop.add_writer(self._output, self._write_input)
        else:
            self._loop.remove_writer(self._output)

    def _read_reports(self) -> None:
        try:
            received = self._control.recv(_CHUNK)
        except OSError:
            received = b""
        self._reports += received
        while len(self._reports) >= wire.HEADER.size:
            kind, length = wire.HEADER.unpack_from(self._reports)
            if len(self._reports) < (end := wire.HEADER.size + length):
                break
            self._take_report(kind, self._reports[wire.HEADER.size : end])
            self._reports = self._reports[end:]
        if not received:
            self._end()

    def _take_report(self, kind: bytes, body: bytes) -> None:
        if kind == wire.SERVERS and self._asked:
            rows = ((IPv6Address(host), port) for host, port in wire.SERVER.iter_unpack(body))
            servers = [(str(host.ipv4_mapped or host), port) for host, port in rows]
            self.serves = bool(servers)
            self._asked.popleft().set_result(servers)
        elif kind == wire.EXITED:
            self.exit_code, self.left_processes = wire.STATUS.unpack(body)
            if self.left_processes:
                self._drain()
                self.exited.set()
            else:
                self._end()

    def _read_output(self) -> None:
        """One chunk for each pass of the event loop, so that a flood holds up nothing else."""
        try:
            chunk = os.read(self._output, _CHUNK)
        except BlockingIOError:
            return
        except OSError:  # how a terminal says that its other end has closed
            chunk = b""
        self._receive(chunk)
        self.wrote.set()
        if not chunk:
            self._loop.remove_reader(self._output)
        elif self.bytes_per_second:
            self._loop.remove_reader(self._output)
            self._loop.call_later(len(chunk) / self.bytes_per_second, self._read_on)

    def _read_on(self) -> None:
        if not self.ended.is_set():
            self._loop.add_reader(self._output, self._read_output)

    def _drain(self) -> None:
        """Take what is in the pipe, without waiting for whoever may still hold its other end."""
        left = _LARGEST_PIPE
        with contextlib.suppress(OSError):
            while left > 0 and (chunk := os.read(self._output, left)):
                self._receive(chunk)
                left -= len(chunk)

    def _end(self) -> None:
        if self.ended.is_set():
            return
        self._drain()
        self._loop.remove_reader(self._output)
        self._loop.remove_writer(self._output)
        self._loop.remove_reader(self._control.fileno())
        os.close(self._output)
        reusable = self.exit_code is not None and not (self.left_processes or self._stopped)
        self._release(self._control, reusable)
        while self._asked:
            self._asked.popleft().set_result([])
        self.exited.set()
        self.ended.set()
        self.wrote.set()


class Launcher:
    """A launcher process. It and its commands end when Treadle does, however that happens."""

    def __init__(self, prefix: Sequence[str] = (), spec: str = "", warden: str = "") -> None:
        """`prefix` is a program that confines it, and the file `spec` says how it confines itself.

        The file `warden` has the tasks of a process that stays outside, and outlives a kill.
        """
        self.landlock = 0  # the kernel's version of it
        self.handles: list[int] = []  # for its mount namespace, and its table of mounts
        self._processes: list[Process] = []
        # A supervisor that waits for a command, which then need not wait for the fork.
        self._spare: socket.socket | None = None
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        # Above the standard three, which are free to be handed out if Treadle began without them.
        passed = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 3)
        argv = [*prefix, *launcher_argv("serve", spec, str(passed))]
        self.warden, wardens = socket.socketpair()  #: for `WardenLink`
        self.warden.settimeout(WARDEN_SECONDS)
        try:
            self._child = subprocess.Popen(
                launcher_argv("watch", warden, str(passed), *argv) if warden else argv,
                stdin=wardens.fileno() if warden else subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[passed],
                cwd="/",
                env=interpreter_environment(),
                start_new_session=True,
            )
        except OSError as error:
            self._channel.close()
            self.warden.close()
            raise LaunchError(f"{error.filename}: {error.strerror}") from error
        finally:
            os.close(passed)
            theirs.close()
            wardens.close()

    async def ready(self) -> None:
        """Wait for its greeting. Without one it is closed, and `LaunchError` says why."""
        greeting = b""
        try:
            with contextlib.suppress(OSError):  # which a timeout is too
                async with asyncio.timeout(START_SECONDS):
                    await _readable(self._channel.fileno())
                greeting, self.handles = wire.receive(self._channel)
        finally:
            if not greeting:
                complaint = await self.aclose()
        if not greeting:
            raise LaunchError(complaint or "it did not answer")
        (self.landlock,) = wire.GREETING.unpack(greeting)

    @property
    def alive(self) -> bool:
        return _is_open(self._channel)

    @property
    def running(self) -> list[Process]:
        self._processes = [process for process in self._processes if not process.ended.is_set()]
        return self._processes

    async def start(
        self,
        argv: list[str],
        environment: dict[str, str],
        cwd: str,
        receive: Callable[[bytes], None],
        *,
        terminal: bool = False,
    ) -> Process:
        """Start a command. With `terminal`, its three streams are a pseudo-terminal."""
        request = wire.pack_request(argv, environment, cwd, terminal)
        if self._spare and not _is_open(self._spare):
            self._dismiss_spare()
        spare = self._spare
        self._spare = None
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            try:
                control = ours.enter_context(spare or self._fork_supervisor())
                output, their_output = os.openpty() if terminal else os.pipe()
                ours.callback(os.close, output)
                theirs.callback(os.close, their_output)
                if terminal:
                    termios.tcsetwinsize(their_output, _TERMINAL_SIZE)
                os.set_blocking(output, False)
                sent = wire.send(control, wire.START + request, [their_output])
                if rest := request[sent - len(wire.START) :]:
                    await asyncio.get_running_loop().sock_sendall(control, rest)
            except OSError as error:
                raise LaunchError(f"the command could not start: {error.strerror}") from error
            ours.pop_all()
            in_flight = theirs.pop_all() if CONFIRM_DESCRIPTORS else contextlib.ExitStack()

        def release(control: socket.socket, reusable: bool) -> None:
            in_flight.close()
            if reusable and self._spare is None and self._channel.fileno() >= 0:
                self._spare = control
            else:
                control.close()

        self.running.append(process := Process(control, output, receive, release))
        return process

    async def make_socket(self, family: socket.AddressFamily) -> socket.socket:
        """A TCP socket in the launcher's network, for Treadle to listen or connect with."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                wire.send(self._channel, wire.MAKE_SOCKET[family], [theirs.fileno()])
            async with asyncio.timeout(START_SECONDS):
                await _readable(ours.fileno())
            _, descriptors = wire.receive(ours)
        if not descriptors:
            raise OSError(f"the sandbox has no {family.name} sockets")
        made = socket.socket(fileno=descriptors[0])
        made.setblocking(False)
        return made

    async def aclose(self) -> str:
        """End it and its commands. Returns the last line of its complaint, if it had one."""
        try:
            await asyncio.gather(*(process.stop() for process in self.running))
        finally:
            while self.handles:  # first, so that it is not Treadle that waits for the unmounting
                os.close(self.handles.pop())
            with contextlib.suppress(OSError), self.warden:
                self.warden.send(wire.GOODBYE)
            self._dismiss_spare()
            self._channel.close()
        return await in_thread(self._wait)

    def _fork_supervisor(self) -> socket.socket:
        """Our end of a new supervisor's socket."""
        control, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as ours:
            ours.enter_context(control)
            request = wire.SUPERVISE_AND_CONFIRM if CONFIRM_DESCRIPTORS else wire.SUPERVISE
            wire.send(self._channel, request, [theirs.fileno()])
            if CONFIRM_DESCRIPTORS:
                select.select([self._channel], [], [], STOP_SECONDS)
                self._channel.recv(1)
            ours.pop_all()
        control.setblocking(False)
        return control

    def _dismiss_spare(self) -> None:
        spare = self._spare
        self._spare = None
        if spare:
            spare.close()

    def _wait(self) -> str:
        try:
            _, errors = self._child.communicate(timeout=STOP_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
            return ""
        return clip(errors.decode(errors="replace").strip().rpartition("\n")[2], 400)


def interpreter_environment() -> dict[str, str]:
    """All that the launcher gets of Treadle's environment."""
    names = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE")
    return {name: os.environ[name] for name in names if name in os.environ}


def _is_open(quiet: socket.socket) -> bool:
    """Whether the other end of a socket on which nothing is expected is still there."""
    try:
        return bool(quiet.recv(1))
    except OSError as error:
        return isinstance(error, BlockingIOError)


async def _readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
