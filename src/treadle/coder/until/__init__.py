"""`--until` and `/until`: a turn that goes on until a command passes."""

import functools
import re
from typing import Any

from msgspec.structs import replace

from treadle.coder.command import Answer, Command
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.errors import ConfigError
from treadle.lazy import lazy_exports
from treadle.llm import Text
from treadle.runner import Result

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.until.checked_turn import DEFAULT_ATTEMPTS, AttemptEnd
else:
    __getattr__ = lazy_exports(__name__, checked_turn=["AttemptEnd", "DEFAULT_ATTEMPTS"])

__all__ = ["DEFAULT_ATTEMPTS", "AttemptEnd"]

#: The section of a conversation's state that keeps a paused turn's check for when it resumes.
PAUSED = "until"
_HINT = '[--attempts N] COMMAND | "COMMAND" TASK'

NEEDS = ("shell", "undo")
AFTER = ("hooks",)  # so that a prompt's hooks run once, not for each attempt


async def install(session: CodingSession) -> None:
    """Add `/until`, and the wrapper that repeats a turn until its check passes."""
    session.parts.wrappers.append(functools.partial(_wrap, session))
    session.add_command(Command("until", "Keep working until a command passes", _until, _HINT))


async def _wrap(session: CodingSession, turn: Turn, proceed: Proceed) -> Result[Any]:
    paused = session.conversation.state.pop(PAUSED, None)
    if paused and not turn.blocks and turn.until is None:
        turn = replace(turn, until=paused["command"], attempts=paused["attempts"])
    if turn.until is None:
        return await proceed(turn)
    from treadle.coder.until.checked_turn import CheckedTurn

    checked = CheckedTurn(session, turn, turn.until, proceed)
    result = await checked.run()
    if result.reason == "paused":
        session.conversation.state[PAUSED] = {"command": turn.until, "attempts": checked.left}
        await session.save()
    return result


async def _until(arguments: str) -> Answer:
    return Answer(turn=parse_until(arguments, f"/until {_HINT}"))


def parse_until(arguments: str, usage: str) -> Turn:
    """The turn that `/until` makes of its arguments. An error about them shows `usage`."""
    attempts = None
    if option := re.match(r"--attempts(?:[= ]\s*(\S*)|$)\s*", arguments):
        if not re.fullmatch(r"[1-9]\d{0,5}", option[1] or ""):
            raise ConfigError("--attempts takes a whole number above zero")
        attempts = int(option[1])
        arguments = arguments[option.end() :]
    quoted = re.fullmatch(r"""(["'`])(.*?)\1(?:\s+(.*))?""", arguments, re.DOTALL)
    command, task = (quoted[2], quoted[3]) if quoted else (arguments, None)
    if not command.strip():
        raise ConfigError(f"give the command that must pass: {usage}")
    return Turn([Text(task or f"Make this command pass: {command}")], command, attempts)
