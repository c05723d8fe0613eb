"""The input box while no session is open, so that typing never has to wait for one."""

from rich.text import Text

from treadle.tui.display import spinner
from treadle.tui.editor import Editor, boxed
from treadle.tui.keys import Key
from treadle.tui.screen import Frame


class Opening:
    """Shows what is typed, and keeps every key for the session that opens next."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.doing = ""  #: what the person waits for, if that can take long
        self._editor = Editor()

    def render(self, width: int, height: int) -> Frame:
        box = boxed(self._editor.render(width - 2, max(height // 2 - 2, 1)), width)
        if not self.doing:
            return box.below([Text()])
        box.animated = True
        return box.below([Text(), Text(f"{spinner()} {self.doing}…", "accent"), Text()])

    def press(self, key: Key) -> None:
        self.keys.append(key)
        self._editor.press(Key("newline") if key.name == "enter" else key)
