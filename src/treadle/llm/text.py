"""Making arbitrary text safe to store, send and print."""

import re
from typing import Any, Literal

import msgspec

__all__ = ["clip", "escape_controls", "escape_surrogates", "strip_controls", "to_json"]

_ESCAPE_SEQUENCE = (
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # CSI: colours and cursor movement
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # OSC and other strings: titles, the clipboard
)
_BIDI_OVERRIDES = "\u202a-\u202e\u2066-\u2069"
_CONTROL = rf"[\x00-\x08\x0b-\x1f\x7f-\x9f{_BIDI_OVERRIDES}]"


def escape_surrogates(text: str) -> str:
    """Spell out lone surrogates (how Python holds undecodable bytes), which UTF-8 cannot carry."""
    if text.isascii():
        return text
    return text.encode("utf-8", "backslashreplace").decode()


def strip_controls(text: str) -> str:
    """Output without its escape sequences and control characters. Tabs and newlines stay."""
    if text.isprintable():
        return text
    return re.sub(f"{_ESCAPE_SEQUENCE}|{_CONTROL}", "", escape_surrogates(text))


def escape_controls(text: str) -> str:
    """Text with its control characters spelled out, for what a person must see in full."""
    if text.isprintable():
        return text
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], escape_surrogates(text))


def clip(text: str, limit: int) -> str:
    """At most about `limit` characters: both ends, and how much was dropped between them."""
    if len(text) <= limit:
        return text
    half = limit // 2
    dropped = len(text) - 2 * half
    return f"{text[:half]}\n[... {dropped:,} characters dropped ...]\n{text[len(text) - half :]}"


def to_json(value: Any, order: Literal["sorted"] | None = None) -> bytes:
    """Compact JSON that never fails on the text inside it."""
    try:
        return msgspec.json.encode(value, order=order)
    except UnicodeEncodeError:
        return msgspec.json.encode(_escape_all(msgspec.to_builtins(value)), order=order)


def _escape_all(value: Any) -> Any:
    if isinstance(value, str):
        return escape_surrogates(value)
    if isinstance(value, dict):
        return {_escape_all(key): _escape_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_escape_all(item) for item in value]
    return value
