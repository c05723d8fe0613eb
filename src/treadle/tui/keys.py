"""From the characters that a terminal sends to keys, pastes and its answers to queries."""

import re
from collections.abc import Iterator

from msgspec import Struct

from treadle.llm.text import strip_controls

_PASTE_START = "\x1b[200~"
_PASTE_END = "\x1b[201~"
_TOKEN = re.compile(
    r"(?P<text>[^\x00-\x1f\x7f]+)"
    r"|(?P<report>\x1b\]\d[^\x07\x1b]*(?:\x07|\x1b\\)|\x1b\[\?[\d;]*c)"
    r"|(?P<unfinished>\x1b(?:\[[0-?]*|O|\](?:\d[^\x07\x1b\r]*\x1b?)?)?\Z)"
    r"|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO[A-Za-z]|\x1b[^\x1b]|.",
    re.DOTALL,
)
_NAMES = {
    "\r": "enter",
    "\t": "tab",
    "\x7f": "backspace",
    "\x08": "backspace",
    # Ctrl+J, Alt+Enter, and Shift+Enter in the two ways that terminals tell it from Enter.
    **dict.fromkeys(("\n", "\x1b\r", "\x1b[13;2u", "\x1b[27;2;13~"), "newline"),
    "\x1b": "escape",
    **dict.fromkeys(("\x1b[Z", "\x1b\t", "\x1b[~"), "s-tab"),
    "\x1bOc": "c-right",  # rxvt
    "\x1bOd": "c-left",
}
#: A cursor key ends in a letter. An editing key has a number, and ends in a tilde.
_CURSOR_KEY = r"\x1b(?:O|\[(?:1;)?(?P<modifier>\d{1,3})?)(?P<key>[A-DFH])"
_EDITING_KEY = r"\x1b\[(?P<key>[1-8])(?:;(?P<modifier>\d{1,3}))?~"
_KEYS = {
    "A": "up",
    "B": "down",
    "C": "right",
    "D": "left",
    "2": "insert",
    "3": "delete",
    "5": "pageup",
    "6": "pagedown",
    **dict.fromkeys("H17", "home"),
    **dict.fromkeys("F48", "end"),
}
#: The bits of a modifier, once 1 is taken from it: Alt or Meta, Ctrl, and Shift.
_MODIFIERS = {"m-": 2 | 8, "c-": 4, "s-": 1}


class Key(Struct, frozen=True):
    """`name` is a key after `m-` for Alt, `c-` for Ctrl and `s-` for Shift, or a kind of `text`.

    The kinds are `text` (typed), `paste` and `report` (the terminal's answer to a query).
    """

    name: str
    text: str = ""


class KeyDecoder:
    """Gives the same keys however the input is cut into reads."""

    def __init__(self) -> None:
        self.unfinished = ""  #: the start of a sequence, or of a paste's end
        self._paste: list[str] | None = None

    def feed(self, data: str) -> Iterator[Key]:
        """The keys that this input completes."""
        data = self.unfinished + data
        self.unfinished = ""
        at = 0
        while at < len(data):
            if self._paste is not None:
                end = data.find(_PASTE_END, at)
                if end < 0:
                    held = max(at, len(data) - len(_PASTE_END))
                    self._paste.append(data[at:held])
                    self.unfinished = data[held:]
                    return
                pasted = "".join([*self._paste, data[at:end]])
                self._paste = None
                at = end + len(_PASTE_END)
                yield Key("paste", strip_controls(re.sub("\r\n?", "\n", pasted)))
                continue
            token = _TOKEN.match(data, at)
            assert token is not None
            at = token.end()
            if token.lastgroup == "unfinished":
                self.unfinished = token[0]
            elif token.lastgroup == "report":
                yield Key("report", token[0])
            elif token.lastgroup == "text":
                yield Key("text", strip_controls(token[0]))
            elif token[0] == _PASTE_START:
                self._paste = []
            elif name := _name(token[0]):
                yield Key(name)

    def flush(self) -> Iterator[Key]:
        """Nothing more came, so a lone escape character was the Esc key."""
        if self.unfinished == "\x1b" and self._paste is None:
            self.unfinished = ""
            yield Key("escape")


def _name(sequence: str) -> str | None:
    if sequence in _NAMES:
        return _NAMES[sequence]
    if len(sequence) == 1:
        return f"c-{chr(ord(sequence) + 64).lower()}" if sequence < " " else None
    if match := re.fullmatch(_CURSOR_KEY, sequence) or re.fullmatch(_EDITING_KEY, sequence):
        held = max(int(match["modifier"] or 1) - 1, 0)
        prefixes = (prefix for prefix, bits in _MODIFIERS.items() if held & bits)
        return "".join(prefixes) + _KEYS[match["key"]]
    return f"m-{_name(sequence[1]) or sequence[1]}" if len(sequence) == 2 else None
