"""Comparing sequences in bounded time, and unified diffs."""

import difflib
from collections.abc import Iterator, Sequence

from treadle.coder.files.document import legible

MAX_DIFF_CHARACTERS = 200_000
_CONTEXT = 3
_EXACT_PAIRS = 250_000  # above this, comparing every item with every other takes too long

#: Whether `a[i1:i2]` equals `b[j1:j2]`, then i1, i2, j1 and j2.
Stretch = tuple[bool, int, int, int, int]


def align(a: Sequence[str], b: Sequence[str]) -> list[Stretch]:
    """Both sequences, cut into stretches that are the same and stretches that differ."""
    shortest = min(len(a), len(b))
    head = next((i for i in range(shortest) if a[i] != b[i]), shortest)
    tail = next((i for i in range(shortest - head) if a[~i] != b[~i]), shortest - head)
    a_end = len(a) - tail
    b_end = len(b) - tail
    middle = [
        (same, head + i1, head + i2, head + j1, head + j2)
        for same, i1, i2, j1, j2 in _align_middle(a[head:a_end], b[head:b_end])
    ]
    stretches = [(True, 0, head, 0, head), *middle, (True, a_end, len(a), b_end, len(b))]
    return [s for s in stretches if s[1] < s[2] or s[3] < s[4]]


def _align_middle(a: Sequence[str], b: Sequence[str]) -> Iterator[Stretch]:
    if len(a) * len(b) <= _EXACT_PAIRS:
        opcodes = difflib.SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
        yield from ((tag == "equal", i1, i2, j1, j2) for tag, i1, i2, j1, j2 in opcodes)
    else:
        yield from _align_greedily(a, b)


def _align_greedily(a: Sequence[str], b: Sequence[str]) -> Iterator[Stretch]:
    """Linear time: after each difference, go on from the nearest items that agree."""
    i = j = 0
    while i < len(a) or j < len(b):
        i1 = i
        j1 = j
        while i < len(a) and j < len(b) and a[i] == b[j]:
            i = i + 1
            j = j + 1
        same = i > i1
        if not same:
            i, j = _next_agreement(a, b, i, j)
        yield same, i1, i, j1, j


def _next_agreement(a: Sequence[str], b: Sequence[str], i: int, j: int) -> tuple[int, int]:
    in_a: dict[str, int] = {}
    in_b: dict[str, int] = {}
    for step in range(max(len(a) - i, len(b) - j)):
        if i + step < len(a):
            in_a.setdefault(a[i + step], i + step)
        if j + step < len(b):
            in_b.setdefault(b[j + step], j + step)
            if b[j + step] in in_a:
                return in_a[b[j + step]], j + step
        if i + step < len(a) and a[i + step] in in_b:
            return i + step, in_b[a[i + step]]
    return len(a), len(b)


def unified_diff(before: str | None, after: str, name: str) -> str:
    """`before` is None for a new file. A very long diff is cut, and says so."""
    a = _lines(before or "")
    b = _lines(after)
    rows = ["--- /dev/null\n" if before is None else f"--- a/{name}\n", f"+++ b/{name}\n"]
    for hunk in _hunks(align(a, b)):
        old = _range(hunk[0][1], hunk[-1][2])
        new = _range(hunk[0][3], hunk[-1][4])
        rows.append(f"@@ -{old} +{new} @@\n")
        for same, i1, i2, j1, j2 in hunk:
            rows += [(" " if same else "-") + line for line in a[i1:i2]]
            rows += [] if same else ["+" + line for line in b[j1:j2]]
    text = "".join(rows)
    if (rest := len(text) - MAX_DIFF_CHARACTERS) > 0:
        text = f"{text[:MAX_DIFF_CHARACTERS]}\n\\ {rest:,} more characters of this diff are cut\n"
    return legible(text)


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    lines = [line + "\n" for line in whole]
    return [*lines, f"{last}\n\\ No newline at end of file\n"] if last else lines


def _hunks(stretches: list[Stretch]) -> list[list[Stretch]]:
    hunks: list[list[Stretch]] = [[]]
    for index, (same, i1, i2, j1, j2) in enumerate(stretches):
        first = index == 0
        last = index == len(stretches) - 1
        if not same or (i2 - i1 <= 2 * _CONTEXT and not first and not last):
            hunks[-1].append((same, i1, i2, j1, j2))
            continue
        kept = min(_CONTEXT, i2 - i1)
        if not first:
            hunks[-1].append((True, i1, i1 + kept, j1, j1 + kept))
        if not last:
            hunks.append([(True, i2 - kept, i2, j2 - kept, j2)])
    return [hunk for hunk in hunks if hunk]


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
