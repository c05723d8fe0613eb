"""JSON as people write it: with comments and trailing commas. Edits leave the rest as it was."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

Key = str | int
_STRING = r'"(?:[^"\\\r\n]|\\.)*+"?'
_COMMENT = r"(?://|#)[^\r\n]*|/\*[\s\S]*?\*/|```\w*"  # a fence comes along when pasting
_ODD_SPACE = "[\ufeff\u00a0\u200b\u2003\u2009\u202f\u3000\x0c]|(?<=[}\n])[\x00\x1a]++\\s*\\Z"


class Member(Struct, frozen=True):
    """Where an object's member, or an array's item, stands in the text."""

    key: Key
    start: int
    value: int
    end: int


class _RepeatedKeyError(Exception):
    pass


def loads(text: str) -> Any:
    """An empty text is an empty object. Raises `json.JSONDecodeError`, for a repeated key too."""
    try:
        try:
            return json.loads(text, object_pairs_hook=_unique)
        except json.JSONDecodeError:
            plain = _plain(text)
            return json.loads(plain, object_pairs_hook=_unique) if plain.strip() else {}
    except _RepeatedKeyError:
        plain = _plain(text)
        json.loads(plain)
        second = next(_repeats(plain, _skip(plain, 0)))
        raise json.JSONDecodeError(f"{second.key!r} is given twice", text, second.start) from None


def is_remark(key: str) -> bool:
    """Keys such as `$schema` and `//`, which hold no setting."""
    return key.startswith(("$", "//", "#", "_comment")) or key == "comment"


def locate(text: str, path: Sequence[Key]) -> int:
    """The offset of the member at `path`, or of its nearest ancestor."""
    plain = _plain(text)
    start = value = _skip(plain, 0)
    for key in path:
        if (member := _find(plain, value, key)) is None:
            break
        start = member.start
        value = member.value
    return start


def line_and_column(text: str, offset: int) -> tuple[int, int]:
    lines = re.split(r"\r\n|\r|\n", text[:offset])
    return len(lines), len(lines[-1]) + 1


def put(text: str, path: Sequence[Key], value: Any) -> str:
    """The text with `value` at `path`. An index past the end appends, and None removes."""
    if not _plain(text).strip():
        text += ("" if not text or text.endswith("\n") else "\n") + "{}\n"
    plain = _plain(text)
    container = _skip(plain, 0)
    for depth, key in enumerate(path):
        member = _find(plain, container, key)
        if member and depth + 1 < len(path) and plain[member.value] in "{[":
            container = member.value
            continue
        if value is None:
            return _remove(text, plain, member) if member and depth + 1 == len(path) else text
        for inner in reversed(path[depth + 1 :]):
            value = [value] if isinstance(inner, int) else {inner: value}
        if member is None:
            return _append(text, plain, container, key, value)
        written = _render(value, text, _indentation(text, member.start))
        return text[: member.value] + written + text[member.end :]
    return text


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(_clashes(k, v, found[k]) for k, v in pairs):
        raise _RepeatedKeyError
    return found


def _clashes(key: str, one: Any, other: Any) -> bool:
    return one is not other and not is_remark(key)


def _repeats(plain: str, container: int) -> Iterator[Member]:
    seen: set[Key] = set()
    for member in _members(plain, container):
        if member.key in seen and not is_remark(str(member.key)):
            yield member
        seen.add(member.key)
        yield from _repeats(plain, member.value)


def _without_comments(text: str) -> str:
    """Spaces take their place, so that every offset stays as it is."""
    pattern = rf"({_STRING})|{_COMMENT}|{_ODD_SPACE}|(/\*[\s\S]*)"  # an open comment is an error
    return re.sub(pattern, lambda match: match[1] or match[2] or " " * len(match[0]), text)


def _plain(text: str) -> str:
    return re.sub(rf"({_STRING})|,(?=\s*[}}\]])", lambda m: m[1] or " ", _without_comments(text))


def _skip(plain: str, position: int, characters: str = " \t\r\n") -> int:
    while position < len(plain) and plain[position] in characters:
        position += 1
    return position


def _members(plain: str, container: int) -> Iterator[Member]:
    if plain[container : container + 1] not in ("{", "["):
        return
    decode = json.JSONDecoder().raw_decode
    index = 0
    start = _skip(plain, container + 1)
    while plain[start] not in "}]":
        key = index
        value = start
        if plain[container] == "{":
            key, end = decode(plain, start)
            value = _skip(plain, end, " \t\r\n:")
        end = decode(plain, value)[1]
        yield Member(key, start, value, end)
        start = _skip(plain, end, " \t\r\n,")
        index = index + 1


def _find(plain: str, container: int, key: Key) -> Member | None:
    return next((member for member in _members(plain, container) if member.key == key), None)


def _append(text: str, plain: str, container: int, key: Key, value: Any) -> str:
    members = list(_members(plain, container))
    end = members[-1].end if members else container + 1
    close = _skip(plain, end)
    has_comma = "," in _without_comments(text)[end:close]
    label = "" if isinstance(key, int) else f"{json.dumps(key, ensure_ascii=False)}: "
    comma = "," if members and not has_comma else ""
    filled = len(text[:close].rstrip())  # after any comments, which stay with what they follow
    one_line = not re.search("[\r\n]", text[container:close])
    if one_line and (members or isinstance(key, int)):
        added = " " * bool(members) + label + json.dumps(value, ensure_ascii=False)
    else:
        outer = _indentation(text, container)
        newline = _newline(text)
        indent = _indentation(text, members[-1].start) if members else outer + _step(text)
        added = newline + indent + label + _render(value, text, indent) + "," * has_comma
        added += (newline + outer) * one_line
    return text[:end] + comma + text[end:filled] + added + text[filled:]


def _remove(text: str, plain: str, member: Member) -> str:
    start = member.start
    end = member.end
    before = len(plain[:start].rstrip()) - 1
    after = _skip(bare := _without_comments(text), end)
    if bare[after] == ",":
        text = text[:after] + text[after + 1 :]
    elif plain[before] == ",":
        text = text[:before] + text[before + 1 :]
        start = start - 1
        end = end - 1
    head = text[:start]
    tail = text[end:]
    if tail.startswith(("\r", "\n")):
        head = re.sub(r"(\r\n|\r|\n)[ \t]*\Z", "", head)
    return head + tail


def _render(value: Any, text: str, indent: str) -> str:
    written = json.dumps(value, ensure_ascii=False, indent=_step(text))
    return written.replace("\n", _newline(text) + indent)


def _indentation(text: str, offset: int) -> str:
    line = text[max(text.rfind("\n", 0, offset), text.rfind("\r", 0, offset)) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _step(text: str) -> str:
    first = re.search(r'[\r\n]([ \t]+)"', text)
    return first[1] if first else "  "


def _newline(text: str) -> str:
    first = re.search(r"\r\n|\r|\n", text)
    return first[0] if first else "\n"
