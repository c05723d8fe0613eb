"""A program that overwrites a file in place: `overwrite.py PATH LENGTH < CONTENT`.

It runs in a session of its own and starts only once it has all of the content, so a kill of
Treadle cannot stop it half-way. On a failure it restores the file and prints the error's number.
"""

import os
import signal
import stat
import sys


def overwrite(path: str, new: bytes) -> None:
    """Replace the file's bytes in place. On an `OSError` the old ones are put back."""
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
        descriptor = file.fileno()
        old = file.readall()
        mode = os.fstat(descriptor).st_mode
        try:
            # Growing comes first: a full disk then fails before any old byte is touched.
            _write(descriptor, new[len(old) :], len(old))
            _write(descriptor, new[: len(old)], 0)
            os.ftruncate(descriptor, len(new))
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, len(old))
            if os.pread(descriptor, len(old), 0) != old:
                _write(descriptor, old, 0)
            raise
        if os.fstat(descriptor).st_mode != mode and os.fstat(descriptor).st_uid == os.getuid():
            os.fchmod(descriptor, stat.S_IMODE(mode))  # writing clears the set-id bits


def _write(descriptor: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)


if __name__ == "__main__":
    content = sys.stdin.buffer.read()
    if len(content) != int(sys.argv[2]):
        sys.exit(1)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
    try:
        overwrite(sys.argv[1], content)
    except OSError as error:
        print(error.errno)
