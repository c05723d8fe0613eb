"""From launch to exit: holding the terminal, its signals and whatever else would write to it."""

import asyncio
import contextlib
import importlib
import logging
import signal
from collections.abc import AsyncIterator, Iterator

from treadle.coder import Options, Project
from treadle.errors import describe_error
from treadle.printing import diverted
from treadle.tui import messages
from treadle.tui.display import Display, View
from treadle.tui.opening import Opening
from treadle.tui.terminal import Terminal

INTERRUPTED = 130


async def converse(
    prompt: str, options: Options, check: tuple[str | None, int | None], pick: bool
) -> int:
    """Returns the exit status. With `pick`, the person first picks a session to resume."""
    project = Project()
    opening = Opening()
    try:
        async with _screen(opening) as display:
            display.print(messages.banner(project.cwd, display.width))
            display.paint()
            # Most of the program is still to load, and the box takes keys meanwhile.
            await asyncio.to_thread(importlib.import_module, "treadle.tui.sessions")
            from treadle.tui.sessions import Sessions

            await Sessions(display, opening, prompt, check).run(project, options, pick)
    except asyncio.CancelledError:
        return INTERRUPTED
    return 0


async def choose_model() -> int:
    """Returns 0 if a model was tested and saved."""
    from treadle.tui.wizard import Wizard

    try:
        async with _screen() as display:
            return 0 if await Wizard(display, Project().settings).run() else 1
    except asyncio.CancelledError:
        return INTERRUPTED


@contextlib.asynccontextmanager
async def _screen(first: View | None = None) -> AsyncIterator[Display]:
    """Hold the terminal. The `first` view gets the keys from the start."""
    terminal = Terminal()
    display = Display(terminal)
    display.base = first
    with _signals(display, terminal), _logs_on(display):
        try:
            terminal.take()
            await display.choose_theme()
            yield display
        finally:
            try:
                await display.aclose()
            finally:
                terminal.release()


@contextlib.contextmanager
def _signals(display: Display, terminal: Terminal) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    main = asyncio.current_task()
    assert main is not None

    def end() -> None:
        if not main.cancelling():  # a hang-up comes twice: as a signal, and as the end of input
            main.cancel()

    def interrupt() -> None:
        if not display.lent:  # there, it was Ctrl+C in the person's editor
            end()

    terminal.on_hangup = display.abort = end
    handlers = {
        signal.SIGINT: interrupt,
        signal.SIGTERM: end,
        signal.SIGHUP: end,
        signal.SIGQUIT: end,
        signal.SIGWINCH: lambda: display.refresh(0),
    }
    for number, handler in handlers.items():
        loop.add_signal_handler(number, handler)
    try:
        yield
    finally:
        for number in handlers:
            loop.remove_signal_handler(number)


@contextlib.contextmanager
def _logs_on(display: Display) -> Iterator[None]:
    """Show warnings, logged errors and stray prints as notices, or they would tear the frame."""
    loop = asyncio.get_running_loop()

    def show(text: str, kind: str = "info") -> None:
        loop.call_soon_threadsafe(
            display.print, messages.notice(text, kind, display.width), "notice"
        )

    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = record.getMessage().strip().partition("\n")[0]
            if record.exc_info and record.exc_info[1]:
                text += f": {describe_error(record.exc_info[1])}"
            show(text, "warning")

    logging.root.addHandler(handler := Notices(logging.WARNING))
    logging.captureWarnings(True)
    try:
        with diverted("stdout", show), diverted("stderr", show):
            yield
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
