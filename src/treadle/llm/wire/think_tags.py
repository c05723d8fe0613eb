"""Models that write their reasoning into the text, between `<think>` tags."""

from treadle.llm.wire.draft import Draft

OPEN = "<think>"
CLOSE = "</think>"


class TaggedDraft(Draft):
    """Only a tag that opens the reply counts, so an answer can still talk about such tags."""

    def __init__(self) -> None:
        super().__init__()
        self._state = "start"  # then "thinking", "after" and "text"
        self._held = ""

    def write_content(self, piece: str) -> None:
        if self._state == "text":
            self.write(self.latest("text"), piece)
            return
        text = self._held + piece
        self._held = ""
        if self._state == "start":
            if OPEN.startswith(text.lstrip()):
                self._held = text
                return
            self._state = "thinking" if text.lstrip().startswith(OPEN) else "text"
            if self._state == "thinking":
                text = text.lstrip().removeprefix(OPEN)
        if self._state == "thinking":
            thought, closed, text = text.partition(CLOSE)
            if closed:
                self._state = "after"
            elif (tag := thought.rfind("<")) >= 0 and CLOSE.startswith(thought[tag:]):
                thought, self._held = thought[:tag], thought[tag:]
            if thought.strip() or (thought and self.parts):
                self.write(self.latest("thinking"), thought)
        if self._state == "after" and (text := text.lstrip()):
            self._state = "text"
        if text:
            self.write(self.latest("text"), text)

    def flush(self) -> None:
        held = self._held
        self._held = ""
        if held and held.strip() != OPEN:
            self.write(self.latest("thinking" if self._state == "thinking" else "text"), held)
