"""Setting the agent to work, and stopping it."""

import asyncio

from treadle.coder import Turn
from treadle.coder.files import load_image
from treadle.errors import ConfigError
from treadle.llm import Block, Image, Text
from treadle.server import bodies
from treadle.server.bodies import Accepted, Finished
from treadle.server.loaded import TurnTask
from treadle.server.operation import SESSION, Call, Operations
from treadle.tools import ToolError

operations = Operations()


async def finish(after_seq: int, turn: TurnTask) -> Finished:
    """Wait for a turn. It goes on, whatever becomes of the request that waits."""
    result = await asyncio.shield(turn)
    ending = (result.reason, result.cause, result.text, result.error)
    return Finished(after_seq, *ending, result.usage, result.rounds)


@operations.add("POST", f"{SESSION}/prompt", {202: Accepted, 200: Finished}, bodies.Prompt)
async def prompt(call: Call, body: bodies.Prompt) -> Accepted | Finished:
    """Start a turn. With `wait`, answer when it has ended."""
    loaded = call.loaded
    if body.until is not None and not body.until.strip():
        raise ConfigError("`until` is blank")
    if body.attempts and not body.until:
        raise ConfigError("`attempts` needs `until`")
    turn = Turn(_blocks(body), body.until, body.attempts)
    after_seq, task = await loaded.start(lambda: loaded.session.run(turn))
    return await finish(after_seq, task) if body.wait else Accepted(after_seq)


@operations.add("POST", f"{SESSION}/steer", {202: Accepted}, bodies.Content)
async def steer(call: Call, body: bodies.Content) -> Accepted:
    """Add to the running turn at its next round, or start a turn if none is running."""
    loaded = call.loaded
    loaded.session.models.get()  # with no model, the message would wait unseen
    loaded.steer(_blocks(body))
    return Accepted(loaded.feed.seq)


@operations.add("POST", f"{SESSION}/cancel", {200: bodies.Cancelled}, bodies.NoFields)
async def cancel(call: Call, body: bodies.NoFields) -> bodies.Cancelled:
    """End the running turn, if there is one, and answer when it has ended."""
    was_busy = call.loaded.session.busy
    unsent = await call.loaded.cancel()
    return bodies.Cancelled(was_busy, [block.text for block in unsent if isinstance(block, Text)])


@operations.add("POST", f"{SESSION}/compact", {200: Finished}, bodies.Compact)
async def compact(call: Call, body: bodies.Compact) -> Finished:
    """Shrink the history now. This is a turn, and the answer comes when it has ended."""
    loaded = call.loaded
    return await finish(*await loaded.start(lambda: loaded.session.compact(body.focus)))


@operations.add("POST", f"{SESSION}/clear", {204: None}, bodies.NoFields)
async def clear(call: Call, body: bodies.NoFields) -> None:
    """Start an empty context in the same session."""
    async with call.loaded.exclusively() as session:
        await session.clear()


def image_blocks(content: bodies.Content) -> list[Image]:
    """A message's images, checked and scaled to fit. Raises `ConfigError` for one that is bad."""
    blocks: list[Image] = []
    for index, image in enumerate(content.images):
        kind = image.media_type.removeprefix("image/")
        try:
            blocks += load_image(image.data, kind, f"images[{index}]").images
        except ToolError as error:
            raise ConfigError(str(error)) from error
    return blocks


def _blocks(content: bodies.Content) -> list[Block]:
    blocks: list[Block] = [Text(content.text)] if content.text.strip() else []
    blocks += image_blocks(content)
    if not blocks:
        raise ConfigError("give `text` that is not blank, or `images`")
    return blocks
