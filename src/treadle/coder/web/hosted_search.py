"""Searching through the model's own provider, which needs no other key."""

from treadle.llm import Event, Message, ModelSettings, Provider, ProviderError, Request, WebSource
from treadle.tools import RunContext, ToolError

MAX_SOURCES = 12
MAX_REQUESTS = 3  # a vendor may pause a long search, and ask for the turn to be sent back

_SYSTEM = (
    "Search the web for the user's query, once or twice. Report what the pages say about it, with "
    "exact names, versions and dates, and say which page says what. Add nothing from memory."
)


async def hosted_search(provider: Provider, query: str, ctx: RunContext) -> str:
    """A digest of the results, then their sources. The cost is charged to the run.

    It is a request of its own. So the vendor's search runs only when the `web_search` tool is
    allowed to, and it is given the query and nothing else of the conversation.
    """
    if not query.strip():
        raise ToolError("The query is empty.")
    settings = ModelSettings(hosted_tools=["web_search"])
    messages = [Message.user(query)]
    sources: dict[str, WebSource] = {}
    has_searched = False
    for _ in range(MAX_REQUESTS):
        if spent := ctx.budget.spent():
            raise ToolError(f"The search was not made: {spent[1]}.")
        request = Request(system=_SYSTEM, messages=messages, effort="low", settings=settings)
        try:
            reply = await provider.complete(request, _discard)
        except ProviderError as error:
            raise ToolError(f"The search failed: {error}") from error
        await ctx.charge(reply.message.origin or provider.name, reply.usage)
        messages = [*messages, reply.message]
        sources |= {source.url: source for source in reply.sources}
        has_searched |= bool(reply.searches or reply.sources)
        if reply.stop != "pause":
            break
    if not has_searched:  # whatever the model said, it did not come from the web
        why = reply.detail or "its account or gateway may not allow one"
        raise ToolError(f"{provider.name} made no search: {why}.")
    digest = "".join(message.text for message in messages[1:]).strip()
    # The pages that the digest links to come first.
    ranked = sorted(sources.values(), key=lambda source: source.url not in digest)
    listed = [" ".join(filter(None, ("-", source.title, source.url))) for source in ranked]
    return "\n".join(
        [digest, "", "Sources:", *(listed[:MAX_SOURCES] or ["- none were named"])]
    ).lstrip()


async def _discard(event: Event) -> None:
    """The digest is the tool's result, not a reply to show as it streams."""
