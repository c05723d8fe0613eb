"""What a command line could read or write if it ran with no sandbox round it."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from treadle.coder.access import Access
from treadle.coder.permissions.file_calls import FileCall
from treadle.coder.permissions.read_only import picky, shows
from treadle.coder.permissions.ruling import Ruling, first
from treadle.coder.project import Workspace
from treadle.guardrails.shell_parse import Command, Redirect, Script, Word

MAX_MATCHES = 500
MAX_FOLDERS = 16
_NO_FILE = ("/dev/null", "/dev/stdout", "/dev/stderr")


class FileAccess:
    def __init__(self, script: Script, workspace: Workspace, access: Access) -> None:
        self._script = script
        self._workspace = workspace
        self._access = access
        #: Every folder that a command might run in. It is certain only if `_followed`.
        self._folders = [workspace.cwd]
        self._followed = True
        for command in script.commands:
            if command.program in ("cd", "pushd", "popd"):
                self._follow(command)

    def written(self) -> list[Redirect]:
        return [r for r in self._script.redirects if r.writes and not _is_no_file(r.target)]

    def forbidden_write(self) -> Ruling | None:
        """A redirection, or `tee`, into a file that the edit tool could not change either."""
        targets = [redirect.target for redirect in self.written()]
        targets += [w for c in self._script.commands if c.program == "tee" for w in c.words[1:]]
        calls = (self._call("edit", name) for word in targets for name in self._names(word))
        return next(filter(None, (call.unchangeable() for call in calls)), None)

    def forbidden_read(self) -> Ruling | None:
        """A plain attempt to print a file that the read tool could not show."""
        words = [r.target for r in self._script.redirects if not r.writes]
        for command in self._script.commands:
            if command.words and shows(command) in ("files", "tree", "any"):
                operands = [word for word in command.words[1:] if not word.text.startswith("-")]
                words += operands[command.program.endswith(("grep", "rg", "jq", "sed")) :]
        names = (name for word in words for name in self._names(word) if os.path.lexists(name))
        return next(filter(None, (self._call("read", name).unreadable() for name in names)), None)

    def changes_nothing(self, command: Command) -> bool:
        if not shows(command):
            return False
        # A file called `-delete` becomes an option when `*` is expanded.
        loose = any(word.glob and word.text[0] in "*?[-" for word in command.words)
        if not (loose and picky(command)):
            return True
        dashed = (next(glob.iglob("-*", root_dir=folder), None) for folder in self._folders)
        return self._followed and not any(dashed)

    def harmless(self, command: Command) -> bool:
        """Whether it changes nothing, and can show only what the read tool could show unasked."""
        shown = shows(command)
        if not self.changes_nothing(command) or shown == "any":
            return False
        if shown == "nothing":  # but a variable may hold a secret
            return not any(re.search(r"\$[^(?]", w.text) for w in command.words if not w.literal)
        # A folder of the project can pose as a repository, whose config runs programs.
        if command.program == "git" and len(self._folders) > 1:
            return False
        if shown == "tree" and not self._open_to_search():
            return False
        folders = command.program != "diff"  # it follows the links in them
        return self._followed and all(self._plain(word, folders) for word in command.words[1:])

    def harmless_inputs(self) -> bool:
        inputs = [r.target for r in self._script.redirects if not r.writes]
        return all(self._followed and self._plain(word, folders=True) for word in inputs)

    def _follow(self, command: Command) -> None:
        target = command.words[-1]
        plain = command.program == "cd" and len(command.words) == 2 and not target.glob
        plain = plain and target.literal and not target.text.startswith(("-", "~"))
        # A loop repeats a step upwards, and CDPATH sends a bare name elsewhere.
        plain = plain and ".." not in target.text and not os.environ.get("CDPATH")
        reached = [Path(os.path.realpath(folder / target.text)) for folder in self._folders]
        again = any(
            os.path.isdir(f / target.text) and not os.path.isabs(target.text) for f in reached
        )
        self._followed &= plain and not again and len(self._folders) < MAX_FOLDERS
        self._folders = list(dict.fromkeys([*self._folders, *reached]))[:MAX_FOLDERS]

    def _open_to_search(self) -> bool:
        asks = any(rule.effect == "ask" and rule.tool == "read" for rule in self._access.rules)
        return not asks and self._access.wholly_readable(self._workspace)

    def _plain(self, word: Word, folders: bool) -> bool:
        """Whether all that the word could name is in the project, and free to read."""
        if _is_no_file(word):
            return True
        if not word.literal or re.search(r"^~|=~|(^|[/=])(/proc|/dev)/", word.text):
            return False
        differs = re.search(r"\[|\.\.|^/|(^|/)\.[*?]", word.text)  # as bash and Python expand it
        if word.glob and (differs or not _quick_to_expand(word.text)):
            return False
        names = list(self._names(word))
        names += [name for value in _option_values(word.text) for name in self._names(Word(value))]
        for name in filter(os.path.lexists, names):
            call = self._call("read", name)
            inside = call.real.is_relative_to(self._workspace.root)
            if not inside or call.unreadable() or first(call.rules, "ask"):
                return False
            if not folders and call.real.is_dir():
                return False
        return len(names) < MAX_MATCHES

    def _names(self, word: Word) -> Iterator[str]:
        text = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: str(Path.home()), word.text)
        if not word.literal and re.search(r"[$`{]", text):
            return
        for folder in self._folders:
            yield os.path.join(folder, text)
            if word.glob and _quick_to_expand(text):
                found = islice(glob.iglob(text, root_dir=folder), MAX_MATCHES)
                yield from (os.path.join(folder, name) for name in found)

    def _call(self, kind: Literal["read", "edit"], name: str) -> FileCall:
        return FileCall(kind, kind, name, self._workspace, self._access)


def _is_no_file(word: Word) -> bool:
    return word.literal and word.text in _NO_FILE


def _quick_to_expand(pattern: str) -> bool:
    return sum(map(glob.has_magic, pattern.split("/"))) <= 3


def _option_values(text: str) -> Sequence[str]:
    """`--file=x` and `-nfx` may both name the file `x`."""
    if text.startswith("--"):
        return [text.partition("=")[2]] if "=" in text else []
    return [text[start:] for start in range(2, min(len(text), 64))] if text[:1] == "-" else []
