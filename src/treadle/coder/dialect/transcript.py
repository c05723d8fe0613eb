"""Claude Code's transcripts: reading a past session, and writing one that its hooks can read."""

import json
import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.config.claude.places import claude_project_dirs
from treadle.coder.dialect.messages import claude_content, claude_model, claude_usage, own_blocks
from treadle.coder.project import Workspace
from treadle.errors import ConfigError
from treadle.llm import Block, Conversation, Json, Message, Text, ToolResult, ToolUse, Usage
from treadle.llm.text import to_json

_NO_RESULT = "Claude Code stored no result for this call, so its outcome is unknown."


def find_transcript(folders: list[Path], prefix: str) -> Path | None:
    """The session in one of these working folders whose id starts so, or with "" the latest."""
    found = [
        path
        for folder in dict.fromkeys(folders)
        for kept in claude_project_dirs(folder)
        for path in kept.glob("*.jsonl")
        if path.stem.startswith(prefix) and not path.stem.startswith("agent-")
    ]
    if prefix and len({path.stem for path in found}) > 1:
        raise ConfigError(f"{prefix!r} starts {len(found)} of Claude Code's ids: give more of it")
    return max(found, key=os.path.getmtime, default=None)


def read_transcript(path: Path) -> tuple[list[Message], int]:
    """The conversation as it last stood, and how many damaged lines were passed over."""
    rows, damaged = _rows(path)
    by_id = {row["uuid"]: row for row in rows if isinstance(row.get("uuid"), str)}
    said = [row for row in rows if _is_message(row)]
    if not said:
        raise ConfigError(f"{path} holds no conversation")
    # A reply is stored a block to a row, and the results of parallel calls branch off the chain.
    replies: dict[str, list[Block]] = {}
    results: dict[str, ToolResult] = {}
    contents: dict[str, list[Block]] = {}
    for row in {row["uuid"]: row for row in said}.values():
        try:
            blocks = contents[row["uuid"]] = own_blocks(row["message"].get("content"))
        except ConfigError:
            damaged += 1
            continue
        if row["type"] == "assistant":
            replies.setdefault(_reply_id(row), []).extend(blocks)
        results |= {block.id: block for block in blocks if isinstance(block, ToolResult)}

    messages: list[Message] = []
    for row in _chain(rows, by_id, said[-1]):
        if row["uuid"] not in contents:
            continue
        if row["type"] == "user":
            words = [b for b in contents[row["uuid"]] if not isinstance(b, ToolResult)]
            _append(messages, "user", words, _source(row))
        elif blocks := replies.pop(_reply_id(row), []):
            _append(messages, "assistant", blocks, "model")
            calls = (block.id for block in blocks if isinstance(block, ToolUse))
            answers = [results.get(id) or ToolResult(id, _NO_RESULT, True) for id in calls]
            _append(messages, "user", answers, "note")
    return messages, damaged


class HookTranscript:
    """A copy of a conversation in Claude Code's format, brought up to date before a hook runs."""

    def __init__(self, path: Path, session_id: str) -> None:
        self.path = path
        self._session_id = session_id
        self._context = -1
        self._written: list[Message] = []
        self._last: str | None = None

    def update(self, conversation: Conversation, workspace: Workspace, usage: Usage) -> None:
        """Add the messages that are new. `usage` is that of the latest reply."""
        count = len(self._written)
        grown = conversation.context == self._context
        grown = grown and conversation.messages[count - 1 : count] == self._written[-1:]
        if not grown:
            count = 0
            self._last = None
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.path.open("ab" if grown else "wb") as file:
            for message in conversation.messages[count:]:
                file.write(to_json(self._row(message, workspace, usage)) + b"\n")
        self._context = conversation.context
        self._written = list(conversation.messages)

    def _row(self, message: Message, workspace: Workspace, usage: Usage) -> Json:
        body: Json = {"role": message.role, "content": claude_content(message, workspace)}
        if message.role == "assistant":
            body |= {"model": claude_model(message.origin), "usage": claude_usage(usage)}
        elif all(isinstance(block, Text) for block in message.blocks):
            body["content"] = message.text
        parent = self._last
        self._last = str(uuid.uuid4())
        return {
            "parentUuid": parent,
            "isSidechain": workspace.agent is not None,
            "type": message.role,
            "message": body,
            "uuid": self._last,
            "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "cwd": str(workspace.cwd),
            "sessionId": self._session_id,
        }


def _rows(path: Path) -> tuple[list[Json], int]:
    rows = []
    damaged = 0
    with path.open(encoding="utf-8-sig", errors="replace", newline="\n") as file:
        for line in filter(str.strip, file):
            try:
                rows.append(dict(json.loads(line)))
            except (ValueError, TypeError, RecursionError):
                damaged += 1
    return rows, damaged


def _is_message(row: Json) -> bool:
    spoken = row.get("type") in ("user", "assistant") and isinstance(row.get("message"), dict)
    own = not (row.get("isSidechain") or row.get("isApiErrorMessage"))
    return spoken and own and isinstance(row.get("uuid"), str)


def _reply_id(row: Json) -> str:
    return str(row["message"].get("id") or row["uuid"])


def _chain(rows: list[Json], by_id: dict[str, Json], newest: Json) -> list[Json]:
    """The rows from the start, or the latest compaction, to the leaf."""
    leaf = newest
    for row in rows[rows.index(newest) :]:  # a rewind moves the leaf without adding a message
        if row.get("type") == "last-prompt":
            leaf = by_id.get(str(row.get("leafUuid")), leaf)
    chain = list(_ancestry(leaf, by_id))[::-1]
    try:
        kept = [by_id[id] for id in chain[0]["compactMetadata"]["preservedMessages"]["uuids"]]
    except (KeyError, TypeError):
        return chain
    start = next((i + 1 for i, row in enumerate(chain) if row.get("isCompactSummary")), 1)
    return [*chain[:start], *(row for row in kept if row not in chain), *chain[start:]]


def _ancestry(row: Json | None, by_id: dict[str, Json]) -> Iterator[Json]:
    seen = set()
    while row and row["uuid"] not in seen:
        seen.add(row["uuid"])
        yield row
        row = by_id.get(str(row.get("parentUuid")))


def _source(row: Json) -> str:
    return "summary" if row.get("isCompactSummary") else "note" if row.get("isMeta") else "user"


def _append(messages: list[Message], role: str, blocks: Sequence[Block], source: str) -> None:
    """Roles must alternate, so blocks join the last message if it has the same one."""
    blocks = [replace(b, source=source) if isinstance(b, Text) else b for b in blocks]
    if messages and messages[-1].role == role:
        blocks = [*messages.pop().blocks, *blocks]
    if blocks:
        messages.append(Message("user" if role == "user" else "assistant", tuple(blocks)))
