"""A session as a document."""

import re
from collections.abc import Iterator

from treadle.llm.messages import Image, Message, Text, ToolResult, ToolUse
from treadle.llm.text import strip_controls
from treadle.session import records
from treadle.session.transcript import Transcript
from treadle.session.words import arguments_as_text, own_words

_LABELS = {"note": "Note", "child": "From a subagent", "summary": "Summary"}


def to_markdown(transcript: Transcript) -> str:
    """Every message, also those that compaction dropped. Thinking and images are left out."""
    return strip_controls("\n\n".join(_paragraphs(transcript))) + "\n"


def _paragraphs(transcript: Transcript) -> Iterator[str]:
    yield f"# {_escape(transcript.title or 'Session')}"
    yield f"Session {_escape(transcript.id)}"
    tools: dict[str, str] = {}  # by call
    speaker = None
    for change in transcript.changes:
        if isinstance(change, records.Context) and speaker:
            yield f"*The history was {'compacted' if change.messages else 'cleared'} here.*"
        elif isinstance(change, records.Entry):
            message = change.message
            tools |= {call.id: call.name for call in message.calls}
            if message.role == "assistant" and speaker != "assistant":
                yield "## Assistant"
                speaker = "assistant"
            yield from _blocks(message, tools)
            if words := own_words(message):
                yield "## User"
                yield _fenced(words)
                speaker = "user"


def _blocks(message: Message, tools: dict[str, str]) -> Iterator[str]:
    for block in message.blocks:
        match block:
            case Text() if message.role == "assistant":
                if block.text.strip():
                    yield _with_fences_closed(strip_controls(block.text).strip("\n"))
            case Text() if block.source in _LABELS:
                yield f"**{_LABELS[block.source]}**\n\n{_fenced(block.text)}"
            case ToolUse():
                yield f"**Call: {_escape(block.name)}**\n\n{_fenced(arguments_as_text(block))}"
            case ToolResult():
                label = "Error" if block.is_error else "Result"
                name = _escape(tools.get(block.id, "a tool"))
                yield f"**{label}: {name}**\n\n{_fenced(block.output)}"
            case Image():
                yield f"*An image ({_escape(block.media_type)}).*"


def _fenced(text: str) -> str:
    text = strip_controls(text).rstrip("\n")
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}text\n{text}\n{fence}"


def _with_fences_closed(text: str) -> str:
    """A reply that was cut off inside a code block must not swallow the rest of the document."""
    fence = ""
    for marks, rest in re.findall(r"^ {0,3}(`{3,}|~{3,})(.*)", text, re.MULTILINE):
        if not fence and "`" not in rest:
            fence = marks
        elif fence and marks.startswith(fence) and not rest.strip():
            fence = ""
    return f"{text}\n{fence}" if fence else text


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#&~|])", r"\\\1", " ".join(text.split()))
