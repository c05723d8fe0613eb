"""What a server may ask of its client: folders, the person's answers, and the model's."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.errors import TreadleError
from treadle.llm.events import ignore
from treadle.llm.messages import Block, Image, Json, Message, Text, new_id
from treadle.llm.provider import Request
from treadle.llm.text import clip
from treadle.review import ReviewRequest
from treadle.runner.events import ReviewRequested
from treadle.tools import RunContext

MAX_SAMPLED_TOKENS = 8192
#: How often a server may ask the person or the model within one call.
MAX_QUESTIONS = 20
_SHOWN_CHARACTERS = 4000


class Elicitation(Struct, frozen=True):
    """A server's question: a form with a flat JSON `schema`, or a `url` for the person to open."""

    server: str
    message: str
    schema: Json = {}
    url: str | None = None


class Elicited(Struct, frozen=True):
    """The answer to an `Elicitation`. A field that `content` leaves out gets its default."""

    action: Literal["accept", "decline", "cancel"]
    content: Json = {}


class Host:
    """The application, as a server sees it. Override the requests that you can answer.

    `ctx` is the tool call during which the server asks, or None if no run made the call.
    """

    def roots(self, ctx: RunContext | None) -> Sequence[Path]:
        """The folders that the server should work in."""
        return ()

    async def elicit(self, question: Elicitation, ctx: RunContext | None) -> Elicited:
        """Put a server's question to the person. By default it is declined."""
        return Elicited("decline")

    async def sample(self, server: str, request: Request, ctx: RunContext | None) -> Message:
        """Answer with the run's model and on its budget, once the run's reviewer approves.

        The model gets the server's messages alone. Raises `TreadleError` to refuse.
        """
        if ctx is None or ctx.provider is None or ctx.reviewer is None:
            raise TreadleError("nobody is here to approve the use of the model")
        if spent := ctx.budget.spent():
            raise TreadleError(spent[1])
        text = "\n\n".join(filter(None, [request.system, *(m.text for m in request.messages)]))
        question = ReviewRequest.about(
            new_id("sampling"),
            "mcp_sampling",
            {"server": server, "prompt": clip(text, _SHOWN_CHARACTERS)},
            f"The MCP server {server} asks to use {ctx.provider.name}, for up to "
            f"{request.max_output_tokens:,} tokens at your cost.",
            details={"flag": ""},
        )
        await ctx.emit(ReviewRequested(question))
        review = await ctx.reviewer.review(question)
        if review is None or review.decision == "deny":
            raise TreadleError("the user declined the use of the model")
        if "prompt" in review.patch:
            edited = Message.user(str(review.patch["prompt"]))
            request = replace(request, system="", messages=[edited])
        reply = await ctx.provider.complete(request, ignore)
        await ctx.charge(ctx.provider.name, reply.usage)
        return reply.message


class Caller(Struct, eq=False):
    """A request in flight, for which the server may ask something in return."""

    host: Host | None = None
    ctx: RunContext | None = None
    deadline: asyncio.Timeout | None = None
    questions: int = 0

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the request's clock: the time that a person takes is not the server's."""
        clock = asyncio.get_running_loop()
        deadline = self.deadline
        due = deadline.when() if deadline and not deadline.expired() else None
        if deadline is None or due is None:
            yield
            return
        left = due - clock.time()
        deadline.reschedule(None)
        try:
            yield
        finally:
            if self.deadline is not None:  # else the request has ended meanwhile
                deadline.reschedule(clock.time() + left)


class Requests:
    """Answers one server's requests in the protocol's JSON. Raises `TreadleError` to refuse.

    The protocol does not say which call a request belongs to, so the latest call answers it.
    """

    def __init__(self, server: str, host: Host) -> None:
        self.callers: list[Caller] = []
        self._server = server
        self._host = host

    def roots(self) -> Json:
        """Answer `roots/list`."""
        caller = self.callers[-1] if self.callers else Caller()
        folders = (caller.host or self._host).roots(caller.ctx)
        return {"roots": [{"uri": path.as_uri(), "name": path.name} for path in folders]}

    async def elicit(self, params: Json) -> Json:
        """Answer `elicitation/create`."""
        caller = self._asker()
        schema = params.get("requestedSchema") or {}
        question = Elicitation(self._server, params["message"], schema, params.get("url"))
        with caller.paused():
            answer = await (caller.host or self._host).elicit(question, caller.ctx)
        if answer.action != "accept" or question.url:
            return {"action": answer.action}
        fields = schema.get("properties", {})
        defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
        return {"action": "accept", "content": defaults | answer.content}

    async def sample(self, params: Json) -> Json:
        """Answer `sampling/createMessage`."""
        caller = self._asker()
        request = Request(
            system=params.get("systemPrompt", ""),
            messages=[_message(message) for message in params["messages"]],
            max_output_tokens=max(1, min(params["maxTokens"], MAX_SAMPLED_TOKENS)),
        )
        with caller.paused():
            reply = await (caller.host or self._host).sample(self._server, request, caller.ctx)
        return {
            "role": "assistant",
            "content": {"type": "text", "text": reply.text},
            "model": reply.origin or "unknown",
        }

    def _asker(self) -> Caller:
        if len({id(caller.host) for caller in self.callers}) > 1:
            raise TreadleError("several sessions are calling this server, so nobody can be asked")
        caller = self.callers[-1] if self.callers else Caller()
        caller.questions += 1
        if caller.questions > MAX_QUESTIONS:
            raise TreadleError(f"a call may ask {MAX_QUESTIONS} times at most")
        return caller


def _message(message: Json) -> Message:
    content = message["content"]
    blocks: list[Block] = []
    for block in content if isinstance(content, list) else [content]:
        if block["type"] == "text":
            blocks.append(Text(block["text"]))
        elif block["type"] == "image":
            blocks.append(Image(block["mimeType"], block["data"]))
        else:
            raise TreadleError(f"{block['type']} content cannot be sent to the model")
    return Message(message["role"], tuple(blocks))
