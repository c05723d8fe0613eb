"""From launch to exit: the terminal, trust, a model, then one session after another."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import Iterator

from msgspec.structs import replace
from rich.text import Text

from treadle.coder import (
    Answer,
    Choice,
    CodingSession,
    Options,
    Project,
    config,
    open_session,
    setup,
    store,
)
from treadle.coder.worktrees import worktrees_of
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.printing import diverted
from treadle.tui import messages
from treadle.tui.chat import Chat
from treadle.tui.dialogs import Picker, paragraph
from treadle.tui.display import Display, spinner
from treadle.tui.keys import Key
from treadle.tui.lines import Rows
from treadle.tui.reviews import TerminalReviewer
from treadle.tui.screen import Frame
from treadle.tui.terminal import Terminal

INTERRUPTED = 130


class _TypeAhead:
    """Keeps the keys that come while no session is open, for the one that opens next."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.doing = ""  #: what the person waits for, if that can take long

    def render(self, width: int, height: int) -> Frame:
        if not self.doing:
            return Frame([])
        return Frame([Text(), Text(f"{spinner()} {self.doing}…", "accent")], animated=True)

    def press(self, key: Key) -> None:
        self.keys.append(key)


class App:
    """The whole program: it owns the terminal, and opens each session in turn."""

    def __init__(self, prompt: str, until: str | None, attempts: int | None) -> None:
        self._entries = [prompt] if prompt.strip() else []
        self._check = (until, attempts)
        self._terminal = Terminal()
        self._display = Display(self._terminal)
        self._display.base = self._ahead = _TypeAhead()
        self._resumable: str | None = None
        self._worktree: str | None = None  # the last session's, if it holds work

    async def run(self, options: Options, pick: bool = False) -> int:
        """Returns the exit status. With `pick`, the person first picks a session to resume."""
        project = Project()
        display = self._display
        with _signals(display, self._terminal), _logs_on(display):
            try:
                self._terminal.take()
                await display.choose_theme()
                display.print(messages.banner(project.cwd, display.width))
                project = await self._ask_for_trust(project)
                if setup.unconfigured(project.settings, options):
                    from treadle.tui.wizard import Wizard

                    await Wizard(display, project.settings).run()
                if pick:
                    if not (chosen := await self._pick_session(project)):
                        return 0
                    options = replace(options, resume=chosen)
                await self._converse(project, options)
            except asyncio.CancelledError:
                return INTERRUPTED
            finally:
                try:
                    await project.aclose()
                finally:
                    await self._close()
        return 0

    async def set_up(self) -> int:
        """Only choose a model. Returns 0 if one was tested and saved."""
        from treadle.tui.wizard import Wizard

        display = self._display
        with _signals(display, self._terminal), _logs_on(display):
            try:
                self._terminal.take()
                await display.choose_theme()
                return 0 if await Wizard(display, Project().settings).run() else 1
            except asyncio.CancelledError:
                return INTERRUPTED
            finally:
                await self._close()

    async def _ask_for_trust(self, project: Project) -> Project:
        request = config.pending_trust(project.cwd) if project.settings.awaits_trust else None
        if request is None:
            return project

        def body(width: int) -> Rows:
            lead = paragraph("Its files ask for the following. Commands run as you, unconfined.")
            return [*lead(width), Text(), *paragraph(request.text, "code")(width)]

        choices = [Choice("no", "Not now", "go on without them"), Choice("yes", "Trust it")]
        title = "Do you trust this project?"
        picker = Picker(self._display, title, choices, body, back="not now", colour="warn")
        picker.armed = False
        if await self._display.ask(picker) != "yes":
            return project
        config.trust(project.cwd, request)
        return Project(project.cwd)

    async def _pick_session(self, project: Project) -> str | None:
        if not (choices := await asyncio.to_thread(store.session_choices, project.root)):
            raise ConfigError(f"there is no earlier session in {project.root}")
        self._display.abort = None  # so that Ctrl+C closes the picker
        picker = Picker(self._display, "Resume which session?", choices, back="leave", search=True)
        return await self._display.ask(picker)

    async def _converse(self, project: Project, options: Options) -> None:
        reviewer = TerminalReviewer(self._display)
        opening = Answer()
        while True:
            self._ahead.doing = "Preparing the worktree" * (options.worktree is not None)
            self._display.refresh()
            async with await open_session(project, options, reviewer) as session:
                chat = Chat(session, self._display)
                reviewer.interrupt = chat.interrupt
                reviewer.view_call = session.parts.view_call
                try:
                    self._hand_over(chat)
                    opening = await chat.run(opening)
                finally:
                    self._take_back(chat)
                    path = session.get(store.Store).path
                    self._resumable = session.id if path.exists() else self._resumable
                    self._worktree = await _worktree_with_work(session)
            if opening.reopen is None:
                return
            options = opening.reopen

    def _hand_over(self, chat: Chat) -> None:
        """Give a new session what waits for it: entries, the command line's check, and typing."""
        chat.check = self._check
        self._display.abort = None
        for text in self._entries:
            chat.submit(text)
        for key in self._ahead.keys:
            chat.home.press(key)

    def _take_back(self, chat: Chat) -> None:
        """Keep for the next session what this one has not used."""
        self._display.base = self._ahead = _TypeAhead()
        self._entries = chat.waiting
        self._check = chat.check
        if typed := chat.home.composer.editor.value:
            self._ahead.press(Key("paste", typed))

    async def _close(self) -> None:
        display = self._display
        if self._resumable:
            command = f"treadle --resume {self._resumable}"
            display.print([Text("Resume this session with:", "muted"), Text(command, "accent")])
        if self._worktree:
            command = f"treadle merge {self._worktree}"
            lead = Text("Its worktree is kept. Bring the work back with:", "muted")
            display.print([lead, Text(command, "accent")])
        try:
            await display.aclose()
        finally:
            self._terminal.release()


async def _worktree_with_work(session: CodingSession) -> str | None:
    if name := session.options.worktree:
        with contextlib.suppress(TreadleError):
            return name if await (await worktrees_of(session.project).find(name)).work() else None
    return None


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
