"""A program that answers a `Query` where there is no ripgrep.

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

from msgspec import Struct

from treadle.coder.files.globs import translate
from treadle.coder.files.scanner import (
    IGNORE_FILES,
    MAX_LINE_BYTES,
    MAX_SEARCHED_BYTES,
    MAX_SECONDS,
    Query,
)
from treadle.coder.places import project_root


class _Rule(Struct, frozen=True):
    regex: re.Pattern[str]  # for an absolute path
    ignores: bool
    folders_only: bool


def _rules_in(folder: Path) -> list[_Rule]:
    """Later rules win."""
    rules = []
    prefix = re.escape(os.path.join(folder, ""))
    for name in (".git/info/exclude", *IGNORE_FILES):
        if not os.path.isfile(folder / name) or not os.access(folder / name, os.R_OK):
            continue
        text = (folder / name).read_text("utf-8-sig", "surrogateescape")
        for line in text.split("\n"):
            rule = re.sub(r"(?<!\\) +$", "", line)
            glob = rule.removeprefix("!").removesuffix("/")
            if not glob or rule.startswith("#"):
                continue
            try:
                regex = re.compile(prefix + translate(glob), re.DOTALL)
            except re.error:
                continue
            rules.append(_Rule(regex, not rule.startswith("!"), rule.endswith("/")))
    return rules


def _is_ignored(path: str, is_folder: bool, rules: list[_Rule]) -> bool:
    for rule in reversed(rules):
        if (is_folder or not rule.folders_only) and rule.regex.fullmatch(path):
            return rule.ignores
    return False


def _walk(query: Query) -> Iterator[str]:
    top = Path(query.folder)
    limit = project_root(top) if query.in_git else Path("/")
    parents = [p for p in reversed(top.parents) if query.use_parents and p.is_relative_to(limit)]
    waiting = [(top, [rule for parent in parents for rule in _rules_in(parent)])]
    while waiting:
        folder, inherited = waiting.pop()
        rules = inherited + _rules_in(folder)
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == ".git" or _is_ignored(entry.path, is_folder, rules):
                continue
            if is_folder:
                waiting.append((Path(entry.path), rules))
            elif entry.is_file(follow_symlinks=False):
                yield entry.path


def _hits(path: str, regex: re.Pattern[str]) -> Iterator[bytes]:
    with open(path, "rb") as raw:
        wide = raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
        if not wide and b"\0" in raw.peek(8192):
            return
        encoding, errors = ("utf-16", "replace") if wide else ("utf-8-sig", "surrogateescape")
        lines = io.TextIOWrapper(raw, encoding, errors, newline="\n")
        offset = 0
        for number, line in enumerate(iter(lambda: lines.readline(MAX_SEARCHED_BYTES), ""), 1):
            data = line.encode(errors="surrogateescape")
            if match := regex.search(line.rstrip("\r\n")):
                column = len(line[: match.start()].encode(errors="surrogateescape")) + 1
                text = data.rstrip(b"\n")[: MAX_LINE_BYTES + 1]
                yield b"%d:%d:%d:%b\n" % (number, column, offset, text)
            offset += len(data)


def _answer(query: Query) -> None:
    out = sys.stdout.buffer
    flags = re.IGNORECASE if query.ignore_case else 0
    regex = None if query.pattern is None else re.compile(query.pattern, flags)
    named = query.file != "."
    prefix = os.path.join(query.folder, "")
    for path in [prefix + query.file] if named else _walk(query):
        label = b"./" + os.fsencode(path.removeprefix(prefix)) + b"\0"
        try:
            if regex is None:
                out.write(label)
            elif named or os.path.getsize(path) <= MAX_SEARCHED_BYTES:
                out.writelines(label + hit for hit in _hits(path, regex))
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
