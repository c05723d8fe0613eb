"""What Treadle's own headless output and Claude Code's have in common."""

import asyncio
from collections.abc import Callable

from treadle.coder import Answer, Choice, CodingSession
from treadle.errors import ConfigError
from treadle.signals import on_stop_signals

INTERRUPTED = 130


def spell_out(command: str, answer: Answer) -> str:
    """A slash command's answer as plain text."""
    lines = [answer.text, *map(_describe, answer.choices)]
    if answer.reopen is not None:
        if answer.reopen.resume is None:
            raise ConfigError(f"{command} is for the terminal UI: -p without -c is a new session")
        lines.append(f"To go on in it: treadle -p --resume {answer.reopen.resume} PROMPT")
    return "\n".join(lines)


def _describe(choice: Choice) -> str:
    return "  " + "  ".join(dict.fromkeys([choice.arguments, choice.label, choice.detail])).strip()


def cancel_on_signals(current: Callable[[], CodingSession | None]) -> asyncio.Event:
    """The first signal ends the turn cleanly. A second, or one outside a turn, does not wait.

    `current` gives the session, once it is open. The event is set by the first signal.
    """
    signalled = asyncio.Event()
    main = asyncio.current_task()
    assert main is not None

    def interrupt() -> None:
        signalled.set()
        turn = session.turn if (session := current()) else None
        if turn is None or turn.cancel.cancelled:
            main.cancel()
        else:
            turn.cancel.cancel()

    on_stop_signals(interrupt)
    return signalled
