"""Replacing older messages with one: the user's own words, and an account of the rest."""

from collections.abc import Sequence

from treadle.compact.base import Sizes
from treadle.compact.trim import clip_tokens, fit, user_blocks
from treadle.llm.messages import Block, File, Image, Message, Text
from treadle.llm.text import to_json
from treadle.llm.tokens import FRAME_TOKENS, estimate_tokens
from treadle.runner.seams import Compaction

MAX_KEPT_MESSAGES = 20
MAX_SUMMARY_TOKENS = 8000
SHORTEST_WORDS = 40  # tokens; a prompt that cannot have this many is left out

# Shares of the room that the history has.
WORDS_SHARE = 0.3
LATEST_PROMPT_SHARE = 0.5
SUMMARY_SHARE = 0.2
LAST_EXCHANGE_SHARE = 0.5

_OPENING = "The earlier conversation was compacted to save room."
_WORDS = " The user's own messages in it follow, oldest first"
_BEGIN = "<summary>\n"
_END = "\n</summary>"


def keep_from(messages: Sequence[Message], tokens: int) -> int:
    """Where the latest messages begin: as many as fit, but at least the last reply or prompt.

    The first message is never among them, and no result is parted from its call.
    """
    last = len(messages) - 1
    start = next((index for index in range(last, 0, -1) if _opens(messages[index])), last)
    size = estimate_tokens(messages[start:])
    for index in range(start - 1, max(len(messages) - MAX_KEPT_MESSAGES, 1) - 1, -1):
        size += estimate_tokens(messages[index].without_thinking())
        if size > tokens:
            break
        if not messages[index].results:
            start = index
    return start


def _opens(message: Message) -> bool:
    return message.role == "assistant" or (bool(user_blocks(message)) and not message.results)


def summary_tokens(sizes: Sizes) -> int:
    """The most tokens that a summary may have."""
    return min(int(SUMMARY_SHARE * sizes.limit), MAX_SUMMARY_TOKENS)


def cut(
    messages: Sequence[Message], sizes: Sizes, summary: str | None = None, briefing: str = ""
) -> Compaction:
    """A new history. With no `summary`, a list of the last steps stands in for one."""
    start = keep_from(messages, sizes.keep)
    older = messages[:start]
    recent = messages[start:]
    size = summary_tokens(sizes)
    summary = clip_tokens(summary, size) if summary else _outline(older, size)
    blocks: list[Block] = [
        *_carried_words(older, sizes, in_hand=not any(map(user_blocks, recent))),
        Text(f"{_BEGIN}{summary}{_END}", "summary"),
        *([Text(briefing, "summary")] if briefing else []),
    ]
    head = Message("user", tuple(blocks))
    spare = int(0.9 * sizes.limit) - estimate_tokens(head)
    recent = fit(recent, min(spare, max(sizes.keep, int(LAST_EXCHANGE_SHARE * sizes.limit))))
    return Compaction([head, *recent], summary)


def _carried_words(older: Sequence[Message], sizes: Sizes, in_hand: bool) -> list[Block]:
    """They keep their source, so each later compaction carries them on in the same way.

    `in_hand` says that the last of these prompts is the one being worked on.
    """
    prompts = [message for message in older if user_blocks(message)]
    texts = [block.text for message in prompts for block in user_blocks(message)]
    if not texts:
        return [Text(_OPENING, "summary")]
    budget = int(WORDS_SHARE * sizes.limit)
    if in_hand:
        latest = clip_tokens(texts[-1], int(LATEST_PROMPT_SHARE * sizes.limit))
        kept = [*_share(texts[:-1], max(budget - estimate_tokens(latest), budget // 3)), latest]
    else:
        kept = _share(texts, budget)
    manner = ", word for word." if kept == texts else ", shortened where they did not fit."
    blocks: list[Block] = [Text(_OPENING + _WORDS + manner, "summary"), *map(Text, kept)]
    if in_hand and sizes.trigger != "overflow":  # the attachments may be what overflowed
        for block in prompts[-1].blocks:
            size = estimate_tokens(Message("user", (block,))) - FRAME_TOKENS
            if isinstance(block, Image | File) and size <= budget:
                blocks.append(block)
                budget -= size
    return blocks


def _share(texts: list[str], tokens: int) -> list[str]:
    """Short texts stay whole, and long ones split what is left.

    If there are too many, those after the first go, oldest first.
    """
    sizes = [estimate_tokens(text) for text in texts]
    least = [min(size, SHORTEST_WORDS) + FRAME_TOKENS for size in sizes]
    excess = sum(least) - tokens
    resume = 1
    while excess > 0 and resume < len(texts):
        excess -= least[resume]
        resume += 1
    texts = texts[:1] + texts[resume:]
    sizes = sizes[:1] + sizes[resume:]
    left = tokens - FRAME_TOKENS * len(texts)
    for done, size in enumerate(sorted(sizes)):
        if size > (each := left // (len(sizes) - done)):
            return [clip_tokens(text, max(each, SHORTEST_WORDS)) for text in texts]
        left -= size
    return texts


def _outline(older: Sequence[Message], tokens: int) -> str:
    earlier = [
        block.text.removeprefix(_BEGIN).removesuffix(_END)
        for block in older[0].blocks
        if isinstance(block, Text) and block.source == "summary" and block.text.startswith(_BEGIN)
    ]
    lines = [clip_tokens(text, tokens * 2 // 3) for text in earlier]
    which = "Later" if earlier else "Earlier"
    lines.append(f"{which} steps were dropped without a summary. The last of them:")
    left = tokens - estimate_tokens("\n".join(lines))
    steps = []
    for step in reversed([step for message in older for step in _steps(message)]):
        left -= estimate_tokens(step) + 1
        if left < 0:
            break
        steps.append(step)
    return "\n".join([*lines, *reversed(steps)])


def _steps(message: Message) -> list[str]:
    said = [f"said: {message.text}"] if message.role == "assistant" and message.text else []
    calls = [f"called {call.name} {to_json(call.input).decode()}" for call in message.calls]
    return [f"- {' '.join(step[:160].split())}" for step in said + calls]
