"""`treadle` in a terminal. It reads a session's events and answers its reviews."""

import os

from treadle.coder import Options
from treadle.errors import ConfigError

__all__ = ["run_setup", "run_tui"]


async def run_setup() -> int:
    """Have the person choose a model, and nothing more. Returns the exit status."""
    if not (os.isatty(0) and os.isatty(1)):
        raise ConfigError("choosing a model needs a terminal")
    from treadle.tui.app import choose_model

    return await choose_model()


async def run_tui(
    prompt: str,
    options: Options,
    *,
    until: str | None = None,
    attempts: int | None = None,
    pick: bool = False,
) -> int:
    """Converse until the person leaves, starting with `prompt`. Returns the exit status.

    With `pick`, the person first picks a session to resume.
    """
    if os.environ.get("TERM") == "dumb":
        raise ConfigError("this terminal cannot move its cursor (TERM=dumb): add -p")
    from treadle.tui.app import converse

    return await converse(prompt, options, (until, attempts), pick)
