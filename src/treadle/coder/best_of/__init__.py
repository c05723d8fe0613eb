"""`--best-of` and `/best-of`: several attempts at once, of which the check picks one."""

import functools
from typing import Any

from msgspec.structs import replace

from treadle.coder.command import Answer, Command
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.errors import ConfigError
from treadle.lazy import lazy_exports
from treadle.runner import Result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.best_of.records import Attempt, Race, RaceChanged
    from treadle.coder.best_of.service import BestOf
else:
    __getattr__ = lazy_exports(
        __name__, records=["Attempt", "Race", "RaceChanged"], service=["BestOf"]
    )

__all__ = ["MAX_ATTEMPTS", "Attempt", "BestOf", "Race", "RaceChanged", "install", "parse_models"]

#: The turn is recorded for undo, and each attempt runs the check by itself.
NEEDS = ("access", "agents", "sandbox", "store", "undo", "until")
BEFORE = ("until",)
MAX_ATTEMPTS = 16
HINT = 'N|MODEL,MODEL [--first-pass] "COMMAND" TASK'


async def install(session: CodingSession) -> None:
    """Add `/best-of`, and take over each turn that asks for several attempts."""
    session.parts.wrappers.append(functools.partial(_wrap, session))
    description = "Make several attempts at once, and keep the best that passes a check"
    run = functools.partial(_run, session)
    session.add_command(Command("best-of", description, run, HINT, interruptible=False))


def parse_models(text: str) -> tuple[str, ...]:
    """`3`, or `MODEL,MODEL`, as the `best_of` of a turn. Raises `ConfigError`."""
    names = [name.strip() for name in text.split(",")]
    is_number = text.strip().lstrip("+-").replace(".", "").isdecimal()
    if is_number:
        count = int(text) if text.strip().isdecimal() and len(text) < 9 else 0
        names = ["main"] * min(count, MAX_ATTEMPTS + 1)
    if not (all(names) and 1 <= len(names) <= MAX_ATTEMPTS):
        raise ConfigError(
            f"best-of takes a number from 1 to {MAX_ATTEMPTS}, or as many models with commas "
            f"between them, not {text!r}"
        )
    return tuple(names)


async def _wrap(session: CodingSession, turn: Turn, proceed: Proceed) -> Result[Any]:
    options = session.options
    if options.best_of and turn.until:  # the command line's choice, for its one checked turn
        session.options = replace(options, best_of=(), first_pass=False)
        if not turn.best_of:
            turn = replace(turn, best_of=options.best_of, first_pass=options.first_pass)
    if not turn.best_of:
        return await proceed(turn)
    from treadle.coder.best_of.racing import RaceTurn

    return await RaceTurn(session, turn).run()


async def _run(session: CodingSession, arguments: str) -> Answer:
    from treadle.coder.best_of.command import best_of_command

    return await best_of_command(session, arguments)
