"""A program that answers a `Query` where ripgrep is missing, or its regex syntax falls short.

It is a process of its own because nothing else can stop a runaway regular expression.
"""

import io
import json
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from treadle.coder.globs import Rules
from treadle.coder.search_query import (
    MAX_LINE_BYTES,
    MAX_SEARCHED_BYTES,
    MAX_SECONDS,
    Query,
    with_ignore_files,
)


def _walk(query: Query) -> Iterator[str]:
    waiting = [(query.folder, query.rules_above())]
    entered = set()
    while waiting:
        folder, rules = waiting.pop()
        rules = Rules() if query.with_ignored else with_ignore_files(rules, Path(folder))
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        prefix = os.fsencode(os.path.join(folder, ""))
        for entry in entries:
            if entry.is_symlink() and not (query.with_links and os.path.exists(entry)):
                continue
            is_folder = entry.is_dir()
            if entry.name == ".git" or rules.excludes(prefix, os.fsencode(entry.name), is_folder):
                continue
            if entry.is_file():
                yield entry.path
            elif is_folder and not entry.is_symlink():
                waiting.append((entry.path, rules))
            elif is_folder and (real := os.path.realpath(entry)) not in entered:
                entered.add(real)  # or a loop of links would never end
                waiting.append((entry.path, rules))


def _lines_of(path: str) -> list[str]:
    """Each with its ending. A binary file has none."""
    with open(path, "rb") as raw:
        wide = raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
        if not wide and b"\0" in raw.peek(8192):
            return []
        encoding, errors = ("utf-16", "replace") if wide else ("utf-8-sig", "surrogateescape")
        text = io.TextIOWrapper(raw, encoding, errors, newline="\n").read(MAX_SEARCHED_BYTES)
    return io.StringIO(text, "\n").readlines()


def _matches(lines: list[str], regex: re.Pattern[str], multiline: bool) -> dict[int, int]:
    """For each line that a match touches, by index, where on it the match starts."""
    if not multiline:
        found = ((index, regex.search(line.rstrip("\r\n"))) for index, line in enumerate(lines))
        return {index: match.start() for index, match in found if match}
    text = "".join(lines)
    starts: dict[int, int] = {}
    index = 0
    counted = 0
    for match in regex.finditer(text):
        index += text.count("\n", counted, match.start())
        counted = match.start()
        for line in range(index, index + match[0][:-1].count("\n") + 1):
            starts.setdefault(line, 0)
    return starts


def _rows(path: str, regex: re.Pattern[str], query: Query) -> Iterator[bytes]:
    lines = _lines_of(path)
    starts = _matches(lines, regex, query.multiline)
    if starts and query.output != "content":
        yield b"%d\n" % len(starts)
    elif starts:
        shown = {i for at in starts for i in range(at - query.before, at + query.after + 1)}
        offset = 0
        for index, line in enumerate(lines):
            data = line.encode(errors="surrogateescape")
            text = data.rstrip(b"\n")[: MAX_LINE_BYTES + 1]
            if index in starts:
                column = len(line[: starts[index]].encode(errors="surrogateescape")) + 1
                yield b"%d:%d:%d:%b\n" % (index + 1, column, offset, text)
            elif index in shown:
                yield b"%d-%d-%b\n" % (index + 1, offset, text)
            offset += len(data)


def _answer(query: Query) -> None:
    out = sys.stdout.buffer
    regex = None
    if query.pattern is not None:
        pattern = re.escape(query.pattern) if query.literal else query.pattern
        regex = re.compile(pattern, re.MULTILINE | (re.IGNORECASE if query.ignore_case else 0))
    named = query.file != "."
    prefix = os.path.join(query.folder, "")
    for path in [prefix + query.file] if named else _walk(query):
        label = b"./" + os.fsencode(path.removeprefix(prefix)) + b"\0"
        try:
            if regex is None:
                out.write(label)
            elif named or os.path.getsize(path) <= MAX_SEARCHED_BYTES:
                out.writelines(label + row for row in _rows(path, regex, query))
                out.flush()
        except OSError:
            continue


if __name__ == "__main__":
    signal.alarm(2 * MAX_SECONDS)  # in case Treadle is no longer there to stop it
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        _answer(Query(**json.loads(sys.argv[1])))
    except re.error as error:
        sys.exit(f"regex parse error: {error}")
