"""The input box, with its history, its search and its menu."""

import asyncio
import os
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.text import Text

from treadle.coder import Choice, CodingSession, split_command
from treadle.coder.files import mention_of
from treadle.errors import TreadleError, describe_error
from treadle.tui.completion import Completion
from treadle.tui.dialogs import Picker
from treadle.tui.display import Display
from treadle.tui.editor import Editor, boxed
from treadle.tui.external_editor import edit_outside
from treadle.tui.history import History
from treadle.tui.keys import Key
from treadle.tui.lines import Rows, one_line, row
from treadle.tui.menus import menu_rows
from treadle.tui.messages import notice
from treadle.tui.screen import Frame

if TYPE_CHECKING:
    from treadle.tui.vim import Vim

MENU_ROWS = 8
MAX_RECALLED_CHARACTERS = 4000  # more comes back as a paste's label
_IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_STEPS = {"up": -1, "c-p": -1, "down": 1, "c-n": 1}


class Composer:
    """Where the person writes. Enter passes the text to `submit`."""

    def __init__(
        self, session: CodingSession, display: Display, submit: Callable[[str], None]
    ) -> None:
        self.editor = Editor()
        self.history = History(session.project.root)
        self.completion = Completion(session, self.editor, display)
        self._session = session
        self._display = display
        self._submit = submit
        self.vim: Vim | None = None
        if session.settings.terminal.vim:
            from treadle.tui import vim

            self.vim = vim.Vim(self.editor)
        self._back = 0  # how far into the history the text is from
        self._draft = ""

    def restore(self, text: str) -> None:
        """Put text back, before whatever has been typed since."""
        typed = self.editor.text
        self._show(text)
        self.editor.insert(f"\n{typed}" if typed and text else typed)

    def take(self) -> str:
        """Empty the box into the history."""
        text = self.editor.value
        self._back = 0
        self._show("")
        if self.vim:
            self.vim.normal = False
        if text.strip():
            self.history.add(text)
        return text

    def press(self, key: Key) -> None:
        for each in self.vim.press(key) if self.vim else [key]:
            self._press(each)
        if self.vim and self.vim.normal:
            self.completion.dismiss()

    def _press(self, key: Key) -> None:
        if self.completion.offers and self._press_menu(key):
            return
        editor = self.editor
        if key.name == "enter" and editor.text[: editor.cursor].endswith("\\"):
            editor.replace(editor.cursor - 1, editor.cursor, "\n")
        elif key.name == "enter":
            self._send()
        elif key.name == "c-r":
            self._search()
        elif key.name == "c-v":
            self._display.spawn(self._paste_image())
        elif key.name == "c-g":
            self._display.spawn(edit_outside(editor, self._display))
        elif key.name == "paste" and (image := _dropped_image(key.text)):
            editor.insert(f"{mention_of(image)} ")
        elif not editor.press(key):
            self._recall(-_STEPS.get(key.name, 0))
        elif key.name in ("text", "backspace"):
            self.completion.update()
            return
        self.completion.dismiss()

    def render(self, width: int, height: int) -> Frame:
        text = self.editor.text
        frame = self.editor.render(width - 2, height)
        if not text:
            idle = "Ask anything" + " · @ files · / commands · ? keys" * (width >= 50)
            busy = "Type to steer" + " · tab queues for after the turn" * (width >= 50)
            frame.rows = [Text(busy if self._session.busy else idle, "muted")]
        elif text.endswith(" ") and (typed := split_command(text)) and not typed[1]:
            command = self._session.commands.get(typed[0])
            frame.rows[-1] = row(
                frame.rows[-1], (one_line(command.hint if command else ""), "muted")
            )
        colour = "shell" if text.startswith("!") else "rule"
        title = Text("shell", colour) if text.startswith("!") else None
        mode = Text("NORMAL", "accent") if self.vim and self.vim.normal else None
        return boxed(frame, width, colour, title, mode)

    def menu(self, width: int, height: int) -> Rows:
        """The completions, if there are any."""
        items = [(offer.label, offer.detail) for offer in self.completion.offers]
        return menu_rows(items, self.completion.index, width, max(min(MENU_ROWS, height), 1))

    def _press_menu(self, key: Key) -> bool:
        completion = self.completion
        if key.name in _STEPS:
            completion.index = (completion.index + _STEPS[key.name]) % len(completion.offers)
        elif key.name == "tab":
            completion.accept()
        elif key.name == "enter":
            typed = self.editor.text.strip()
            is_command = completion.is_command
            label = completion.offers[completion.index].label
            moved = completion.index > 0
            # A guess from scattered letters is only filled in, since it may be /undo or /clear.
            if not completion.accept() or (is_command and (moved or label.startswith(typed))):
                self._send()
        else:
            return False
        return True

    async def _paste_image(self) -> None:
        from treadle.tui.desktop import paste_image

        try:
            self.editor.insert_image(mention_of(str(await paste_image())))
        except (TreadleError, OSError) as error:
            self._display.print(notice(describe_error(error), "error", self._display.width))

    def _send(self) -> None:
        if self.editor.text.strip():
            self._submit(self.take())

    def _show(self, text: str) -> None:
        self.editor.set("")
        (self.editor.paste if len(text) > MAX_RECALLED_CHARACTERS else self.editor.insert)(text)
        self.completion.update()
        self.completion.dismiss()

    def _recall(self, step: int) -> None:
        entries = self.history.entries
        if step and 0 <= self._back + step <= len(entries):
            self._draft = self._draft if self._back else self.editor.value
            self._back += step
            self._show(entries[-self._back] if self._back else self._draft)

    def _search(self) -> None:
        def recall(answer: asyncio.Future[str | None]) -> None:
            if chosen := answer.result():
                self._show(chosen)

        choices = [Choice(text, text[:2000]) for text in reversed(self.history.entries)]
        picker = Picker(self._display, "History", choices, search=True)
        self._display.ask(picker).add_done_callback(recall)


def _dropped_image(pasted: str) -> str | None:
    """Dropping a file on a terminal pastes its path, quoted for a shell."""
    try:
        (path,) = shlex.split(pasted if len(pasted) < 1000 else "")
    except ValueError:
        return None
    dropped = os.path.isabs(path) and path.lower().endswith(_IMAGES) and os.path.isfile(path)
    return path if dropped else None
