"""Telling keywords, strings and comments apart in code. Importing this loads Pygments."""

import functools
from collections.abc import Iterator
from typing import Any, Literal

from pygments.lexers import find_lexer_class_for_filename, get_lexer_by_name  # type: ignore[import-untyped]
from pygments.util import ClassNotFound  # type: ignore[import-untyped]

__all__ = ["Role", "find_tokens"]

Role = Literal["comment", "keyword", "number", "string", "name", "inserted", "deleted"]

MAX_CHARACTERS = 100_000
MAX_LINE_CHARACTERS = 1000  # some lexers take quadratic time over a line
#: By the start of a Pygments token type; the longest match stands.
_ROLES: dict[tuple[str, ...], Role] = {
    ("Comment",): "comment",
    ("Comment", "Preproc"): "keyword",
    ("Keyword",): "keyword",
    ("Keyword", "Constant"): "number",
    ("Operator", "Word"): "keyword",
    ("Literal", "String"): "string",
    ("Literal", "Number"): "number",
    ("Generic", "Inserted"): "inserted",
    ("Generic", "Deleted"): "deleted",
    **{("Name", kind): "name" for kind in ("Function", "Class", "Builtin", "Decorator", "Tag")},
}


def find_tokens(code: str, language: str = "", path: str = "") -> Iterator[tuple[int, int, Role]]:
    """The start, end and role of each token worth a colour, by the language or the file's name.

    There are none if the language is unknown, or if the code is too long to lex quickly.
    """
    if len(code) > MAX_CHARACTERS or max(map(len, code.split("\n"))) > MAX_LINE_CHARACTERS:
        return
    if lexer := _lexer(language.lower(), path.rpartition("/")[2]):
        for start, kind, token in lexer.get_tokens_unprocessed(code):
            if role := _ROLES.get(kind[:2]) or _ROLES.get(kind[:1]):
                yield start, start + len(token), role


@functools.lru_cache(maxsize=256)
def _lexer(language: str, name: str) -> Any:
    try:
        if language:
            return get_lexer_by_name(language)
    except ClassNotFound:
        return None
    # The short cut spares a search through every lexer's file patterns.
    by_suffix = _lexer(name.rpartition(".")[2], "") if "." in name else None
    kind = find_lexer_class_for_filename(name) if name and not by_suffix else None
    return kind() if kind else by_suffix
