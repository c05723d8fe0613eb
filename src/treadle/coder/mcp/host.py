"""What a session answers when an MCP server asks for its folders, or asks the person."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from treadle.coder.access import Access
from treadle.coder.session import CodingSession
from treadle.llm import Json, new_id
from treadle.llm.text import clip
from treadle.mcp import Elicitation, Elicited, Host
from treadle.review import ReviewRequest
from treadle.runner import events
from treadle.tools import RunContext, faults

MAX_FIELDS = 30
MAX_TRIES = 3
_SKIP = "Skip"
_YES_NO = {"Yes": True, "No": False}


class FolderHost(Host):
    """For what a server asks between calls, when it serves no session in particular."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(folders)

    def roots(self, ctx: RunContext | None) -> Sequence[Path]:
        return self.folders


class SessionHost(Host):
    """A server's form becomes questions like those of `ask_user`, a field at a time."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session

    def roots(self, ctx: RunContext | None) -> Sequence[Path]:
        workspace = ctx.deps if ctx else self._session.workspace
        return [workspace.root, *self._session.get(Access).writable_folders]

    async def elicit(self, question: Elicitation, ctx: RunContext | None) -> Elicited:
        heading = f"The MCP server {question.server} asks: {clip(question.message, 2000)}"
        fields: Json = question.schema.get("properties", {})
        if ctx is None or not self._session.options.interactive or len(fields) > MAX_FIELDS:
            self._session.warn(f"{heading}\nIt could not be answered here, so it was declined.")
            return Elicited("decline")
        if question.url or not fields:
            text = (
                f"{heading}\nOpen {question.url} and say whether you did."
                if question.url
                else heading
            )
            agreed = await _ask(text, list(_YES_NO), ctx)
            return Elicited("accept" if (agreed or "").lower() in ("yes", "y") else "decline")
        content: Json = {}
        for name, field in fields.items():
            required = name in question.schema.get("required", ()) and "default" not in field
            try:
                content |= await _ask_field(heading, name, field, required, ctx)
            except _DeclinedError:
                return Elicited("decline")
        return Elicited("accept", content)


class _DeclinedError(Exception):
    pass


async def _ask_field(heading: str, name: str, field: Json, required: bool, ctx: RunContext) -> Json:
    """The field with its value, or nothing if the person skips it."""
    choices = _choices(field)
    about = ": ".join(filter(None, [field.get("title") or name, field.get("description")]))
    about += " (several, with commas between)" if field.get("type") == "array" else ""
    about += f" Skipping gives {field['default']}." if "default" in field else ""
    complaint = ""
    for _ in range(MAX_TRIES):
        offered = [*choices, *([] if required else [_SKIP])]
        answer = await _ask(f"{heading}\n\n{clip(about, 1000)}{complaint}", offered, ctx)
        if answer is None:
            break
        if not required and answer in ("", _SKIP):
            return {}
        value = _value(answer, field, choices)
        if not (wrong := faults({name: value}, {"properties": {name: field}})):
            return {name: value}
        complaint = f"\n{wrong[0]}"
    raise _DeclinedError


def _choices(field: Json) -> Json:
    """Values by the words that stand for them."""
    if field.get("type") == "boolean":
        return dict(_YES_NO)
    listed = field.get("items", field)
    titled = listed.get("oneOf") or listed.get("anyOf") or []
    values = listed.get("enum", [])
    plain = dict(zip(listed.get("enumNames") or values, values, strict=False))
    return plain | {each.get("title", each.get("const")): each.get("const") for each in titled}


def _value(answer: str, field: Json, choices: Json) -> Any:
    by_words = {str(words).lower(): value for words, value in choices.items()}
    if field.get("type") == "array":
        items = (item.strip() for item in answer.split(","))
        return [by_words.get(item.lower(), item) for item in items if item]
    if answer.lower() in by_words:
        return by_words[answer.lower()]
    if field.get("type") in ("number", "integer"):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(answer)
    return answer


async def _ask(question: str, choices: list[str], ctx: RunContext) -> str | None:
    details = {"question": question, "choices": [str(choice) for choice in choices]}
    request = ReviewRequest.about(new_id("form"), "ask_user", details, question, details=details)
    await ctx.emit(events.ReviewRequested(request))
    review = await ctx.reviewer.review(request) if ctx.reviewer else None
    return None if review is None or review.decision == "deny" else review.comment.strip()
