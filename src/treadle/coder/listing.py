"""Listing skills or agents for the model within a size, and finding those that did not fit."""

from collections import Counter
from collections.abc import Callable, Mapping

from treadle.llm import Json
from treadle.tools import RunContext, Tool

MAX_FOUND = 12
_WIDTHS = (1024, 500, 250, 160, 100, 60)


def listing(descriptions: Mapping[str, str], limit: int) -> tuple[str, bool]:
    """A list in at most `limit` bytes, and whether each entry has its description in it.

    Descriptions are shortened first. Then plugins' entries lose theirs, then all do, and at last
    plugins are only counted.
    """
    own = {name: text for name, text in descriptions.items() if ":" not in name}
    prefixed = [name for name in descriptions if name not in own]
    for width in _WIDTHS:
        if _fits(text := _described(descriptions, width), limit):
            return text, True
    for rest in (_grouped(prefixed), _counted(prefixed)):
        for width in _WIDTHS:
            if _fits(text := f"{_described(own, width)}\n{rest}".strip(), limit):
                return text, False
        if _fits(text := f"- {', '.join(own)}\n{rest}".strip(), limit):
            return text, False
    tail = f" and others, {len(descriptions):,} in all"
    names = text.encode(errors="replace")[: limit - len(tail)].decode(errors="ignore")
    return names.rpartition(",")[0] + tail, False


def search_tool(name: str, noun: str, descriptions: Callable[[], Mapping[str, str]]) -> Tool:
    """A tool that finds entries by keyword, for when `listing` could not describe them all."""

    async def run(arguments: Json, ctx: RunContext) -> str:
        return best_matches(descriptions(), str(arguments.get("query", ""))) or "Nothing matches."

    schema = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    about = f"Find {noun} by keywords or name. The list that you were given is not complete."
    return Tool(name, about, schema, run, read_only=True, subject="query")


def best_matches(descriptions: Mapping[str, str], query: str) -> str:
    """The entries that best match `query`, one a line with its description."""
    from treadle.mcp import rank

    names = rank(descriptions, query)
    lines = [f"- {name}: {descriptions[name]}" for name in names[:MAX_FOUND]]
    more = len(names) - MAX_FOUND
    return "\n".join([*lines, f"{more} more match: narrow the query."] if more > 0 else lines)


def _fits(text: str, limit: int) -> bool:
    return len(text.encode(errors="replace")) <= limit


def _described(descriptions: Mapping[str, str], width: int) -> str:
    return "\n".join(
        f"- {name}: {text[:width]}".rstrip(": ") for name, text in descriptions.items()
    )


def _grouped(names: list[str]) -> str:
    groups: dict[str, list[str]] = {}
    for name in names:
        prefix, _, short = name.partition(":")
        groups.setdefault(prefix, []).append(short)
    return "\n".join(f"- {prefix}:{{{','.join(shorts)}}}" for prefix, shorts in groups.items())


def _counted(names: list[str]) -> str:
    counts = Counter(name.partition(":")[0] for name in names)
    return "- " + ", ".join(f"{prefix}:* ({n})" for prefix, n in counts.items()) if counts else ""
