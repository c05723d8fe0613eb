"""Matching text that the model retyped imperfectly, and keeping the file's own form of it."""

import itertools
import re
import unicodedata
from fractions import Fraction

from msgspec import Struct

from treadle.coder.diff import align
from treadle.coder.files.document import legible

_LOOKALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u2032",
    '"': "\u201c\u201d\u201e\u201f\u2033",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2212",
    " ": "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000",
}
_FOLDS = {ord(odd): plain for plain, odds in _LOOKALIKES.items() for odd in odds}
_BLANKS = " \t"
_MAX_CANDIDATES = 50
_USUAL_TAB = 4


class Candidate(Struct, frozen=True):
    """A span of the file that the model may have meant, and what would replace it."""

    start: int
    end: int
    replacement: str | None  # None if the indentation cannot be carried over with confidence
    ignored: str  # what differed, for the model


def find_candidates(view: str, old: str, new: str) -> list[Candidate]:
    """Where `old` is, under the strictest tolerance that finds it at all."""
    folded = fold(view)
    forms = {old: new}
    for form in ("NFC", "NFD"):
        forms.setdefault(unicodedata.normalize(form, old), unicodedata.normalize(form, new))
    for pattern_for in (re.escape, _loose_pattern):
        for sought, wanted in forms.items():
            if not fold(sought).strip():
                continue
            pattern = re.compile(pattern_for(fold(sought)))
            start = 0
            found: list[tuple[int, int]] = []
            while len(found) < _MAX_CANDIDATES and (match := pattern.search(folded, start)):
                found.append(match.span())
                start = match.start() + 1
                while start < match.end() and folded[start - 1] in _BLANKS:
                    start += 1  # the same match with less of its margin is no second match
            if found:
                return [_candidate(view, span, sought, wanted) for span in found]
    return []


def carry_over(old: str, actual: str, new: str) -> str:
    """`new`, with `actual`'s characters wherever it repeats `old`, which is as long as `actual`."""
    if old == actual:
        return new
    return _carry_over(old, actual, new, (r"[^\n]+|\n", r"\w+|\W"))


def _carry_over(old: str, actual: str, new: str, tokens: tuple[str, ...]) -> str:
    if not tokens or old == actual:
        return new
    a = re.findall(tokens[0], old)
    b = re.findall(tokens[0], new)
    offsets = [0, *itertools.accumulate(map(len, a))]
    parts = []
    for same, i1, i2, j1, j2 in align(a, b):
        span = slice(offsets[i1], offsets[i2])
        fresh = "".join(b[j1:j2])
        parts.append(
            actual[span] if same else _carry_over(old[span], actual[span], fresh, tokens[1:])
        )
    return "".join(parts)


def fold(text: str) -> str:
    """One character for each character, so that positions carry over."""
    return text if text.isascii() else legible(text).translate(_FOLDS)


def _loose_pattern(old: str) -> str:
    """Matches the same lines with any indentation and trailing blanks."""
    lines = old.split("\n")
    pattern = ""
    for index, line in enumerate(lines):
        first = index == 0
        last = index == len(lines) - 1
        body = re.escape(line.strip(_BLANKS))
        if first and _indent(line):
            pattern += r"(?m:^)[ \t]*+"
        elif first and not line:
            pattern += r"(?<![ \t])"
        elif not first and line:
            pattern += r"[ \t]*+"
        if not last:
            pattern += body + r"[ \t]*+\n"
        else:
            pattern += body + (r"[ \t]*+(?m:$)" if body and line[-1] in _BLANKS else "")
    return pattern


def _candidate(view: str, span: tuple[int, int], old: str, new: str) -> Candidate:
    start, end = span
    actual = view[start:end]
    if fold(actual) == fold(old):
        return Candidate(start, end, carry_over(old, actual, new), "look-alike characters")
    retyped = "\n".join(map(_with_body_of, old.split("\n"), actual.split("\n")))
    margin = view[view.rfind("\n", 0, start) + 1 : start]
    replacement = _reindent(retyped, actual, carry_over(old, retyped, new), margin)
    return Candidate(start, end, replacement, "whitespace")


def _with_body_of(line: str, actual: str) -> str:
    """`line`'s blanks around `actual`'s text."""
    start = len(_indent(fold(line)))
    actual_start = len(_indent(fold(actual)))
    length = len(fold(line).strip(_BLANKS))
    return line[:start] + actual[actual_start : actual_start + length] + line[start + length :]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(_BLANKS))]


def _reindent(old: str, actual: str, new: str, margin: str) -> str | None:
    """`new` in the file's indentation. `margin` is what precedes the match on its first line."""
    olds = old.split("\n")
    actuals = actual.split("\n")
    news = new.split("\n")
    levels: dict[str, str] = {}
    for index, (line, real) in enumerate(zip(olds, actuals, strict=True)):
        counts = line.strip() if index < len(olds) - 1 else line
        if not counts or (index == 0 and margin):
            continue
        if levels.setdefault(_indent(line), _indent(real)) != _indent(real):
            return None
    # The whole block may have been sent without its margin, or only its first line.
    readings = [{"": margin} | levels, levels] if margin.isspace() else [levels]
    for reading in filter(_keeps_nesting, readings):
        if (text := _indent_lines(olds, actuals, news, reading, bool(margin))) is not None:
            return text
    return None


def _indent_lines(
    olds: list[str], actuals: list[str], news: list[str], levels: dict[str, str], mid_line: bool
) -> str | None:
    lines: list[str] = []
    for same, i1, _, j1, j2 in align(olds, news):
        for index, line in enumerate(news[j1:j2], j1):
            source = i1 + index - j1
            if same and (not mid_line or (source == 0) == (index == 0)):
                lines.append(actuals[source])
            elif not line or (index == 0 and mid_line):
                lines.append(line)
            elif (indent := _translate(_indent(line), levels)) is None:
                return None
            else:
                lines.append(indent + line.lstrip(_BLANKS))
    return "\n".join(lines)


def _keeps_nesting(levels: dict[str, str]) -> bool:
    widths = sorted((len(a.expandtabs()), len(b.expandtabs())) for a, b in levels.items())
    return all(outer[1] < inner[1] for outer, inner in itertools.pairwise(widths))


def _translate(indent: str, levels: dict[str, str]) -> str | None:
    """The file's form of an indentation, from those that the matched lines show."""
    if indent in levels or all(sent == real for sent, real in levels.items()):
        return levels.get(indent, indent)
    known = sorted(levels, key=len)
    base = next((sent for sent in reversed(known) if len(sent) <= len(indent)), known[0])
    deepest = known[-1]
    fill = levels[deepest][:1] or indent[:1]
    sent_fill = deepest[:1] or indent[:1]
    if len(known) > 1:
        rise = len(levels[deepest]) - len(levels[known[0]])
        scale = Fraction(rise, max(1, len(deepest) - len(known[0])))
    elif fill == sent_fill:
        scale = Fraction(1)
    elif deepest:
        scale = Fraction(len(levels[deepest]), len(deepest))
    else:
        scale = Fraction(1, _USUAL_TAB) if fill == "\t" else Fraction(_USUAL_TAB)
    steps = (len(indent) - len(base)) * scale
    length = len(levels[base]) + steps
    if steps.denominator != 1 or length < 0:
        return None
    return levels[base][: int(length)].ljust(int(length), fill or " ")
