"""From a file's bytes to its text, in the encodings that people save files in."""

import codecs
import json
import re

from treadle.errors import ConfigError

__all__ = ["decode_exactly", "decode_loosely"]


def decode_exactly(data: bytes, name: object, *, legacy: bool = False) -> tuple[str, str]:
    """The text and its encoding, for data and settings, where a wrong character does harm.

    It may be UTF-8, -16 or -32, and with `legacy` also Windows-1252. Raises `ConfigError`, naming
    the line, if it is none of them.
    """
    encoding = json.detect_encoding(data)
    for attempt in (encoding, "cp1252") if legacy and encoding == "utf-8" else (encoding,):
        try:
            return data.decode(attempt), attempt
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
    raise ConfigError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8")


def decode_loosely(data: bytes) -> str:
    """The text, without a byte order mark, for prose: what cannot be read is replaced."""
    # UTF-32's marks begin with UTF-16's, so they come first.
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return data.decode("utf-32", "replace")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    # Byte by byte, so that one pasted Windows character does not garble a UTF-8 file.
    text = data.removeprefix(codecs.BOM_UTF8).decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]+", _as_windows, text)


def _as_windows(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("cp1252", "replace")
