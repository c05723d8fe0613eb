"""The menu under the input box: slash commands, and files after `@`."""

import asyncio
import re

from treadle.coder import CodingSession
from treadle.coder.completion import Suggestion, complete_command, complete_mention, list_paths
from treadle.tui.display import Display
from treadle.tui.editor import Editor

MAX_QUERY_CHARACTERS = 200


class Completion:
    """The commands or files that complete the word at the cursor."""

    def __init__(self, session: CodingSession, editor: Editor, display: Display) -> None:
        self.offers: list[Suggestion] = []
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
            self.offers = complete_command(word, self._session.commands)
        elif word:
            if not earlier.startswith("@"):  # once for each mention, so that new files are there
                self._listing = self._display.spawn(self._list())
            self._search = self._display.spawn(self._find(word))

    def dismiss(self) -> None:
        """Close the menu."""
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

    async def _list(self) -> None:
        self._paths = await list_paths(self._session.workspace)

    async def _find(self, word: str) -> None:
        assert self._listing is not None
        await asyncio.shield(self._listing)
        self.offers = await complete_mention(word, self._paths, self._session.workspace)
