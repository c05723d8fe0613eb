"""Usage: supervisor.py PARENT_PID COMMAND...  Runs the command for as long as the parent lives.

The parent replaces itself with the user's command, so that input, output, signals and exit status
need no forwarding. That leaves this process to stop the server, however the parent ends.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

GRACE_SECONDS = 5


def keep(parent: int, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server = subprocess.Popen(command, start_new_session=True)
    try:
        while os.getppid() == parent and server.poll() is None:
            time.sleep(0.1)
    finally:
        server.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            server.wait(GRACE_SECONDS)
        # The model runs in a process of its own, which a server that crashed leaves behind.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)


if __name__ == "__main__":
    keep(int(sys.argv[1]), sys.argv[2:])
