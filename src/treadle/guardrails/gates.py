"""Gates that send the model back once when it stops too soon. None can keep a run from ending."""

import re
from collections.abc import Callable, Sequence

from treadle.guardrails.state import first_time
from treadle.llm import Conversation, Message
from treadle.runner import Gate
from treadle.tools import RunContext

_CALL_CHARACTERS = 20_000


class EmptyReply(Gate):
    """Asks again after a reply with no words. Three in a row end the run as `stuck`."""

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        """An objection if the reply has no words."""
        if reply.text.strip():
            return None
        replies = [m for m in ctx.conversation.messages[-6:] if m.role == "assistant"]
        if sum(not (m.calls or m.text.strip()) for m in replies) < 3:
            return "Your reply was empty. Go on with the task, or give your answer."
        ctx.stop("limit", "stuck", "the model gave three empty replies in a row")
        return None


class OpenTodos(Gate):
    """Objects once in a run to finishing while `find(conversation)` lists unfinished items."""

    def __init__(self, find: Callable[[Conversation], Sequence[str]]) -> None:
        self._find = find

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        """An objection that lists the open items, if it is due."""
        items = self._find(ctx.conversation)
        told = ctx.conversation.state.get("open_todos", {}).get("told")
        # A list left over from an earlier turn was explained then.
        if not items or list(items) == told:
            return None
        ctx.state("open_todos")["told"] = list(items)
        if not first_time(ctx, "open_todos"):
            return None
        listed = "".join(f"\n- {item}" for item in items)
        return f"These to-dos are open:{listed}\nFinish them, or update the list and say why not."


class WrittenCall(Gate):
    """Objects once in a run to a reply that ends with a tool call written out as text.

    From a model that has yet to make a real call, one in any code block counts too.
    """

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        """An objection that names the tool, if it is due."""
        text = reply.text[-_CALL_CHARACTERS:].rstrip("`] \n")
        if not text.endswith(("}", ">")):
            if any(message.calls for message in ctx.conversation.messages):
                return None
            text = "".join(text.split("```")[1::2])
        as_json = r"""["']name["']\s*:\s*["'](\w+)["']\s*,\s*["'](?:arguments|parameters|input)"""
        as_tag = r"""<(?:function=|invoke name=")(\w+)"""
        written = {a or b for a, b in re.findall(f"{as_json}|{as_tag}", text)}
        names = [tool.name for tool in ctx.conversation.tools if tool.name in written]
        if not names or not first_time(ctx, "written_call"):
            return None
        return (
            f"You wrote a {names[0]} call as text, so nothing ran. If you meant it to run, make it "
            "a real tool call; otherwise give your answer again."
        )
