"""Telling the model why an edit found no single place, so that its next try does."""

import collections
import difflib
import re

from treadle.coder.files.document import legible
from treadle.tools import ToolError

_MAX_NAMED_LINES = 10
_MAX_SHOWN_LINES = 20
_SHOWN_CHARACTERS = 200
_MAX_RATED_LINES = 20_000


def at_lines(text: str, starts: list[int]) -> str:
    """Such as "at line 3" or "in 2 places, at lines 3, 9"."""
    named = starts[:_MAX_NAMED_LINES]
    numbers = dict.fromkeys(str(text.count("\n", 0, start) + 1) for start in named)
    lines = f"at line{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
    if len(starts) == 1:
        return lines
    return f"in {len(starts):,} places, {lines}{' and more' * (len(starts) > len(named))}"


def ambiguous(text: str, starts: list[int]) -> ToolError:
    """For text that is in the file more than once."""
    return ToolError(
        f"old_string occurs {at_lines(text, starts)}. "
        "Add surrounding lines to make it unique, or set replace_all."
    )


def near_matches(view: str, starts: list[int]) -> ToolError:
    """For text that is nowhere exactly, and nearly in several places."""
    return ToolError(
        f"old_string is not in the file exactly, and nearly matches {at_lines(view, starts)}. "
        f"Copy the text exactly, with enough lines to be unique. {_excerpt(view, starts[0])}"
    )


def not_found(view: str, old: str, new: str) -> ToolError:
    """For text that is not in the file. It shows the lines that come closest."""
    parts = ["old_string is not in the file."]
    if re.match(r"\d+\|", old):
        parts.append('Leave out the "NUMBER|" that read puts before each line.')
    elif len(new.strip()) > 10 and new in view:
        parts.append(f"new_string is already there, {at_lines(view, [view.index(new)])}.")
    lines = view.split("\n")
    sought = old.strip("\n").split("\n")
    first = _nearest_line(lines, sought)
    if first is None:
        parts.append("Nothing in it is close. Read it again, or search it with grep.")
    else:
        parts.append(_show(lines, first, len(sought), sought[0].strip()))
    return ToolError(" ".join(parts))


def lines_not_found(lines: list[str], sought: list[str], subject: str) -> ToolError:
    """For a patch. `subject` starts the sentence, up to its verb."""
    first = _nearest_line(lines, sought)
    if first is None:
        return ToolError(f"{subject} not in the file, and nothing is close to {sought[0][:200]!r}.")
    nearest = _show(lines, first, len(sought), sought[0].strip())
    return ToolError(f"{subject} not in the file. {nearest}")


def _excerpt(view: str, start: int) -> str:
    return _show(view.split("\n"), view.count("\n", 0, start), 1, view[start : start + 20])


def _nearest_line(lines: list[str], sought: list[str]) -> int | None:
    """Where the block that is most like `sought` begins."""
    places = {line.strip(): at for at, line in enumerate(sought) if len(line.strip()) > 3}
    votes = collections.Counter(
        index - places[bare] for index, line in enumerate(lines) if (bare := line.strip()) in places
    )
    if votes:
        return max(0, votes.most_common(1)[0][0])
    anchor = max(sought, key=lambda line: len(line.strip()))
    words = set(re.findall(r"\w+", anchor[:_SHOWN_CHARACTERS]))
    matcher = difflib.SequenceMatcher(None, "", anchor.strip()[:_SHOWN_CHARACTERS])
    indexes = list(range(len(lines)))
    if len(lines) > _MAX_RATED_LINES:
        indexes = [i for i in indexes if any(word in lines[i] for word in words)]
    best = None
    best_ratio = 0.5
    for index in indexes[:_MAX_RATED_LINES]:
        matcher.set_seq1(lines[index].strip()[:_SHOWN_CHARACTERS])
        promising = matcher.real_quick_ratio() > best_ratio and matcher.quick_ratio() > best_ratio
        if promising and (ratio := matcher.ratio()) > best_ratio:
            best = index
            best_ratio = ratio
    return None if best is None else max(0, best - sought.index(anchor))


def _show(lines: list[str], first: int, count: int, sought: str) -> str:
    start = max(0, first - 1)
    rows = []
    for number, line in enumerate(lines[start : first + min(count, _MAX_SHOWN_LINES) + 1], start):
        if len(line) > _SHOWN_CHARACTERS:
            left = max(0, line.find(sought[:20]) - _SHOWN_CHARACTERS // 4)
            line = f"{'...' * (left > 0)}{line[left : left + _SHOWN_CHARACTERS]}..."
        marked = re.sub(r"^[ \t]+|[ \t]+$", lambda match: match[0].replace(" ", "·"), line)
        rows.append(f"{number + 1}|{marked}".replace("\t", "→"))
    return legible("The nearest lines (→ is a tab, · a space):\n" + "\n".join(rows))
