"""A retriever as a `PromptSource`, an `Inbox` and a tool."""

import hashlib
from collections.abc import Callable, Sequence

from treadle.llm.messages import Block, Json
from treadle.llm.text import escape_surrogates
from treadle.rag.format import ContextFormat
from treadle.retrieval.filters import Condition, checked
from treadle.retrieval.types import Document, Retriever
from treadle.runner.seams import Inbox
from treadle.tools.base import Tool, ToolError
from treadle.tools.context import RunContext
from treadle.tools.function import tool

#: A function gives each run a filter of its own, such as one for the tenant in `ctx.deps`.
RunFilter = Condition | Callable[[RunContext], Condition] | None

MAX_QUERY_CHARACTERS = 4000
_STATE = "rag"
_PLAIN = ContextFormat()


class _Search:
    def __init__(
        self, retriever: Retriever, *, format: ContextFormat = _PLAIN, filter: RunFilter = None
    ) -> None:
        self._retriever = retriever
        self._format = format
        self._filter = filter

    async def _unseen(self, ctx: RunContext) -> str:
        """The matches for the run's prompt that this context does not hold yet."""
        state = _state(ctx)
        # A resumed run has no prompt, but may have to open a new context.
        query = state["query"] = ctx.prompt[:MAX_QUERY_CHARACTERS] or state.get("query", "")
        if not query.strip():
            return ""
        found = await _find(self._retriever, query, self._format.max_documents, self._filter, ctx)
        text, whole = self._format.fit(d for d in found if _fingerprint(d) not in state["shown"])
        state["shown"] += map(_fingerprint, whole)
        return text


class RetrievalPrompt(_Search):
    """Puts the matches for the user's prompt in the system prompt, once for each context."""

    async def system_prompt(self, ctx: RunContext) -> str:
        """The matches for the run's prompt, as text."""
        return await self._unseen(ctx)

    @property
    def notes(self) -> "RetrievalNotes":
        """An inbox that brings matches for later prompts, when the system prompt is fixed."""
        return _LaterNotes(self._retriever, format=self._format, filter=self._filter)


class RetrievalNotes(_Search, Inbox):
    """Sends the matches for each run's prompt in a note beside it, less those already sent."""

    async def take(self, ctx: RunContext) -> Sequence[Block]:
        asked = ctx.scratch.setdefault(_STATE, set())
        if self not in asked:
            asked.add(self)
            if self._is_due(ctx) and (text := await self._unseen(ctx)):
                ctx.note(text)
        return ()

    def _is_due(self, ctx: RunContext) -> bool:
        return bool(ctx.prompt)


class _LaterNotes(RetrievalNotes):
    def _is_due(self, ctx: RunContext) -> bool:
        return bool(ctx.prompt) and ctx.conversation.system is not None


def retrieval_tool(
    retriever: Retriever,
    *,
    format: ContextFormat = _PLAIN,
    filter: RunFilter = None,
    name: str = "retrieve_context",
    description: str = "Search the indexed documents for passages about a query.",
) -> Tool:
    """A read-only tool. The model chooses the query and a limit, but never the filter."""
    most = format.max_documents

    @tool(name=name, description=description, read_only=True)
    async def retrieve_context(ctx: RunContext, query: str, limit: int = most) -> str:
        """
        Args:
            query: A question, or the words to look for.
            limit: The most passages to return.
        """
        if not query.strip() or limit < 1:
            raise ToolError("Give a query that is not empty, and a limit of at least 1.")
        found = await _find(retriever, query, min(limit, most), filter, ctx)
        return format.render(found) or "Nothing matched. Try other words."

    return retrieve_context


async def _find(
    retriever: Retriever, query: str, limit: int, filter: RunFilter, ctx: RunContext
) -> list[Document]:
    # A function that gives no filter by mistake must not open up the whole store.
    condition = checked(filter(ctx)) if callable(filter) else filter
    return await retriever.retrieve(query[:MAX_QUERY_CHARACTERS], limit=limit, filter=condition)


def _state(ctx: RunContext) -> Json:
    state = ctx.state(_STATE)
    if state.get("context") != ctx.conversation.context:
        state.update(context=ctx.conversation.context, shown=[])
    return state


def _fingerprint(document: Document) -> str:
    """With the text in it, so that a chunk that has changed is sent again."""
    return hashlib.sha256(
        escape_surrogates(f"{document.id}\0{document.text}").encode()
    ).hexdigest()[:16]
