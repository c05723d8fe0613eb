"""The `recall` tool: searching what compaction dropped, in the session's own file."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.store import Store
from treadle.errors import TreadleError
from treadle.llm import Message, Text, ToolResult, ToolUse
from treadle.session import Transcript, records
from treadle.session.words import arguments_as_text, one_line
from treadle.tools import FunctionTool, RunContext, Tool, ToolError

MAX_HITS = 8
MAX_WORDS = 12
EXCERPT = 400  # characters
PAGE = 6000  # characters
_SPEAKERS = {"user": "the user", "model": "you", "child": "a subagent"}


class Passage(Struct, frozen=True):
    """One piece of the dropped history, with the id by which the model can read it."""

    id: str
    label: str
    text: str


def recall_tool(session: CodingSession) -> Tool:
    """The tool that searches this session's file for what compaction dropped."""

    async def recall(
        ctx: RunContext[Workspace], query: str = "", id: str = "", offset: int = 0
    ) -> str:
        """Search the messages and tool results that compaction dropped.

        Args:
            query: Words or an exact phrase.
            id: Read this hit in full instead.
            offset: With id: the character to start at.
        """
        store = session.get(Store)
        agent = ctx.deps.agent
        path = store.child_path(agent) if agent else store.path
        if not id and not query.split():
            raise ToolError("Give a query, or the id of a hit.")
        try:
            dropped = await asyncio.to_thread(_dropped, path, list(ctx.conversation.messages))
        except TreadleError as error:
            raise ToolError(f"Nothing can be recalled: {error}") from error
        return (
            _read(dropped, id, offset) if id else await asyncio.to_thread(_search, dropped, query)
        )

    return FunctionTool(recall, read_only=True)


def _dropped(path: Path, present: Sequence[Message]) -> list[Passage]:
    """All since the last `/clear` that the model can no longer see whole, oldest first."""
    passages: list[Passage] = []
    calls: dict[str, ToolUse] = {}
    for change in Transcript(path).changes:
        if isinstance(change, records.Context) and not change.messages:
            passages = []
        elif isinstance(change, records.Entry):
            passages += _passages(change.number, change.message, calls)
    visible = {passage.text for message in present for passage in _passages(0, message, calls)}
    return [passage for passage in passages if passage.text not in visible]


def _passages(number: int, message: Message, calls: dict[str, ToolUse]) -> Iterator[Passage]:
    for place, block in enumerate(message.blocks, 1):
        name = f"{number}.{place}"
        if isinstance(block, Text):
            yield Passage(name, f"from {_SPEAKERS.get(block.source, 'a note')}", block.text)
        elif isinstance(block, ToolUse):
            calls[block.id] = block
            if block.name != "recall":
                yield Passage(name, f"call of {block.name}", arguments_as_text(block))
        elif isinstance(block, ToolResult):
            call = calls.get(block.id) or ToolUse(block.id, "a tool", {})
            if call.name != "recall":  # its hits would crowd out the originals
                about = one_line(arguments_as_text(call))
                yield Passage(name, f"result of {call.name} ({about})", block.output)


def _search(passages: Sequence[Passage], query: str) -> str:
    """The whole phrase ranks first, then rare words before common ones, then the latest."""
    phrase = query.strip().strip("\"'").lower()
    words = list(dict.fromkeys(re.findall(r"\w+(?:[-./]\w+)*", phrase)))[:MAX_WORDS]
    texts = [f"{passage.label}\n{passage.text}".lower() for passage in passages]
    scores = [0.0] * len(passages)
    weights: dict[str, float] = {}
    for term in filter(None, dict.fromkeys([phrase, *words])):
        if holders := [index for index, text in enumerate(texts) if term in text]:
            weights[term] = MAX_WORDS * 2 if term == phrase else 1 + 1 / len(holders)
            for index in holders:
                scores[index] += weights[term]
    ranked = sorted(((score, index) for index, score in enumerate(scores) if score), reverse=True)
    if not ranked:
        return f"None of the {len(passages):,} dropped passages has that. Try other words."
    terms = sorted(weights, key=lambda term: -weights[term])
    hits = [_excerpt(passages[index], terms) for _, index in ranked[:MAX_HITS]]
    more = (
        [f"{len(ranked) - MAX_HITS:,} more match: narrow the query."] if ranked[MAX_HITS:] else []
    )
    return "\n\n".join([*hits, *more])


def _excerpt(passage: Passage, terms: Sequence[str]) -> str:
    matches = (re.search(re.escape(term), passage.text, re.IGNORECASE) for term in terms)
    match = next(filter(None, matches), None)
    return _show(passage, max(match.start() - EXCERPT // 3, 0) if match else 0, EXCERPT)


def _read(passages: Sequence[Passage], name: str, offset: int) -> str:
    passage = next((passage for passage in passages if passage.id == name), None)
    if passage is None:
        raise ToolError(f"There is no dropped passage {name!r}. Search first, with query.")
    if not 0 <= offset < max(len(passage.text), 1):
        raise ToolError(f"The passage has {len(passage.text)} characters: give a smaller offset.")
    return _show(passage, offset, PAGE)


def _show(passage: Passage, start: int, length: int) -> str:
    size = len(passage.text)
    if size <= length and start < EXCERPT:
        return f"[id {passage.id}: {passage.label}]\n{passage.text}"
    end = min(start + length, size)
    where = f"characters {start} to {end} of {size}"
    return f"[id {passage.id}: {passage.label}; {where}]\n{passage.text[start:end]}"
