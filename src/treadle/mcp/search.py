"""Finding tools by keyword, for a model that cannot be shown them all."""

import math
import re
from collections.abc import Mapping, Sequence

from treadle.llm.text import to_json
from treadle.tools import Tool

SHOWN_IN_FULL = 5
SHOWN_BYTES = 20_000
MAX_NAME_CHARACTERS = 2000
_NAME_WEIGHT = 3


def search(tools: Sequence[Tool], query: str) -> str:
    """The best matches with their schemas, and the names of the next."""
    named = set(re.findall(r"[\w-]+", query))
    found = [tool for tool in tools if tool.name in named] or _ranked(tools, query)
    if not found:
        return f"No tool matches. There are: {some_names([tool.name for tool in tools])}."
    entries: list[str] = []
    for tool in found[:SHOWN_IN_FULL]:
        if sum(map(len, entries)) < SHOWN_BYTES:
            entries.append(f"{tool.name}: {tool.description}\n{to_json(tool.parameters).decode()}")
    if rest := [tool.name for tool in found[len(entries) :]]:
        entries.append(f"Other matches: {some_names(rest)}.")
    return "\n\n".join(entries)


def some_names(names: Sequence[str], characters: int = MAX_NAME_CHARACTERS) -> str:
    shown: list[str] = []
    for name in names:
        if (characters := characters - len(name) - 2) < 0:
            return ", ".join([*shown, f"and {len(names) - len(shown):,} more"])
        shown.append(name)
    return ", ".join(shown) or "none"


def rank(descriptions: Mapping[str, str], query: str) -> list[str]:
    """The names that match any word of `query`, the best first.

    A rare word counts for more than a common one, and one in a name for more again.
    """
    names = list(descriptions)
    texts = [(_words(name), _words(about)) for name, about in descriptions.items()]
    scores = [0.0] * len(names)
    for word in _words(query):
        hits = [_NAME_WEIGHT * (word in name) + (word in about) for name, about in texts]
        rarity = math.log(1 + len(names) / (1 + sum(map(bool, hits))))
        scores = [score + hit * rarity for score, hit in zip(scores, hits, strict=True)]
    order = sorted(range(len(names)), key=lambda i: (-scores[i], len(names[i])))
    return [names[index] for index in order if scores[index]]


def _ranked(tools: Sequence[Tool], query: str) -> list[Tool]:
    by_name = {tool.name: tool for tool in tools}
    return [by_name[name] for name in rank({t.name: t.description for t in tools}, query)]


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    words = re.findall(r"[\u2e80-\u9fff]|[^\W_\u2e80-\u9fff]+", spaced)  # CJK has no spaces
    return {re.sub(r"(?<=...)(ies|ing|es|ed|[esy])$", "", word) for word in words}
