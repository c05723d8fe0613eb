"""Running the person's own command on their real terminal, and keeping what it printed.

The command gets a pseudo-terminal, whose bytes pass unchanged in both directions. So editors,
pagers and password prompts work, and the output can still be told to the model.
"""

import asyncio
import contextlib
import errno
import os
import re
import signal
import sys
import termios
import tty
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

KEPT_BYTES = 200_000  # at each end of the output
RESIZE_SECONDS = 0.1
#: Makes the pseudo-terminal the controlling one, and gives back the signals that Python ignores.
_LOGIN = (
    "import os, signal, sys; os.login_tty(0); "
    "[signal.signal(s, signal.SIG_DFL) for s in (signal.SIGPIPE, signal.SIGXFSZ)]; "
    "os.execvp(sys.argv[1], sys.argv[1:])"
)
_FULL_SCREEN = r"\x1b\[\?(?:1049|1047|47)h.*?(?:\x1b\[\?(?:1049|1047|47)l|\Z)"
_SEQUENCE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])"


class HandedOver(Struct, frozen=True):
    """What came of a command."""

    exit_code: int  # 128 + N if signal N ended it
    output: str  # as plain text, without what it drew on the alternate screen
    unread: bytes  # what the person typed ahead, and it did not take


async def run_on_terminal(argv: list[str], cwd: Path, variables: Mapping[str, str]) -> HandedOver:
    """Call it while the display is lent. Cancelling it ends the command."""
    keyboard = sys.stdin.fileno()
    modes = termios.tcgetattr(keyboard)
    master, slave = os.openpty()
    try:
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        relay = _Relay(master, keyboard)
        relay.copy_size()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-ISc", _LOGIN, *argv),
            stdin=slave,
            cwd=cwd,
            env=os.environ | dict(variables),
        )
        tty.setraw(keyboard, termios.TCSANOW)
        await relay.until_exit(process)
        status = process.returncode or 0
        unread = _typed_ahead(slave) + relay.unsent
        return HandedOver(status if status >= 0 else 128 - status, _as_text(relay.output), unread)
    finally:
        with contextlib.suppress(termios.error):  # the window may have been closed
            termios.tcsetattr(keyboard, termios.TCSANOW, modes)
        os.close(slave)
        os.close(master)


class _Relay:
    """Copies keys to the command, and its output to the screen."""

    def __init__(self, master: int, keyboard: int) -> None:
        self.output = bytearray()
        self.unsent = b""
        self._master = master
        self._keyboard = keyboard
        self._loop = asyncio.get_running_loop()
        os.set_blocking(master, False)

    async def until_exit(self, process: asyncio.subprocess.Process) -> None:
        self._loop.add_reader(self._master, self._show)
        self._loop.add_reader(self._keyboard, self._read_keys)
        exited = asyncio.ensure_future(process.wait())
        try:
            while not (await asyncio.wait([exited], timeout=RESIZE_SECONDS))[0]:
                self.copy_size()
            for _ in range(100):  # bounded, since something that it left may print for ever
                if not self._show():
                    break
        finally:
            self._loop.remove_reader(self._master)
            self._loop.remove_writer(self._master)
            self._loop.remove_reader(self._keyboard)
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGHUP)
                exited.cancel()
        if self.output and not re.sub(_SEQUENCE.encode(), b"", self.output[-200:]).endswith(b"\n"):
            _write(b"\r\n")  # or the next frame would overwrite its last line

    def copy_size(self) -> None:
        with contextlib.suppress(termios.error):
            size = termios.tcgetwinsize(self._keyboard)
            if size != termios.tcgetwinsize(self._master):
                termios.tcsetwinsize(self._master, size)

    def _show(self) -> bool:
        try:
            data = os.read(self._master, 65536)
        except OSError:
            return False
        self.output += data
        del self.output[KEPT_BYTES:-KEPT_BYTES]
        _write(data)
        return bool(data)

    def _read_keys(self) -> None:
        try:
            data = os.read(self._keyboard, 65536)
        except OSError as error:
            data = b""
            if error.errno == errno.EAGAIN:
                return
        if not data:
            self._loop.remove_reader(self._keyboard)
        self.unsent += data
        self._send()

    def _send(self) -> None:
        with contextlib.suppress(OSError):
            self.unsent = self.unsent[os.write(self._master, self.unsent) :]
        if self.unsent:
            self._loop.add_writer(self._master, self._send)
        else:
            self._loop.remove_writer(self._master)


def _write(data: bytes) -> None:
    with contextlib.suppress(OSError):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _typed_ahead(slave: int) -> bytes:
    """Out of line mode, a line that is only half typed can be read too."""
    try:
        tty.setraw(slave, termios.TCSANOW)
        os.set_blocking(slave, False)
        return os.read(slave, 65536).replace(b"\n", b"\r")
    except (OSError, termios.error):
        return b""


def _as_text(output: bytes | bytearray) -> str:
    text = re.sub(_FULL_SCREEN, "", output.decode(errors="replace"), flags=re.DOTALL)
    lines = re.sub(_SEQUENCE, "", text).split("\n")
    # A progress bar redraws its line after each carriage return.
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines).strip("\n")
