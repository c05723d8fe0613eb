"""The patterns that the search tools take, read as generously as they safely can be."""

import re
import unicodedata
from collections.abc import Sequence

from treadle.tools import ToolError

_MAX_ALTERNATIVES = 100
_MAX_GLOB_CHARACTERS = 4096
_REGEX_TOKEN = r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|."


class Glob:
    """A tool's glob. Beyond git's syntax it may hold `{a,b}`, or be a list such as `*.c,*.h`.

    One with no slash is for the name, at any depth. A leading `!` selects all other files.
    """

    def __init__(self, pattern: str, *, ignore_case: bool = False) -> None:
        from treadle.coder.globs import translate

        if len(pattern) > _MAX_GLOB_CHARACTERS:
            raise ToolError(f"The glob has over {_MAX_GLOB_CHARACTERS:,} characters. Simplify it.")
        self._negated = pattern.startswith("!")
        self._globs = [_tidy(glob) for glob in _alternatives(pattern.removeprefix("!") or "*")]
        # Web frameworks put brackets in real names, as in `app/[slug]/page.tsx`.
        literal = [re.sub(r"(?<!\\)\[", r"\\[", glob) for glob in self._globs]
        forms = dict.fromkeys(map(_normal, [*self._globs, *literal]))
        regex = "|".join(map(translate, forms))
        self._regex = re.compile(regex, re.DOTALL | (re.IGNORECASE if ignore_case else 0))

    def matches(self, relative: str) -> bool:
        """Whether it selects this path, which is relative to the folder that is searched."""
        return (self._regex.fullmatch(_normal(relative)) is None) == self._negated

    @property
    def names(self) -> list[str]:
        """Simple globs, one of which every match's name fits. Empty if there are none such."""
        names = [glob.rpartition("/")[2] for glob in self._globs]
        simple = all(re.fullmatch(r"(?a)\*?[\w.-]+|[\w.-]+\*[\w.-]*", name) for name in names)
        return names if simple and not self._negated else []

    @property
    def folder(self) -> str:
        """The folder that it spells out, in which every match lies. Empty if there is none."""
        starts = {re.split(r"[*?\[\\]", glob)[0].rpartition("/")[0] for glob in self._globs}
        return starts.pop() if len(starts) == 1 and not self._negated else ""


def matches_any(globs: Sequence[str], relative: str) -> bool:
    """Whether globs select a path or one of its folders. One with `!` takes its matches back."""
    parts = relative.split("/")
    places = ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
    selected = False
    for glob in globs:
        if any(map(Glob(glob.removeprefix("!")).matches, places)):
            selected = not glob.startswith("!")
    return selected


def spanning_lines(regex: str) -> str | None:
    """The regex for a search across lines, if it is plainly meant for one. It allows CR LF."""
    tokens = re.findall(_REGEX_TOKEN, regex)
    breaks = ("\\n", "\n")
    anything = ("[\\s\\S]", "[\\S\\s]")
    if re.match(r"\(\?[a-zA-Z]*s", regex) or any(token in breaks + anything for token in tokens):
        return "".join(r"(?:\r?\n)" if token in breaks else token for token in tokens)
    return None


def _normal(name: str) -> str:
    """One form for an accent however it is composed, and for each kind of space."""
    return name if name.isascii() else unicodedata.normalize("NFKC", name)


def _tidy(glob: str) -> str:
    if "/" not in glob:
        return f"**/{glob}"
    glob = re.sub(r"(?<![^/])\*\*(?=[^*/])", "**/*", glob.removeprefix("./"))  # as in `src/**.py`
    return f"{glob}**" if glob.endswith("/") else glob


def _alternatives(pattern: str) -> list[str]:
    done = []
    waiting = [pattern]
    while waiting:
        glob = waiting.pop()
        # A template's `{{name}}` is part of a real name.
        if match := re.search(r"(?<!\\)\{([^{}]*,[^{}]*)\}|(?<=\*\.)\{(\w+)\}", glob):
            choices = (match[1] or match[2]).split(",")
            waiting += [glob[: match.start()] + each + glob[match.end() :] for each in choices]
        else:
            listed = re.split(r"[, ]+", glob)
            done += listed if all("*" in each for each in listed) else []
            done += [] if listed == [glob] and "*" in glob else [glob]
        if len(done) + len(waiting) > _MAX_ALTERNATIVES:
            raise ToolError(f"The glob has over {_MAX_ALTERNATIVES} alternatives. Simplify it.")
    return done
