"""`treadle [PROMPT]`: from the flags' values to a running front end."""

import signal
import sys
from typing import Any

from treadle.cli.claude_flags import ClaudeFlags, FlagError
from treadle.cli.flags import PICK


def run_agent(
    prompt: str,
    /,
    headless: bool,
    output: Any,
    until: str | None,
    attempts: int | None,
    keep_jobs: bool,
    **chosen: Any,
) -> int:
    """Returns the exit status. Raises `FlagError`."""
    claude = ClaudeFlags(chosen)
    headless = headless or (claude["--output-format"] is not None and not sys.stdout.isatty())
    claude.check(headless, output, chosen)
    _check_flags(headless, output, until, attempts, chosen)
    if headless:
        _interrupt_on_signals()

    from treadle.cli.launch import run_async
    from treadle.coder import Options
    from treadle.printing import diverted

    if chosen["best_of"] is None:
        del chosen["best_of"]
    else:
        from treadle.coder.best_of import parse_models

        chosen["best_of"] = parse_models(chosen["best_of"])
    if pick := chosen["resume"] == PICK:
        chosen["resume"] = None
    lingering = None
    if keep_jobs:
        from treadle.cli.lingering import Lingering

        lingering = Lingering(needs_terminal=not headless)
        chosen["keep_jobs"] = lingering.kept
    options = Options(interactive=not headless, **chosen | claude.options())
    if headless:
        from treadle.cli.stdin import piped_text
        from treadle.headless import run_headless

        piped = "" if claude.streams_input else piped_text()
        goes_on = until or options.resume or options.resume_latest or claude.streams_input
        if not (prompt + piped).strip() and not goes_on:
            raise FlagError("-p needs a prompt, as an argument or on standard input.")
        if form := claude.format():
            from treadle.headless.claude import run_claude_format

            work = run_claude_format(
                prompt, options, form, piped=piped, until=until, attempts=attempts
            )
        else:
            work = run_headless(
                prompt,
                options,
                output=output or "text",
                until=until,
                attempts=attempts,
                piped=piped,
            )
    else:
        from treadle.tui import run_tui

        work = run_tui(prompt, options, until=until, attempts=attempts, pick=pick)
    # Under -p, standard output is for the answer alone. The terminal UI shows prints by itself.
    with diverted("stdout", lambda text: print(text, file=sys.stderr)):
        return run_async(lingering.run(work) if lingering else work)


def _interrupt_on_signals() -> None:
    """Until the front end handles them, they count as Ctrl-C."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _check_flags(
    headless: bool, output: str | None, until: str | None, attempts: int | None, chosen: Any
) -> None:
    if chosen["resume"] and chosen["resume_latest"]:
        raise FlagError("Give --continue or --resume, not both.")
    if chosen["fork"] and not (chosen["resume"] or chosen["resume_latest"]):
        raise FlagError("--fork needs --continue or --resume.")
    for flag, value in (("--until", until), ("--resume", chosen["resume"])):
        if value is not None and not value.strip():
            raise FlagError(f"{flag} is empty.")
    if headless and chosen["resume"] == PICK:
        raise FlagError("With -p, --resume needs an id or a name: `treadle sessions`.")
    if attempts and not until:
        raise FlagError("--attempts needs --until.")
    if chosen["best_of"] is not None and not until:
        raise FlagError("--best-of needs --until, since the check picks the winner.")
    if chosen["first_pass"] and chosen["best_of"] is None:
        raise FlagError("--first-pass needs --best-of.")
    if output and not headless:
        raise FlagError("--output needs -p.")
    if not headless and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise FlagError("This is not a terminal: add -p to run without the UI.")
