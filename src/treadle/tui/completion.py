"""The menu under the input box: slash commands, and files after `@`."""

import asyncio
import contextlib
import os
import re

from msgspec import Struct

from treadle.coder import CodingSession
from treadle.coder.files import list_files
from treadle.coder.mentions import mention_of
from treadle.errors import TreadleError
from treadle.llm.text import strip_controls
from treadle.tui.display import Display
from treadle.tui.editor import Editor
from treadle.tui.menus import fuzzy

MAX_OFFERS = 50
MAX_QUERY_CHARACTERS = 200


class Offer(Struct, frozen=True):
    text: str  # takes the place of the word before the cursor
    label: str
    detail: str = ""


class Completion:
    def __init__(self, session: CodingSession, editor: Editor, display: Display) -> None:
        self.offers: list[Offer] = []
        self.index = 0
        self._session = session
        self._editor = editor
        self._display = display
        self._word = ""
        self._paths: list[str] = []
        self._search: asyncio.Task[None] | None = None
        self._listing: asyncio.Task[None] | None = None

    @property
    def is_command(self) -> bool:
        return self._word.startswith("/")

    def update(self) -> None:
        """Follow the word before the cursor."""
        before = self._editor.text[: self._editor.cursor]
        match = re.fullmatch(r"/[^\s/]*", before) or re.search(
            r'(?<!\S)@(?:"[^"\n]*|\S*)\Z', before
        )
        word = match[0] if match and len(match[0]) < MAX_QUERY_CHARACTERS else ""
        if word == self._word:
            return
        earlier = self._word
        self.dismiss()
        self._word = word
        if word.startswith("/"):
            self.offers = self._commands(word[1:])
        elif word:
            if not earlier.startswith("@"):  # once for each mention, so that new files are there
                self._listing = self._display.spawn(self._list())
            self._search = self._display.spawn(self._find(word[1:].removeprefix('"')))

    def dismiss(self) -> None:
        self.offers = []
        self.index = 0
        if self._search:
            self._search.cancel()

    def accept(self) -> bool:
        """Returns false if the word was whole already."""
        text = self.offers[self.index].text
        cursor = self._editor.cursor
        whole = text.rstrip() == self._word
        self._editor.replace(cursor - len(self._word), cursor, text)
        self.dismiss()
        self.update()
        return not whole

    def _commands(self, query: str) -> list[Offer]:
        commands = self._session.commands
        names = fuzzy(query, commands, MAX_OFFERS) if query else sorted(commands)
        return [Offer(f"/{n} ", f"/{n}", commands[n].description.rstrip(".")) for n in names]

    async def _list(self) -> None:
        with contextlib.suppress(TreadleError, OSError):
            files = await list_files(self._session.workspace.cwd)
            self._paths = await asyncio.to_thread(_with_folders, files)

    async def _find(self, query: str) -> None:
        assert self._listing is not None
        await asyncio.shield(self._listing)
        folder, slash, start = query.rpartition("/")
        if query.startswith(("/", "~/", "../")):
            names = await asyncio.to_thread(
                _entries, self._session.workspace.resolve(folder + slash)
            )
            found = [f"{folder}/{name}" for name in fuzzy(start, names, MAX_OFFERS)]
        else:
            found = await asyncio.to_thread(fuzzy, query, self._paths, MAX_OFFERS)
        self.offers = [
            Offer(_written(path), path) for path in found if strip_controls(path) == path
        ]


def _written(path: str) -> str:
    """After a folder the mention goes on; after a file it is over."""
    return mention_of(path).removesuffix('"') if path.endswith("/") else f"{mention_of(path)} "


def _with_folders(files: list[str]) -> list[str]:
    folders: set[str] = set()
    for path in files:
        while (path := path.rpartition("/")[0]) and f"{path}/" not in folders:
            folders.add(f"{path}/")
    return [*folders, *files]


def _entries(folder: os.PathLike[str]) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name + "/" * entry.is_dir() for entry in entries]
    except OSError:
        return []
