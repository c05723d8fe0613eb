"""A program that runs a server, and ends all of its processes when Treadle goes, however it goes.

`supervisor.py LIFELINE PROGRAM...`: LIFELINE is the descriptor of a pipe that Treadle holds open.
"""

import os
import select
import signal
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or __name__ != "__main__":
    from treadle.coder.sandbox.launcher import process_tree
else:  # as a package of its own, it loads without the rest of Treadle
    sys.path.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "sandbox"))
    from launcher import process_tree


def keep(lifeline: int, argv: list[str]) -> int:
    os.set_inheritable(lifeline, False)
    process_tree.become_supervisor(b"treadle-lsp")
    woken, _ = process_tree.watch_children()
    restored = (*process_tree.IGNORED, signal.SIGPIPE, signal.SIGXFSZ)
    try:
        server = os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=restored)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        return 127
    status = None
    while status is None and lifeline not in select.select([lifeline, woken], [], [])[0]:
        os.read(woken, 512)
        status = process_tree.reap()[0].get(server)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no zombies, which would keep the group alive
    process_tree.reap()
    process_tree.end_descendants(groups=[-server])
    return status or 0


if __name__ == "__main__":
    sys.exit(keep(int(sys.argv[1]), sys.argv[2:]))
