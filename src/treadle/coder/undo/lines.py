"""Comparing and merging files line by line, as bytes."""

import difflib
import io
from typing import NamedTuple

#: Larger files are neither merged nor shown.
MAX_TEXT_BYTES = 2 << 20
_MAX_COMPARED_LINES = 20_000
_CONTEXT = 3


class Hunk(NamedTuple):
    """These lines take the place of the old ones from `start` up to `end`."""

    start: int
    end: int
    lines: list[bytes]


def split(data: bytes) -> list[bytes]:
    return io.BytesIO(data).readlines()


def hunks(old: list[bytes], new: list[bytes]) -> list[Hunk]:
    shorter = min(len(old), len(new))
    head = next((i for i in range(shorter) if old[i] != new[i]), shorter)
    tail = next((i for i in range(shorter - head) if old[~i] != new[~i]), shorter - head)
    old = old[head : len(old) - tail]
    new = new[head : len(new) - tail]
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        return [Hunk(head, head + len(old), new)]
    return [
        Hunk(head + start, head + end, new[first:last])
        for kind, start, end, first, last in difflib.SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """`base` with the changes of both. None if they overlap, or even touch."""
    lines = split(base)
    ones = [_widest(hunk, lines) for hunk in hunks(lines, split(one))]
    others = [_widest(hunk, lines) for hunk in hunks(lines, split(other))]
    both = sorted([*ones, *(change for change in others if change not in ones)])
    merged: list[bytes] = []
    done = 0
    reached = -1
    for low, high, hunk in both:
        if low <= reached:
            return None
        merged += lines[done : hunk.start] + hunk.lines
        done = hunk.end
        reached = high
    return b"".join(merged + lines[done:])


def _widest(hunk: Hunk, lines: list[bytes]) -> tuple[int, int, Hunk]:
    """Among repeated lines, an insertion or a deletion could as well lie higher up or lower down.

    Guessing wrong would move or drop someone's line, so all of that range counts as touched.
    """
    low = hunk.start
    high = hunk.end
    block = hunk.lines or lines[low:high]
    if low == high or not hunk.lines:
        while low and lines[low - 1] == block[(low - 1 - hunk.start) % len(block)]:
            low -= 1
        while high < len(lines) and lines[high] == block[(high - hunk.end) % len(block)]:
            high += 1
    return low, high, hunk


def unified(old: list[bytes], new: list[bytes]) -> bytes:
    """The body of a unified diff."""
    groups: list[list[Hunk]] = []
    for hunk in hunks(old, new):
        if groups and hunk.start - groups[-1][-1].end <= 2 * _CONTEXT:
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
    out: list[bytes] = []
    shift = 0
    for group in groups:
        start = max(group[0].start - _CONTEXT, 0)
        end = min(group[-1].end + _CONTEXT, len(old))
        growth = sum(len(hunk.lines) - (hunk.end - hunk.start) for hunk in group)
        ranges = _range(start, end - start), _range(start + shift, end - start + growth)
        out.append(b"@@ -%s +%s @@\n" % ranges)
        for hunk in group:
            out += _marked(b" ", old[start : hunk.start])
            out += _marked(b"-", old[hunk.start : hunk.end]) + _marked(b"+", hunk.lines)
            start = hunk.end
        out += _marked(b" ", old[start:end])
        shift += growth
    return b"".join(out)


def _range(start: int, length: int) -> bytes:
    return b"%d,%d" % (start + bool(length), length)


def _marked(mark: bytes, lines: list[bytes]) -> list[bytes]:
    unfinished = b"\n\\ No newline at end of file\n"
    return [mark + line + (b"" if line.endswith(b"\n") else unfinished) for line in lines]
