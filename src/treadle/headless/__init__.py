"""`treadle -p`: one turn, with nobody to ask."""

import asyncio
from typing import Literal

from msgspec.structs import replace

from treadle.coder import CodingSession, Options, Project, Turn, open_session
from treadle.errors import TreadleError, describe_error
from treadle.headless.printer import Printer
from treadle.headless.reviewer import Unattended
from treadle.headless.turns import INTERRUPTED, cancel_on_signals, spell_out
from treadle.llm import Event
from treadle.runner.events import Done
from treadle.runner.run import cause_of

__all__ = ["Unattended", "run_headless"]

MISCONFIGURED = 2
EXIT_STATUS = {
    "completed": 0,
    "error": 1,
    "limit": 3,
    "blocked": 3,
    "paused": 3,
    "cancelled": INTERRUPTED,
}


async def run_headless(
    prompt: str,
    options: Options,
    *,
    project: Project | None = None,
    output: Literal["text", "json"] = "text",
    until: str | None = None,
    attempts: int | None = None,
    piped: str = "",
) -> int:
    """Run a prompt or a slash command, and return the exit status.

    `piped` joins the prompt as it is, with no command or mention read in it.
    A failure to start raises `TreadleError`. JSON output ends with `done` even then.
    """
    printer = Printer(output)
    cancel_on_signals(lambda: printer.session)
    try:
        async with await open_session(project, options, Unattended()) as session:
            printer.session = session
            turn = await _turn_for(prompt, piped, session, printer)
            if turn is not None:
                turn = replace(turn, until=until or turn.until, attempts=attempts or turn.attempts)
                session.subscribe(printer.write)
                await session.run(turn)
    except asyncio.CancelledError:
        printer.abandon(Done("cancelled", None, "", None))
        raise
    except (TreadleError, OSError) as error:
        printer.abandon(Done("error", cause_of(error), "", describe_error(error)))
        raise
    for notice in session.take_notices():  # from its closing
        printer.write(notice)
    if printer.failure:
        raise TreadleError(f"cannot write the output: {printer.failure.strerror}")
    assert printer.done is not None
    return MISCONFIGURED if printer.done.cause == "config" else EXIT_STATUS[printer.done.reason]


async def _turn_for(
    prompt: str, piped: str, session: CodingSession, printer: Printer
) -> Turn | None:
    """None if the prompt was a command, which has been answered."""

    def listen(event: Event) -> None:
        if not isinstance(event, Done):  # a command may hold a run, as /compact does
            printer.write(event)

    unsubscribe = session.subscribe(listen)
    answer = await session.interpret(prompt, piped=piped)
    unsubscribe()
    if answer.turn is None:
        for notice in session.take_notices():
            printer.write(notice)
        printer.write(Done("completed", None, spell_out(prompt.split()[0], answer), None))
    return answer.turn
