"""How soon a terminal UI shows a typed key. Usage: ui_bench.py treadle|claude

The key is typed as soon as the program has turned the terminal's own echo off.
"""

import fcntl
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time

import harness as h
from harness import mockmodel
from peers import PEERS

REPEATS = int(os.environ.get("BENCH_REPEATS", 5))
KEY = "ж".encode()
#: What a terminal answers when asked for its background, its cursor and its kind.
ANSWERS = {
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x07",
    b"\x1b[6n": b"\x1b[1;1R",
    b"\x1b[c": b"\x1b[?62;22c",
}


def seconds_to_key(space: h.Workspace, url: str) -> float:
    master, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    environment = space.environment(url) | {"TERM": "xterm-256color"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    started = time.monotonic()
    command = ["setsid", "--ctty", space.peer.binary]
    process = subprocess.Popen(command, cwd=space.repo, env=environment, **streams)
    shown = b""
    typed = False
    try:
        while KEY not in shown:
            if time.monotonic() - started > 20:
                sys.exit(f"the key never showed: {shown[-2000:]!r}")
            if not typed and not termios.tcgetattr(master)[3] & termios.ECHO:
                typed = bool(os.write(master, KEY))
            if select.select([master], [], [], 0.002)[0]:
                shown += (data := os.read(master, 65536))
                os.write(master, b"".join(a for question, a in ANSWERS.items() if question in data))
        return time.monotonic() - started
    finally:
        h.kill(h.others())
        process.wait()
        os.close(master)
        os.close(terminal)


def main(name: str) -> None:
    space = h.Workspace(PEERS[name])
    space.peer.skip_first_run(space.home, space.repo)
    with mockmodel.MockModel(mockmodel.sequence()) as model:
        times = [seconds_to_key(space, model.url) for _ in range(1 + REPEATS)]
    h.record("ui", peer=name, ready_ms=h.median_ms(times[1:]))


if __name__ == "__main__":
    main(sys.argv[1])
