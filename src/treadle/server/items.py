"""What a timeline is made of."""

from typing import Literal

from msgspec import Struct

from treadle.coder.undo import FileChange
from treadle.llm import Image, Json
from treadle.server.markup import Element
from treadle.tools import CallView

CallState = Literal["pending", "running", "ok", "error", "denied", "interrupted"]
Tone = Literal["", "info", "good", "warning", "error"]
ItemType = Literal[
    "prompt", "reply", "thinking", "call", "agent", "notice", "check", "files", "divider"
]


class ShownCall(Struct, omit_defaults=True):
    """A tool call in one line. `tail` is the end of its output, while it runs or if it failed."""

    kind: str
    title: str
    subject: str
    state: CallState
    summary: str = ""
    tail: str = ""
    exit_code: int = 0
    added: int = 0
    removed: int = 0

    @classmethod
    def of(cls, view: CallView, state: CallState) -> "ShownCall":
        """A call as its tool describes it."""
        return cls(view.kind, view.title, view.subject[:1000], state)


class Item(Struct, omit_defaults=True, kw_only=True):
    """One thing that a person sees in a conversation. It keeps its `index` while it changes.

    `markup` is its `text` as rendered Markdown, and `live` means that more is coming. `prompt` is
    set on a prompt that began a turn, and is its index in the session's prompts.
    """

    type: ItemType
    index: int = -1  # until it is added, so that the first item does not leave it out
    time: float = 0
    text: str = ""
    markup: list[Element | str] = []
    tone: Tone = ""
    live: bool = False
    title: str = ""
    images: int = 0
    prompt: int | None = None
    call: ShownCall | None = None
    steps: list[ShownCall] = []  # a subagent's latest calls
    files: list[FileChange] = []
    turn: str = ""  # the scope that shows the changes to `files`


class ItemDetails(Struct):
    """What is too large to send with an item: a call's arguments and result, and images."""

    input: Json = {}
    output: str = ""
    diff: str = ""
    images: list[Image] = []
