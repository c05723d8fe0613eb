"""What each agent has seen of the files, so that it never replaces what it does not know."""

from collections.abc import Iterator
from pathlib import Path

from treadle.llm import Conversation
from treadle.llm.text import escape_surrogates

#: The section of a conversation's state that maps a path to the digest of what the agent saw there.
SEEN = "files"
MAX_REMEMBERED = 1000


def seen_files(conversation: Conversation) -> Iterator[Path]:
    """The text files that an agent has read or changed, the latest first."""
    return map(Path, reversed(conversation.state.get(SEEN, {})))


def remember(conversation: Conversation, path: Path, digest: str | None) -> None:
    """Note that the agent knows the content with this digest. None notes nothing."""
    if digest is None:
        return
    seen = conversation.state.setdefault(SEEN, {})
    key = escape_surrogates(str(path))
    seen.pop(key, None)
    seen[key] = digest
    if len(seen) > MAX_REMEMBERED:
        del seen[next(iter(seen))]


def why_unknown(conversation: Conversation, path: Path, data: bytes, name: str) -> str | None:
    """None if the agent has seen `data`, the file's content. Otherwise, what to tell it."""
    from treadle.coder.files.document import digest

    seen = conversation.state.get(SEEN, {}).get(escape_surrogates(str(path)))
    if not data or seen == digest(data) or _was_shown(conversation, path, data):
        return None
    if seen is None:
        return f"{name} exists, and you have not read it. Read it first."
    return f"{name} has changed since you read it. Read it again first."


def _was_shown(conversation: Conversation, path: Path, data: bytes) -> bool:
    """Whether the latest command that names the file printed or wrote all of it, as `cat` does."""
    text = data.decode(errors="replace").replace("\r\n", "\n").rstrip("\n")
    outputs: dict[str, str] = {}
    for message in reversed(conversation.messages):
        outputs |= {result.id: result.output for result in message.results}
        for call in reversed(message.calls):
            texts = [value for value in call.input.values() if isinstance(value, str)]
            command = str(call.input.get("command") or call.input.get("cmd") or "")
            if call.id in outputs and path.name in command:
                return any(f"\n{text}\n" in f"\n{each}\n" for each in [outputs[call.id], *texts])
    return False
