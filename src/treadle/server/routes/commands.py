"""Slash commands."""

import contextlib

from treadle.coder import Answer
from treadle.server import bodies
from treadle.server.operation import SESSION, Call, Operations
from treadle.server.refusal import RefusedError
from treadle.server.routes.lifecycle import state_of
from treadle.server.routes.turns import finish

operations = Operations()


@operations.add("GET", f"{SESSION}/commands", {200: bodies.Commands})
async def list_commands(call: Call) -> bodies.Commands:
    """The session's slash commands, skills among them."""
    commands = call.loaded.session.commands.values()
    return bodies.Commands(
        [bodies.Command(c.name, c.description, c.hint, c.while_busy) for c in commands]
    )


@operations.add("POST", f"{SESSION}/commands/{{name}}", {200: bodies.Answer}, bodies.RunCommand)
async def run_command(call: Call, body: bodies.RunCommand) -> bodies.Answer:
    """Run a slash command, and the turn or session that it asks for."""
    loaded = call.loaded
    name = call.request.path_params["name"]
    session = loaded.session
    if (command := session.find_command(name)) is None:
        raise RefusedError("not_found", f"there is no command {name!r}")
    needs_idle = not command.while_busy
    async with loaded.exclusively() if needs_idle else contextlib.nullcontext():
        answer = await session.command(name, body.arguments)
    reply = await reply_to(call, answer)
    if turn := answer.turn:
        reply.after_seq, task = await loaded.start(lambda: session.run(turn))
        reply.result = await finish(reply.after_seq, task) if body.wait else None
    return reply


async def reply_to(call: Call, answer: Answer) -> bodies.Answer:
    """A command's answer for a client, with the session that it asks for loaded."""
    reply = bodies.Answer(answer.text, answer.format, answer.choices, answer.draft)
    reply.multiple = answer.multiple
    reply.edit = answer.edit
    if answer.reopen:  # this session stays loaded: other clients may be using it
        reply.session = state_of((await call.sessions.open(answer.reopen))[0])
    return reply
