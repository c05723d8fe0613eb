"""`/compact` and `/context`."""

from collections import Counter

from treadle.coder.command import Answer
from treadle.coder.compaction.compactor import CodingCompactor
from treadle.coder.compaction.service import RECALL
from treadle.coder.session import CodingSession
from treadle.compact import DEFAULT_WINDOW, tokens_in_use
from treadle.errors import TreadleError
from treadle.llm import (
    Block,
    Conversation,
    File,
    Image,
    Message,
    Request,
    Text,
    ToolResult,
    ToolUse,
    estimate_tokens,
)

BAR_WIDTH = 10  # so that a row fits a terminal of 40 columns
_TEXT_KINDS = {
    "user": "Your messages",
    "model": "Replies",
    "note": "Notes",
    "child": "Subagent results",
    "summary": "Summary",
}


async def compact_now(session: CodingSession, focus: str) -> Answer:
    """Summarise the conversation, keeping `focus` in particular."""
    before = estimate_tokens(session.conversation.messages)
    if len(session.conversation.messages) < 2:
        return Answer(text="There is nothing to compact yet.")
    result = await session.compact(focus)
    if result.reason != "completed":
        raise TreadleError(f"not compacted: {result.error or result.reason}")
    if result.cause:
        return Answer(text="Nothing could be compacted.")
    after = estimate_tokens(session.conversation.messages)
    return Answer(text=f"The history went from about {before:,} tokens to about {after:,}.")


async def show_context(session: CodingSession) -> Answer:
    """What fills the window, and when it will be compacted."""
    provider = session.models.get()
    settings = session.settings.compaction
    info = await provider.info()
    known = info.context_window
    window = known or DEFAULT_WINDOW
    conversation = session.conversation
    used = tokens_in_use(conversation)
    lines = [f"{provider.name}: about {used:,} of {window:,} tokens ({used / window:.0%})", ""]
    parts = _parts(conversation)
    for kind, tokens in parts.most_common():
        share = tokens / parts.total()  # of the server's count, which is better than ours
        bar = "#" * round(share * BAR_WIDTH)
        lines.append(f"{kind:<17}{round(share * used):>9,}  {bar}".rstrip())
    if conversation.system is None:
        lines.append("The system prompt and tools are counted from the first request on.")
    lines.append("")
    if not known:
        lines.append("The window is assumed: state the model's `context_window` in the settings.")
    if settings.auto:
        lines.append(f"Compaction starts at {CodingCompactor(session, ()).due_at(info):,} tokens.")
    else:
        lines.append("Automatic compaction is off.")
    if info.price_step:
        lines.append(
            f"Prices rise above {info.price_step:,} tokens. `compaction.at_tokens` overrides that."
        )
    if count := conversation.state.get(RECALL, {}).get("compactions"):
        lines.append(f"Compactions so far: {count}.")
    return Answer(text="\n".join(lines))


def _parts(conversation: Conversation) -> Counter[str]:
    parts = Counter(
        {
            "System prompt": estimate_tokens(conversation.system or ""),
            "Tool definitions": estimate_tokens(Request(tools=conversation.tools, messages=())),
        }
    )
    for message in conversation.messages:
        for block in message.blocks:
            parts[_kind(block)] += estimate_tokens(Message(message.role, (block,)))
    return +parts


def _kind(block: Block) -> str:
    match block:
        case Text():
            return _TEXT_KINDS[block.source]
        case ToolUse():
            return "Tool calls"
        case ToolResult():
            return "Tool results"
        case Image():
            return "Images"
        case File():
            return "Files"
    return "Thinking"
