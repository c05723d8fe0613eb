"""The model's checklist for a task of several steps. It lives in the conversation's state."""

from typing import Literal, TypedDict

from treadle.coder.session import CodingSession
from treadle.llm import Conversation
from treadle.tools import RunContext, ToolError, ToolOutput, tool

__all__ = ["SECTION", "install", "open_todos"]

SECTION = "todo"
MAX_ITEMS = 50
MAX_ITEM_CHARACTERS = 300


class Item(TypedDict):
    content: str
    status: Literal["pending", "in_progress", "completed"]


@tool(kind="think", read_only=True, parallel=False)
async def todo(ctx: RunContext, todos: list[Item]) -> ToolOutput:
    """Keep a checklist for work of several steps. Send the whole list each time."""
    items = [Item(content=" ".join(t["content"].split()), status=t["status"]) for t in todos]
    if len(items) > MAX_ITEMS:
        raise ToolError(f"The list holds at most {MAX_ITEMS} items. Merge some.")
    if not all(0 < len(item["content"]) <= MAX_ITEM_CHARACTERS for item in items):
        raise ToolError(f"Each item needs content of 1 to {MAX_ITEM_CHARACTERS} characters.")
    ctx.state(SECTION)["items"] = items
    left = open_todos(ctx.conversation)
    active = [item["content"] for item in items if item["status"] == "in_progress"]
    text = f"{len(items) - len(left)} of {len(items)} done." if items else "The list is empty."
    if left:
        text += f" Now: {'; '.join(active)}" if active else f" Next: {left[0]}"
    return ToolOutput(text, details={"todos": items})


def open_todos(conversation: Conversation) -> list[str]:
    """The items that are not completed, in order."""
    items: list[Item] = conversation.state.get(SECTION, {}).get("items", [])
    return [item["content"] for item in items if item["status"] != "completed"]


async def install(session: CodingSession) -> None:
    """Give the model its to-do list."""
    session.parts.tools.append(todo)
