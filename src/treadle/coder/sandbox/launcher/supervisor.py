"""One command's supervisor. It lives as long as anything that the command started."""

import os
import select
import signal
import sys

from . import process_tree, wire

CANNOT_START = 126
#: Python ignores the last two, and what is ignored stays so across `exec`.
_RESTORED = (*process_tree.IGNORED, signal.SIGPIPE, signal.SIGXFSZ)


def keep(control: int, output: int, woken: int) -> None:
    """Run the command that arrives on `control`. The end of that socket ends the command."""
    try:
        shell = _start(*wire.read_request(control), output)
    except OSError as error:
        name = os.fsdecode(error.filename or "the command")
        os.write(output, os.fsencode(f"treadle: {name}: {error.strerror}\n"))
        os.write(control, wire.STATUS.pack(CANNOT_START, False))
        return
    os.close(output)
    # Only Linux hands orphans to their supervisor. Elsewhere the process group is all we know.
    groups = [] if sys.platform == "linux" else [-shell]
    poller = select.poll()
    poller.register(control, select.POLLIN)
    poller.register(woken, select.POLLIN)
    alive = True
    stopped = False
    try:
        while alive and not stopped:
            ready = dict(poller.poll(200 if groups else None))
            if stopped := control in ready:
                process_tree.end_descendants(groups=groups)
            elif woken in ready:
                os.read(woken, 4096)
            ended, alive = process_tree.reap()
            alive = alive or process_tree.send(groups, 0)
            if shell in ended:
                os.write(control, wire.STATUS.pack(ended[shell], alive))
    finally:
        if alive and not stopped:  # Treadle went away just as the status was sent
            process_tree.end_descendants(groups=groups)


def _start(argv: list[bytes], environment: dict[bytes, bytes], cwd: bytes, output: int) -> int:
    os.chdir(cwd)
    return os.posix_spawn(
        argv[0],
        argv,
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, output, 2)],
        setsid=True,
        setsigdef=_RESTORED,
        setsigmask=(),
    )
