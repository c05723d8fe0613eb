"""Reading JSON Lines that people wrote, or that editors and other programs have been at."""

import json
import re
from collections.abc import Iterator
from typing import Any

from treadle.decoding import decode_exactly
from treadle.errors import ConfigError

__all__ = ["decode_text", "read_records"]

#: What may stand between records: space, commas, comments, and the fence of a pasted code block.
_BETWEEN = re.compile(r"(?:[\s\ufeff\u200b\x00\x1a,]+|(?:#|//|```)[^\n]*)*+")
#: After a fault: the next line that is not the rest of an indented record.
_NEXT_RECORD = re.compile(r"\n(?:[ \t]*\{|[^\s}])")


def decode_text(data: bytes, name: object, *, legacy: bool = False) -> str:
    """A file's text, with plain line ends. Raises `ConfigError`, naming the line, if it is none.

    It may be UTF-8, -16 or -32, and with `legacy` also Windows-1252.
    """
    text, _ = decode_exactly(data, name, legacy=legacy)
    return re.sub(r"\r+\n?", "\n", text)


def read_records(text: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Each JSON value with its first line, or in its place a `ConfigError` that says what is wrong.

    A record may span lines, and the items of a list count as records.
    """
    position = 0
    counted = 0
    line = 1
    in_list = False
    while (gap := _BETWEEN.match(text, position)) and (start := gap.end()) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        if text[start] == ("]" if in_list else "["):
            in_list = not in_list
            position = start + 1
            continue
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            value = _explain(error, line)
        if not isinstance(value, dict):
            following = _NEXT_RECORD.search(text, start)
            position = following.start() if following else len(text)
            in_list = in_list and following is not None  # one complaint about the end is enough
        yield line, value
    if in_list:
        yield line, ConfigError("the list has no closing ]")


def _explain(error: Exception, line: int) -> ConfigError:
    if isinstance(error, ConfigError):  # from the decoder's own hook
        return error
    if not isinstance(error, json.JSONDecodeError):
        return ConfigError("it is nested too deeply, or a number is huge")
    where = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}"
    return ConfigError(f"this is not JSON: {error.msg.removesuffix(' at')} at {where}")
