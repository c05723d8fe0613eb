"""The one diff engine: aligning sequences in bounded time, unified diffs and three-way merges."""

import bisect
import hashlib
import io
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from treadle.llm.text import escape_controls

__all__ = ["DiffHunk", "FileDiff", "align", "compare_file", "merge", "unified_diff"]

#: Larger files are neither merged nor shown.
MAX_TEXT_BYTES = 2 << 20
MAX_DIFF_CHARACTERS = 200_000
_CONTEXT = 3
#: difflib compares every item with every other. It gets this many pairs for one gap, and
#: `_PAIRS_IN_ALL` for all gaps together.
_PAIRS_PER_GAP = 250_000
_PAIRS_IN_ALL = 2_000_000
_NO_NEWLINE = b"\\ No newline at end of file\n"

#: Whether `a[i1:i2]` equals `b[j1:j2]`, then i1, i2, j1 and j2.
Stretch = tuple[bool, int, int, int, int]
#: `size` items agree from `a[i]` and `b[j]` on, as (i, j, size).
_Match = tuple[int, int, int]


class Edit(NamedTuple):
    """These lines take the place of the old ones from `start` up to `end`."""

    start: int
    end: int
    lines: list[bytes]


class DiffHunk(Struct, frozen=True, kw_only=True):
    """Changes that lie close together in a file, with three lines of context around them."""

    id: str  # a digest of the change, so an id from an outdated diff matches nothing
    header: str  # as in "@@ -1,3 +1,4 @@"
    old_start: int
    new_start: int
    lines: list[str]  # each starts with " ", "-", "+" or "\", and is safe to print
    kept: bool = False  # the user has reviewed it and wants it


class FileDiff(Struct, frozen=True, kw_only=True):
    """How one file changed."""

    id: str  # a digest of the path and both versions
    path: str
    status: Literal["added", "modified", "deleted"]
    added: int = 0  # lines
    removed: int = 0
    hunks: list[DiffHunk] = []
    note: str = ""  # what the hunks cannot show, such as "binary" or a change of mode
    uncertain: str = ""  # why someone else may have made this change
    kept: bool = False  # the user has reviewed all of it and wants it


# Aligning


def align(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[Stretch]:
    """Cut both sequences into stretches that are the same and stretches that differ.

    The time is close to linear, whatever the input.
    """
    stretches: list[Stretch] = []
    i = j = 0
    for at_a, at_b, size in (*_matches(a, b), (len(a), len(b), 0)):
        if (at_a, at_b) != (i, j):
            stretches.append((False, i, at_a, j, at_b))
        i = at_a + size
        j = at_b + size
        if size and stretches and stretches[-1][0]:
            _, at_a, _, at_b, _ = stretches.pop()
        if size:
            stretches.append((True, at_a, i, at_b, j))
    return stretches


def _matches(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[_Match]:
    shortest = min(len(a), len(b))
    head = next((i for i in range(shortest) if a[i] != b[i]), shortest)
    tail = next((i for i in range(shortest - head) if a[~i] != b[~i]), shortest - head)
    old = a[head : len(a) - tail]
    new = b[head : len(b) - tail]
    if head:
        yield 0, 0, head
    anchors = _anchors(old, new) if len(old) * len(new) > _PAIRS_PER_GAP else []
    pairs_left = _PAIRS_IN_ALL
    i = j = 0
    for end_a, end_b in (*anchors, (len(old), len(new))):
        if pairs := (end_a - i) * (end_b - j):
            exact = pairs <= min(_PAIRS_PER_GAP, pairs_left)
            pairs_left -= pairs if exact else 0
            compare = _exact_matches if exact else _greedy_matches
            for at_a, at_b, size in compare(old[i:end_a], new[j:end_b]):
                yield head + i + at_a, head + j + at_b, size
        if end_a < len(old):
            yield head + end_a, head + end_b, 1
        i = end_a + 1
        j = end_b + 1
    if tail:
        yield len(a) - tail, len(b) - tail, tail


def _anchors(a: Sequence[Hashable], b: Sequence[Hashable]) -> list[tuple[int, int]]:
    """The longest ordered run of items that occur once on each side, as in patience diff."""
    in_a = Counter(a)
    in_b = Counter(b)
    place = {item: j for j, item in enumerate(b) if in_b[item] == 1 and in_a[item] == 1}
    pairs = [(i, place[item]) for i, item in enumerate(a) if item in place]
    ends: list[int] = []  # for each length of run, the pair that ends it earliest in `b`
    previous: list[int] = []
    for index, (_, j) in enumerate(pairs):
        length = bisect.bisect_left(ends, j, key=lambda end: pairs[end][1])
        previous.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    run = []
    index = ends[-1] if ends else -1
    while index >= 0:
        run.append(pairs[index])
        index = previous[index]
    return run[::-1]


def _exact_matches(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[_Match]:
    import difflib  # the types of this module are needed at start-up, and this is not

    yield from difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()[:-1]


def _greedy_matches(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[_Match]:
    """Linear time: after each difference, go on from the nearest items that agree."""
    i = j = 0
    while i < len(a) and j < len(b):
        size = 0
        while i + size < len(a) and j + size < len(b) and a[i + size] == b[j + size]:
            size += 1
        if size:
            yield i, j, size
        i, j = _next_agreement(a, b, i + size, j + size)


def _next_agreement(
    a: Sequence[Hashable], b: Sequence[Hashable], i: int, j: int
) -> tuple[int, int]:
    if i + 1 < len(a) and j + 1 < len(b) and a[i + 1 : i + 4] == b[j + 1 : j + 4]:
        return (i, j) if a[i] == b[j] else (i + 1, j + 1)  # one item was replaced
    in_a: dict[Hashable, int] = {}
    in_b: dict[Hashable, int] = {}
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


# Editing and merging


def split_lines(data: bytes) -> list[bytes]:
    """Split after each line feed, and keep the line ends."""
    return io.BytesIO(data).readlines()


def edits_between(old: list[bytes], new: list[bytes]) -> list[Edit]:
    """The edits that turn one list of lines into the other, in order."""
    return [Edit(i1, i2, new[j1:j2]) for same, i1, i2, j1, j2 in align(old, new) if not same]


def apply_edits(old: list[bytes], edits: Sequence[Edit]) -> bytes:
    """The text after these edits, which must be in order and apart."""
    lines: list[bytes] = []
    done = 0
    for edit in edits:
        lines += old[done : edit.start] + edit.lines
        done = edit.end
    return b"".join(lines + old[done:])


def merge(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """`base` with the changes of both other versions. None if those overlap, or even touch."""
    lines = split_lines(base)
    ours = edits_between(lines, split_lines(one))
    our_places = {(edit.start, edit.end): edit for edit in ours}
    theirs = [
        edit
        for edit in edits_between(lines, split_lines(other))
        if our_places.get((edit.start, edit.end)) != edit
    ]
    both = sorted(_widest(edit, lines) for edit in ours + theirs)
    reached = -1
    for low, high, _ in both:
        if low <= reached:
            return None
        reached = high
    return apply_edits(lines, [edit for _, _, edit in both])


def _widest(edit: Edit, lines: list[bytes]) -> tuple[int, int, Edit]:
    """Among repeated lines, an insertion or a deletion could as well lie higher up or lower down.

    Guessing wrong would move or drop someone's line, so all of that range counts as touched.
    """
    low = edit.start
    high = edit.end
    block = edit.lines or lines[low:high]
    if low == high or not edit.lines:
        while low and lines[low - 1] == block[(low - 1 - edit.start) % len(block)]:
            low -= 1
        while high < len(lines) and lines[high] == block[(high - edit.end) % len(block)]:
            high += 1
    return low, high, edit


# Showing


class Hunk(NamedTuple):
    """One `@@` section of a unified diff."""

    edits: list[Edit]
    old_start: int
    new_start: int
    header: bytes
    lines: list[bytes]  # with their marks and line ends


def hunks_between(old: list[bytes], new: list[bytes]) -> list[Hunk]:
    """The sections of the unified diff of two lists of lines."""
    groups: list[list[Edit]] = []
    for edit in edits_between(old, new):
        if groups and edit.start - groups[-1][-1].end <= 2 * _CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    hunks = []
    shift = 0
    for group in groups:
        done = start = max(group[0].start - _CONTEXT, 0)
        end = min(group[-1].end + _CONTEXT, len(old))
        lines: list[bytes] = []
        for edit in group:
            lines += _marked(b" ", old[done : edit.start])
            lines += _marked(b"-", old[edit.start : edit.end]) + _marked(b"+", edit.lines)
            done = edit.end
        lines += _marked(b" ", old[done:end])
        growth = sum(len(edit.lines) - (edit.end - edit.start) for edit in group)
        old_size = end - start
        new_size = old_size + growth
        old_start = start + bool(old_size)  # an empty range names the line before it
        new_start = start + shift + bool(new_size)
        header = b"@@ -%d,%d +%d,%d @@" % (old_start, old_size, new_start, new_size)
        hunks.append(Hunk(group, old_start, new_start, header, lines))
        shift += growth
    return hunks


def _marked(mark: bytes, lines: list[bytes]) -> list[bytes]:
    marked = [mark + line for line in lines]
    if marked and not marked[-1].endswith(b"\n"):
        marked[-1:] = [marked[-1] + b"\n", _NO_NEWLINE]
    return marked


def unified_diff(before: str | None, after: str, name: str) -> str:
    """The diff of one text file. `before` is None if it is new. A very long diff is cut."""
    old, new = (split_lines(text.encode(errors="surrogatepass")) for text in (before or "", after))
    body = b"".join(hunk.header + b"\n" + b"".join(hunk.lines) for hunk in hunks_between(old, new))
    text = "--- /dev/null\n" if before is None else f"--- a/{name}\n"
    text += f"+++ b/{name}\n{body.decode(errors='surrogatepass')}"
    if (rest := len(text) - MAX_DIFF_CHARACTERS) > 0:
        text = f"{text[:MAX_DIFF_CHARACTERS]}\n\\ {rest:,} more characters of this diff are cut\n"
    return text


def compare_file(path: str, old: bytes | None, new: bytes | None) -> FileDiff:
    """How a file changed, by hunk. None stands for a side on which it does not exist."""
    versions = (old or b"", new or b"")
    note = ""
    if any(len(data) > MAX_TEXT_BYTES for data in versions):
        note = "too large to show"
    elif any(b"\0" in data for data in versions):
        note = "binary"
    hunks = [] if note else hunks_between(*map(split_lines, versions))
    edits = [edit for hunk in hunks for edit in hunk.edits]
    name = path.encode(errors="surrogatepass")
    return FileDiff(
        id=short_digest(name, *versions),
        path=path,
        status="added" if old is None else "deleted" if new is None else "modified",
        added=sum(len(edit.lines) for edit in edits),
        removed=sum(edit.end - edit.start for edit in edits),
        hunks=[_printable(name, hunk) for hunk in hunks],
        note=note,
    )


def _printable(name: bytes, hunk: Hunk) -> DiffHunk:
    lines = (line[:-1].removesuffix(b"\r") for line in hunk.lines)
    return DiffHunk(
        # Without the new line numbers, an id outlasts the reverting of the hunks above it.
        id=short_digest(name, b"%d" % hunk.old_start, *hunk.lines),
        header=hunk.header.decode(),
        old_start=hunk.old_start,
        new_start=hunk.new_start,
        lines=[escape_controls(line.decode(errors="backslashreplace")) for line in lines],
    )


def short_digest(*parts: bytes) -> str:
    """Ten hexadecimal digits that stand for these parts."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(b"%d:%s" % (len(part), part))
    return digest.hexdigest()[:10]
