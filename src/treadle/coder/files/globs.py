"""Glob patterns, as the search tools and ignore files use them."""

import re

from treadle.tools import ToolError

_MAX_ALTERNATIVES = 100
_TOKEN = r"(?s)(?<![^/])\*\*(?:/|\Z)|\*+|\?|\[[!^]?+(?:\][^\]]*|[^\]]+)\]|\\.|."


def translate(glob: str) -> str:
    """A regex for a relative path. A glob with no slash is for the name, at any depth."""
    tokens = re.findall(_TOKEN, glob.removeprefix("/"))
    return ("" if "/" in glob else "(?:.*/)?") + "".join(map(_translate_token, tokens))


def _translate_token(token: str) -> str:
    if token.startswith("*"):
        return {"**/": "(?:.*/)?", "**": ".*"}.get(token, "[^/]*")
    if token == "?":
        return "[^/]"
    if token.startswith("[") and len(token) > 1:
        negated = token[1] in "!^"
        members = re.sub(r"[\\\[\]^&~|]", r"\\\g<0>", token[1 + negated : -1])
        return f"[^/{members}]" if negated else f"[{members}]"
    return re.escape(token[-1])


class Glob:
    """A tool's pattern: it may hold `{a,b}`, and a leading `!` selects all other files."""

    def __init__(self, pattern: str) -> None:
        self._negated = pattern.startswith("!")
        self._globs = [_tidy(glob) for glob in _expand(pattern.removeprefix("!") or "*")]
        try:
            self._regex = re.compile("|".join(map(translate, self._globs)), re.DOTALL)
        except re.error as error:
            raise ToolError(f"{pattern} is not a valid glob: {error.msg}.") from error

    def matches(self, relative: str) -> bool:
        return (self._regex.fullmatch(relative) is None) == self._negated

    @property
    def names(self) -> list[str]:
        """Simple globs, one of which every match's name fits. Empty if there are none such."""
        names = [glob.rpartition("/")[2] for glob in self._globs]
        simple = all(re.fullmatch(r"[\w.*-]+", name) and "**" not in name for name in names)
        return names if simple and not self._negated else []


def _tidy(glob: str) -> str:
    glob = glob[1:] if glob.startswith("./") else glob
    return f"{glob}**" if glob.endswith("/") else glob


def _expand(pattern: str) -> list[str]:
    done = []
    waiting = [pattern]
    while waiting:
        glob = waiting.pop()
        if match := re.search(r"(?<!\\)\{([^{}]*,[^{}]*)\}", glob):
            before = glob[: match.start()]
            after = glob[match.end() :]
            waiting += [before + choice + after for choice in match[1].split(",")]
        else:
            done.append(glob)
        if len(done) + len(waiting) > _MAX_ALTERNATIVES:
            raise ToolError(f"The glob has over {_MAX_ALTERNATIVES} alternatives. Simplify it.")
    return done
