"""Models that write their reasoning into the text, between `<think>` tags."""

from typing import Literal

from treadle.llm.events import Notice, TextDelta, ThinkingDelta
from treadle.llm.wire.draft import Draft, Kind

OPEN = "<think>"
CLOSE = "</think>"


class TaggedDraft(Draft):
    """Reasoning is what precedes `</think>`, whether or not the reply opens with `<think>`.

    Some chat templates write the opening tag themselves. Such a reply cannot be told from an
    answer until the tag is closed, so `opens_in_thought` says which to show it as meanwhile. An
    answer can still talk about the tags: one that is quoted, or opened later on, is only text.
    """

    def __init__(self, opens_in_thought: bool = False) -> None:
        super().__init__()
        self._state: Literal["start", "unsure", "thinking", "after", "text"] = "start"
        self._guess: Kind = "thinking" if opens_in_thought else "text"
        self._held = ""
        #: Whether the reply closed a tag that it did not open. None if it showed nothing.
        self.opened_in_thought: bool | None = None

    def write_content(self, piece: str) -> None:
        """Take the next piece of the reply's text."""
        if self._state == "unsure" and not self._held and "<" not in piece:  # nearly every piece
            self.write(self.latest(self._guess), piece)
            return
        text = self._held + piece
        self._held = ""
        if self._state == "start":
            text = self._begin(text)
        if self._state == "unsure":
            text = self._until_sure(text)
        elif self._state == "thinking":
            text = self._until_closed(text)
        if self._state == "after" and (text := text.lstrip()):
            self._state = "text"
        if text:
            self.write(self.latest("text"), text)

    def flush(self) -> None:
        held = self._held
        self._held = ""
        if held and held.strip() != OPEN:
            kinds: dict[str, Kind] = {"thinking": "thinking", "unsure": self._guess}
            self.write(self.latest(kinds.get(self._state, "text")), held)
        # What was cut off, or led only to a call, may well have been reasoning.
        is_answer = self.stop == "end" and all(part.kind != "call" for part in self.parts)
        if self._state == "unsure" and self.stop != "output_tokens":
            self.opened_in_thought = False if is_answer else None
            self._settle("text")

    def _begin(self, text: str) -> str:
        if OPEN.startswith(text.lstrip()):
            self._held = text
            return ""
        if text.lstrip().startswith(OPEN):
            self._state = "thinking"
            return text.lstrip().removeprefix(OPEN)
        if self.parts:  # the server has sent the reasoning apart
            self._state = "text"
            self.opened_in_thought = False
        else:
            self._state = "unsure"
        return text

    def _until_closed(self, text: str) -> str:
        thought, closed, rest = text.partition(CLOSE)
        if closed:
            self._state = "after"
        else:
            thought = self._hold_partial_tag(thought)
        if thought.strip() or (thought and self.parts):
            self.write(self.latest("thinking"), thought)
        return rest

    def _until_sure(self, text: str) -> str:
        before, closed, rest = text.partition(CLOSE)
        if not closed:
            if text := self._hold_partial_tag(text):
                self.write(self.latest(self._guess), text)
            return ""
        if before:
            self.write(self.latest(self._guess), before)
        so_far = "".join(part.text for part in self.parts if part.kind == self._guess)
        is_in_a_sentence = so_far.endswith((" ", "'", '"', "("))
        if is_in_a_sentence and not rest:
            self._held = CLOSE  # what follows will tell
            return ""
        is_in_code = so_far.count("`") % 2 == 1
        if OPEN in so_far or is_in_code or (is_in_a_sentence and not rest.startswith("\n")):
            if self._guess == "thinking":  # reasoning may mention the tag too
                self.write(self.latest("thinking"), CLOSE)
                return self._until_sure(rest)
            self._state = "text"
            return CLOSE + rest
        self._settle("thinking")
        self._state = "after"
        self.opened_in_thought = True
        return rest

    def _hold_partial_tag(self, text: str) -> str:
        if (tag := text.rfind("<")) >= 0 and CLOSE.startswith(text[tag:]):
            self._held = text[tag:]
            return text[:tag]
        return text

    def _settle(self, kind: Kind) -> None:
        """If the guess was wrong, take back what was shown, and show it as what it is."""
        guessed = [part for part in self.parts if part.kind == self._guess and not part.vendor]
        if kind == self._guess or not guessed:
            return
        if kind == "thinking":
            self.events.append(Notice("That was the model's reasoning", kind="retry"))
        for part in guessed:
            part.kind = kind
            self.events.append((ThinkingDelta if kind == "thinking" else TextDelta)(part.text))
