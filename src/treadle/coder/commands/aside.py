"""`/btw`: a side question, which sees the conversation and leaves no trace in it."""

from treadle.coder.command import Answer
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Message, Request, Text, ToolResult, ignore
from treadle.runner.events import UsageReport

_BRIEFING = (
    "<note>\nThis is a side question from the user. Answer it briefly from what you already know. "
    "Call no tool, and do not go on with the task.\n</note>"
)


async def ask_aside(session: CodingSession, question: str) -> Answer:
    """One request. It extends the turn's own, so the provider's cache serves nearly all of it."""
    if not question:
        raise ConfigError("write /btw QUESTION")
    conversation = session.conversation
    provider = session.models.get()
    results = [
        conversation.progress.get(call.id) or ToolResult(call.id, "It has not finished yet.")
        for call in conversation.open_calls
    ]
    asked = Message("user", (*results, Text(_BRIEFING, "note"), Text(question)))
    request = Request(
        system=conversation.system or "",
        messages=[*conversation.messages, asked],
        tools=conversation.tools,
        effort=session.effort,
        cache_key=conversation.id,
    )
    reply = await provider.complete(request, ignore)
    await session.emit(
        UsageReport(provider.name, reply.usage, reply.usage, conversation.context_tokens)
    )
    if not reply.message.text.strip():
        raise TreadleError("the model could not answer that without its tools: send it as a prompt")
    return Answer(text=reply.message.text, format="markdown")
