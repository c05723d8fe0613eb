"""Keeping what other code prints, such as an extension's debugging, out of a front end's output."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TextIO

__all__ = ["diverted", "print_out", "silence_what_fails"]


class _Diverted:
    """Stands in for a stream. Its `buffer` and its descriptor are still the real ones."""

    def __init__(self, stream: TextIO, show: Callable[[str], object]) -> None:
        self._stream = stream
        self._show = show
        self.unfinished = ""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        lines, _, self.unfinished = (self.unfinished + text).rpartition("\n")
        if lines:
            self._show(lines)
        return len(text)


@contextmanager
def diverted(name: Literal["stdout", "stderr"], show: Callable[[str], object]) -> Iterator[None]:
    """Pass the lines that are printed to that stream to `show`, from whichever thread prints."""
    real = getattr(sys, name)
    stand_in = _Diverted(real, show)
    setattr(sys, name, stand_in)
    try:
        yield
    finally:
        setattr(sys, name, real)
        if stand_in.unfinished:
            show(stand_in.unfinished)


def print_out(text: str) -> None:
    """Print a line of the front end's own to standard output, even while that is diverted."""
    stream = sys.stdout._stream if isinstance(sys.stdout, _Diverted) else sys.stdout
    print(text, file=stream, flush=True)


def silence_what_fails() -> None:
    """Discard a standard stream that has broken, or what it still holds would fail at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
