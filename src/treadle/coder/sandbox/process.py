"""Treadle's end of a launcher, and of each command that it starts."""

import asyncio
import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence

from treadle.coder.sandbox.launcher import wire
from treadle.errors import TreadleError
from treadle.llm.text import clip
from treadle.tools.threads import in_thread

START_SECONDS = 30
STOP_SECONDS = 5
PACKAGE_FOLDER = os.path.dirname(os.path.realpath(__file__))
PYTHON = os.path.realpath(sys.executable)
_CHUNK = 1 << 16
_LARGEST_PIPE = 1 << 20


class LaunchError(TreadleError):
    pass


def launcher_argv(*arguments: str) -> list[str]:
    start = "import sys; sys.path.append(sys.argv.pop(1)); import launcher.main as m; m.main()"
    no_bytecode = ["-B"] if sys.dont_write_bytecode else []
    return [PYTHON, "-I", "-S", *no_bytecode, "-c", start, PACKAGE_FOLDER, *arguments]


class Process:
    """A command, with all that it starts. Its output goes to `receive` as it comes."""

    def __init__(
        self, control: socket.socket, output: int, receive: Callable[[bytes], None]
    ) -> None:
        self.exit_code: int | None = None  # stays None if its supervisor was killed
        self.left_processes = False
        self.exited = asyncio.Event()  # the command itself has ended
        self.ended = asyncio.Event()  # and so has everything that it started
        self.bytes_per_second: float | None = None  # beyond this its writes are made to wait
        self._control = control
        self._output = output
        self._receive = receive
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(output, self._read_output)
        self._loop.add_reader(control.fileno(), self._read_status)

    async def stop(self) -> None:
        """TERM, then KILL. It goes ahead even if the caller is cancelled."""
        if not self.ended.is_set():
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            self._loop.call_later(STOP_SECONDS, self._end)
            await self.ended.wait()

    def _read_status(self) -> None:
        try:
            report = self._control.recv(wire.STATUS.size)
        except OSError:
            report = b""
        if len(report) == wire.STATUS.size:
            self.exit_code, self.left_processes = wire.STATUS.unpack(report)
        if self.left_processes and not self.exited.is_set():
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
        self._receive(chunk)
        if not chunk:
            self._loop.remove_reader(self._output)
        elif self.bytes_per_second:
            self._loop.remove_reader(self._output)
            self._loop.call_later(len(chunk) / self.bytes_per_second, self._resume)

    def _resume(self) -> None:
        if not self.ended.is_set():
            self._loop.add_reader(self._output, self._read_output)

    def _drain(self) -> None:
        """Take what is in the pipe, without waiting for whoever may still hold its other end."""
        with contextlib.suppress(BlockingIOError):
            self._receive(os.read(self._output, _LARGEST_PIPE))

    def _end(self) -> None:
        if self.ended.is_set():
            return
        self._drain()
        self._loop.remove_reader(self._output)
        self._loop.remove_reader(self._control.fileno())
        os.close(self._output)
        self._control.close()
        self.exited.set()
        self.ended.set()


class Launcher:
    """A launcher process. It and its commands end when Treadle does, however that happens."""

    def __init__(self, prefix: Sequence[str] = (), spec: str = "") -> None:
        """`prefix` is a program that confines it, and `spec` tell it how to confine itself."""
        self.landlock = 0  # the kernel's version of it
        self.handles: list[int] = []  # for its mount namespace, and its table of mounts
        self._processes: list[Process] = []
        # A supervisor that waits for a command, which then need not wait for the fork.
        self._spare: tuple[socket.socket, int] | None = None
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        # Above the standard three, which are free to be handed out if Treadle began without them.
        passed = fcntl.fcntl(theirs, fcntl.F_DUPFD_CLOEXEC, 3)
        try:
            self._child = subprocess.Popen(
                [*prefix, *launcher_argv("serve", spec, str(passed))],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[passed],
                cwd="/",
                env=interpreter_environment(),
                start_new_session=True,
            )
        except OSError as error:
            self._channel.close()
            raise LaunchError(f"{error.filename}: {error.strerror}") from error
        finally:
            os.close(passed)
            theirs.close()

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
    ) -> Process:
        request = wire.pack_request(argv, environment, cwd)
        if self._spare and not _is_open(self._spare[0]):
            self._dismiss_spare()
        spare = self._spare
        self._spare = None
        try:
            control, output = spare or self._tell_supervisor()
            try:
                await asyncio.get_running_loop().sock_sendall(control, request)
            except BaseException:
                control.close()
                os.close(output)
                raise
        except OSError as error:
            raise LaunchError(f"the command could not start: {error.strerror}") from error
        self.running.append(process := Process(control, output, receive))
        with contextlib.suppress(OSError):  # the next command will hear of it
            self._spare = self._spare or self._tell_supervisor()
        return process

    async def aclose(self) -> str:
        """End it and its commands. Returns the last line of its complaint, if it had one."""
        try:
            await asyncio.gather(*(process.stop() for process in self.running))
        finally:
            while self.handles:  # first, so that it is not Treadle that waits for the unmounting
                os.close(self.handles.pop())
            self._dismiss_spare()
            self._channel.close()
        return await in_thread(self._wait)

    def _tell_supervisor(self) -> tuple[socket.socket, int]:
        """Our ends of a new supervisor's socket, and of its command's output."""
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            control, their_control = socket.socketpair()
            ours.callback(control.close)
            theirs.callback(their_control.close)
            output, their_output = os.pipe()
            ours.callback(os.close, output)
            theirs.callback(os.close, their_output)
            wire.send(self._channel, b"!", [their_control.fileno(), their_output])
            ours.pop_all()
        control.setblocking(False)
        os.set_blocking(output, False)
        return control, output

    def _dismiss_spare(self) -> None:
        if self._spare:
            (control, output) = self._spare
            self._spare = None
            control.close()
            os.close(output)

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
