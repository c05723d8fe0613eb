"""The process that stays outside a sandbox, and protects the user's git even if Treadle is killed.

Its standard input is a pipe from Treadle, which sends one byte when it closes the sandbox itself.
"""

import os
import select
import sys

from treadle.supervision import process_tree

#: With a file of this name, git takes its configuration and hooks from the folder that it names.
REDIRECTION = "commondir"
#: What such a file is renamed to, for Treadle to set aside and report.
DISARMED = "commondir.disarmed"
_CREATED_OR_MOVED_IN = 0x100 | 0x80


def watch(tasks: dict[str, list[str]], channel: int, argv: list[str]) -> None:
    """Run the sandbox `argv`, and clean up after it.

    No redirection may appear in the folders `tasks["git_folders"]`: a mount cannot guard a name
    that does not exist. If Treadle is killed, `tasks["recovery"]` is run.
    """
    process_tree.become_supervisor(b"treadle-warden")
    woken, _ = process_tree.watch_children()
    folders = tasks.get("git_folders", [])
    changes = _watch_folders(folders)
    sandbox = os.fork()
    if not sandbox:
        process_tree.restore_signals()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.execv(argv[0], argv)
    os.close(channel)
    os.dup2(1, 2)  # Treadle reads the sandbox's errors until they end
    while sandbox not in process_tree.reap()[0]:
        for ready in select.select([woken, *changes], [], [])[0]:
            os.read(ready, 1 << 16)
        _disarm(folders)
    process_tree.end_descendants()  # without a process namespace, nothing else ends the orphans
    _disarm(folders)
    if not os.read(0, 1) and (recovery := tasks.get("recovery")):
        process_tree.restore_signals()
        os.execv(recovery[0], recovery)


def _watch_folders(folders: list[str]) -> list[int]:
    """A descriptor that becomes readable when a name appears in one of them, if there can be."""
    if sys.platform != "linux" or not folders:
        return []
    from .linux import call

    try:
        changes = call("inotify_init1", os.O_CLOEXEC)
        for folder in filter(os.path.isdir, folders):
            call("inotify_add_watch", changes, folder, _CREATED_OR_MOVED_IN)
    except OSError:  # the user's limit is reached; Treadle still looks four times a second
        return []
    return [changes]


def _disarm(folders: list[str]) -> None:
    for folder in folders:
        path = f"{folder}/{REDIRECTION}"
        if not os.path.lexists(path) or os.path.realpath(folder) != folder:
            continue
        # A command may have put a folder in the way of the first name.
        for name in (DISARMED, f"{DISARMED}-{os.urandom(4).hex()}"):
            try:
                os.rename(path, f"{folder}/{name}")
            except OSError:
                continue
            break
