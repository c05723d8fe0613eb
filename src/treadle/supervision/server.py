"""The supervisor of a long-lived server. Its arguments are `LIFELINE PROGRAM...`."""

import os
import select
import signal
import sys
import time

from treadle.supervision import process_tree

EXIT_SECONDS = 0.5  # for a server to notice that its input has ended


def main() -> None:
    sys.exit(supervise(int(sys.argv[1]), sys.argv[2:]))


def supervise(lifeline: int, argv: list[str]) -> int:
    """Run the server, and end all its processes when it or the lifeline ends. Returns its code."""
    os.set_inheritable(lifeline, False)
    process_tree.become_supervisor(b"treadle-server")
    woken, _ = process_tree.watch_children()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # they arrive on `woken`
    try:
        server = os.posix_spawnp(
            argv[0], argv, os.environ, setpgroup=0, setsigdef=process_tree.RESTORED
        )
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    os.close(0)  # so that Treadle sees it when the server closes these
    os.close(1)
    code = None
    while code is None and select.select([lifeline, woken], [], [])[0] == [woken]:
        if set(os.read(woken, 512)) != {signal.SIGCHLD}:
            break
        code = process_tree.reap()[0].get(server)
    deadline = time.monotonic() + EXIT_SECONDS
    while code is None and time.monotonic() < deadline:
        time.sleep(0.005)
        code = process_tree.reap()[0].get(server)
    ended = process_tree.end_descendants(groups=[-server])
    return ended.get(server, 0) if code is None else code
