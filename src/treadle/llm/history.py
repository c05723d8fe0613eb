"""Making any stored history valid for one provider. What is stored never changes."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from zlib import crc32

from msgspec import Struct
from msgspec.structs import replace

from treadle.llm.messages import (
    Attachment,
    Block,
    File,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
)

INTERRUPTED = "Interrupted: the outcome of this call is unknown. Check before you repeat it."
NO_OUTPUT = "(no output)"
NO_REPLY = "(no reply)"
CONTINUE = "Continue."
NO_IMAGE = "[An image was left out here, because the model cannot take it.]"
NO_FILE = "[A file was left out here, because the model cannot take it.]"

_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class Rules(Struct, frozen=True, kw_only=True):
    """What a target accepts."""

    origin: str  # vendor data is replayed only from messages of this origin
    own_ids: str | None = None  # if set, even its own call ids must match this and be unique
    short_ids: bool = False
    resumes: bool = False  # a turn that it paused may end the history
    # The rest is what the server has rejected in one conversation.
    thinking_from: int = 0  # the messages before this index lose their reasoning
    without_media: frozenset[int] = frozenset()  # these messages' images and files become notes
    max_image_side: int | None = None  # pixels


class Exchange(Struct):
    """An assistant's turn and the user's turn that follows it.

    `reply` is empty only at the start. There is one result for each call, in the calls' order.
    """

    reply: list[Block]
    results: list[tuple[ToolUse, ToolResult]]
    prompt: list[Text | Attachment]


def spans(messages: Sequence[Message], start: int = 0) -> Iterator[range]:
    """The indexes of each exchange. An empty history has one, so that it can be filled in."""
    for index in range(start + 1, len(messages)):
        before = messages[index - 1]
        if messages[index].role == "assistant" and (before.role == "user" or before.calls):
            yield range(start, index)
            start = index
    yield range(start, len(messages))


def adapt(
    messages: Sequence[Message], span: range, rules: Rules, files: frozenset[str], taken: set[str]
) -> Exchange:
    """One exchange, repaired, for a model that reads the types of file in `files`.

    Its call ids avoid those in `taken`, and are added to it.
    """
    exchange = Exchange([], [], [])
    calls: list[tuple[ToolUse, bool]] = []
    answers: list[ToolResult] = []
    replied = False
    for index in span:
        message = messages[index]
        if message.role == "assistant":
            replied = True
            own = message.origin == rules.origin
            # Thinking has to open a turn, so it cannot be merged in behind other words.
            may_think = not exchange.reply or isinstance(exchange.reply[0], Thinking | Opaque)
            replayed = own and index >= rules.thinking_from
            exchange.reply += _reply_blocks(message, replayed, may_think)
            calls += [(call, own) for call in message.calls]
        else:
            fit = partial(_fit, files, rules.max_image_side, index not in rules.without_media)
            _take_user_blocks(message, fit, answers, exchange.prompt)
    _pair(exchange, calls, answers, rules, taken)
    heard = bool(exchange.results or exchange.prompt)
    ends_opaque = bool(exchange.reply) and isinstance(exchange.reply[-1], Opaque)
    if rules.resumes and ends_opaque and not heard and span.stop == len(messages):
        return exchange
    if replied and not any(isinstance(block, Text | ToolUse) for block in exchange.reply):
        exchange.reply.append(Text(NO_REPLY, "model"))
    if not heard:
        exchange.prompt.append(Text(CONTINUE, "note"))
    return exchange


def opening() -> Exchange:
    """What goes before a history that starts with the assistant."""
    return Exchange([], [], [Text(CONTINUE, "note")])


def wire_name(name: str) -> str:
    """A tool's name, or a stable stand-in that every vendor accepts."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    checksum = crc32(name.encode(errors="backslashreplace"))
    return f"_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:54]}_{checksum:08x}"


def _reply_blocks(message: Message, with_vendor: bool, with_thinking: bool) -> list[Block]:
    kept: list[Block] = []
    for block in message.blocks:
        if isinstance(block, ToolUse) or (isinstance(block, Text) and block.text.strip()):
            kept.append(replace(block, vendor=None) if block.vendor and not with_vendor else block)
        elif isinstance(block, Opaque) or (with_thinking and isinstance(block, Thinking)):
            kept += [block] if with_vendor and block.vendor else []
    while kept and isinstance(kept[-1], Thinking):  # it must lead to something
        kept.pop()
    return kept


def _fit(
    files: frozenset[str], max_side: int | None, is_allowed: bool, block: Attachment
) -> Text | Attachment:
    """An attachment in a form that the model takes, or else a note in its place."""
    from treadle.llm.attachments import UnsendableError, convert

    try:
        converted = convert(block, files, max_side)
        if is_allowed or isinstance(converted, Text):
            return converted
    except UnsendableError:
        pass
    return Text(NO_IMAGE if block.media_type.startswith("image/") else NO_FILE, "note")


def _take_user_blocks(
    message: Message,
    fit: Callable[[Attachment], Text | Attachment],
    answers: list[ToolResult],
    prompt: list[Text | Attachment],
) -> None:
    for block in message.blocks:
        if isinstance(block, ToolResult):
            if block.images:  # a result holds only text and images, so other files follow it
                fitted = [fit(image) for image in block.images]
                texts = [each.text for each in fitted if isinstance(each, Text)]
                images = tuple(each for each in fitted if isinstance(each, Image))
                prompt += [each for each in fitted if isinstance(each, File)]
                output = "\n".join(filter(None, [block.output, *texts]))
                block = replace(block, output=output, images=images)
            answers.append(block if block.output.strip() else replace(block, output=NO_OUTPUT))
        elif isinstance(block, Image | File):
            prompt.append(fit(block))
        elif isinstance(block, Text) and block.text.strip():
            prompt.append(block)


def _pair(
    exchange: Exchange,
    calls: list[tuple[ToolUse, bool]],
    answers: list[ToolResult],
    rules: Rules,
    taken: set[str],
) -> None:
    places = [place for place, block in enumerate(exchange.reply) if isinstance(block, ToolUse)]
    in_turn: set[str] = set()
    for place, (call, own) in zip(places, calls, strict=True):
        result = next((answer for answer in answers if answer.id == call.id), None)
        if result is None:
            result = ToolResult(call.id, INTERRUPTED, is_error=True)
        else:
            answers.remove(result)
        wire_id = call.wire_id if own else None
        if not wire_id or wire_id in in_turn or not _may_keep(wire_id, rules, taken):
            wire_id = None
        sent_id = wire_id or _fresh_id(call.id, rules, taken)
        in_turn.add(sent_id)
        taken.add(sent_id)
        sent = replace(
            exchange.reply[place], id=sent_id, wire_id=wire_id, name=wire_name(call.name)
        )
        assert isinstance(sent, ToolUse)
        exchange.reply[place] = sent
        exchange.results.append((sent, result))
    # A result with no call is still something that happened. Its role is the tool's, so say so.
    exchange.prompt[:0] = [
        Text(f"<earlier_tool_result>\n{answer.output}\n</earlier_tool_result>", "note")
        for answer in answers
    ]


def _may_keep(wire_id: str, rules: Rules, taken: set[str]) -> bool:
    """Some models number their calls afresh in each turn, and stumble if their ids are changed."""
    if rules.own_ids is None:
        return True
    return wire_id not in taken and re.fullmatch(rules.own_ids, wire_id) is not None


def _fresh_id(ours: str, rules: Rules, taken: set[str]) -> str:
    if not rules.short_ids and ours not in taken and _PLAIN_ID.fullmatch(ours):
        return ours
    number = crc32(ours.encode(errors="backslashreplace"))
    while (made := f"c{number % 2**32:08x}") in taken:
        number += 1
    return made
