"""What a person types, and the messages that wait for the model."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from treadle.coder import Answer, Workspace
from treadle.coder.best_of import MAX_ATTEMPTS
from treadle.coder.completion import Suggestion, complete_command, complete_mention, list_paths
from treadle.errors import ConfigError
from treadle.llm import new_id
from treadle.server import bodies
from treadle.server.loaded import LoadedSession
from treadle.server.operation import SESSION, Call, Operations
from treadle.server.refusal import RefusedError
from treadle.server.routes.commands import reply_to
from treadle.server.routes.turns import image_blocks
from treadle.server.saved import Check, Unsent

operations = Operations()


class Input(bodies.Content, kw_only=True):
    """`key` makes it safe to send again: a second message with the same key is ignored. During a
    turn it steers, or with `queue` waits for the turn's end. With `literal`, `/name` and `@file`
    mean nothing. `until` becomes the session's check, and `best_of` is a number of attempts.
    """

    key: Annotated[str, Meta(min_length=1, max_length=100)] | None = None
    queue: bool = False
    literal: bool = False
    until: bodies.ShellCommand | None = None
    best_of: Annotated[int, Meta(ge=2, le=MAX_ATTEMPTS)] | None = None


class Word(Struct):
    word: Annotated[str, Meta(max_length=300, description="It starts with / or @")] = ""


class Completions(Struct):
    completions: list[Suggestion]


@operations.add("POST", f"{SESSION}/input", {200: bodies.Answer}, Input)
async def send_input(call: Call, body: Input) -> bodies.Answer:
    """Take what a person typed: a command, or a message with its `@file` mentions."""
    loaded = call.loaded
    if body.until is not None and not body.until.strip():
        raise ConfigError("`until` is blank")
    if not (body.text.strip() or body.images):
        raise ConfigError("give `text` that is not blank, or `images`")
    images = await asyncio.to_thread(image_blocks, body)
    message = Unsent(new_id("message"), body.text, images, body.literal)
    tracker = loaded.tracker
    async with loaded.taking_input:  # one at a time, so that a repeat finds the first one's key
        if body.key in tracker.keys:
            return await reply_to(call, Answer())
        if body.best_of:
            loaded.session.require_idle()
            if not (body.until or tracker.check):
                raise ConfigError("`best_of` needs `until`, which picks the best attempt")
        if body.until:
            tracker.check = Check(body.until)
        answer = await _deliver(loaded, message, body)
        if body.key and body.key not in tracker.keys:
            tracker.remember_key(body.key)
    return await reply_to(call, answer)


async def _deliver(loaded: LoadedSession, message: Unsent, body: Input) -> Answer:
    """Queue the message, run it as a command, steer with it, or start a turn with it."""
    session = loaded.session
    waiting = loaded.tracker.waiting
    if body.queue and session.busy:
        waiting.add_follow_up(message)
        return Answer()
    answer = await loaded.interpret(message)
    if answer.turn and session.busy:
        loaded.steer(answer.turn.blocks)
        waiting.add_steering(message, answer.turn.blocks)
    elif turn := answer.turn:
        turn = replace(turn, best_of=turn.best_of or ("main",) * (body.best_of or 0))
        await loaded.start_and_store(turn, body.key)
    return answer


@operations.add("POST", f"{SESSION}/interrupt", {204: None}, bodies.NoFields)
async def interrupt(call: Call, body: bodies.NoFields) -> None:
    """End the running turn. Unlike `cancel`, it keeps unread steering, as `held` messages."""
    loaded = call.loaded
    loaded.tracker.waiting.hold_steering()
    await loaded.cancel()


@operations.add("POST", f"{SESSION}/continue", {202: bodies.Accepted}, bodies.NoFields)
async def continue_turn(call: Call, body: bodies.NoFields) -> bodies.Accepted:
    """Go on with a turn that was interrupted or failed, with no new prompt."""
    return bodies.Accepted(await call.loaded.go_on())


@operations.add("DELETE", f"{SESSION}/waiting/{{message_id}}", {200: Unsent})
async def take_back(call: Call) -> Unsent:
    """Take back a message that the model has not had."""
    message = call.loaded.tracker.waiting.take_back(call.request.path_params["message_id"])
    if message is None:
        raise RefusedError("conflict", "that message is no longer waiting: the model may have it")
    return message


@operations.add("GET", f"{SESSION}/completions", {200: Completions}, Word)
async def complete_in_session(call: Call, query: Word) -> Completions:
    """Ways to finish a `/command` or an `@file`."""
    session = call.loaded.session
    if query.word.startswith("/"):
        return Completions(complete_command(query.word, session.commands))
    return await _complete_file(query.word, session.workspace)


@operations.add("GET", "/v1/completions", {200: Completions}, Word)
async def complete_in_project(call: Call, query: Word) -> Completions:
    """Ways to finish an `@file` before there is a session."""
    project = call.sessions.project
    return await _complete_file(query.word, Workspace(project.root, project.cwd))


async def _complete_file(word: str, workspace: Workspace) -> Completions:
    if not word.startswith("@"):
        return Completions([])
    return Completions(await complete_mention(word, await list_paths(workspace), workspace))
