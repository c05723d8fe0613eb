"""The readable text of messages, for titles, searches and exports."""

from collections.abc import Iterable

from treadle.llm.messages import Message, Text, ToolUse
from treadle.llm.text import strip_controls, to_json

__all__ = ["arguments_as_text", "one_line", "own_words"]

LINE_LENGTH = 80


def own_words(message: Message) -> str:
    """What the user wrote in a message, without notes and results."""
    if message.role != "user":
        return ""
    texts = [b.text for b in message.blocks if isinstance(b, Text) and b.source == "user"]
    return "\n\n".join(texts)


def one_line(text: str, limit: int = LINE_LENGTH) -> str:
    """The start of a text, fit for a list."""
    line = " ".join(strip_controls(text.lstrip()[: limit * 20]).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def title_of(messages: Iterable[Message]) -> str:
    return one_line(next(filter(None, map(own_words, messages)), ""))


def arguments_as_text(call: ToolUse) -> str:
    """A line for each argument, with strings as they are rather than as JSON spells them."""
    lines = (
        f"{name}: {value if isinstance(value, str) else to_json(value).decode()}"
        for name, value in call.input.items()
    )
    return call.malformed or "\n".join(lines)
