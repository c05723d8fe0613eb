"""What a command comes to."""

from collections.abc import Callable

from msgspec import Struct

#: Gets a running command's newest output. It may be a plain or an async function.
OnOutput = Callable[[str], object]


class Finished(Struct, frozen=True):
    """What `Shell.run` returns."""

    exit_code: int  # 128 + N if signal N ended it; never 0 after a timeout
    output: str  # both streams, printable, with the middle in a named file if it was long
    timed_out: bool = False
    task: str | None = None  # the background task that holds the processes which it left
    notes: tuple[str, ...] = ()  # what the sandbox blocked or undid
    running: bool = False  # the command itself goes on as `task`, so it has no exit code yet
    refused_hosts: tuple[str, ...] = ()  # which the sandbox kept it from reaching
