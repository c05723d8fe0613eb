"""What the terminal shows in turn: the trust question, the choice of a model, then each session."""

import asyncio
import contextlib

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
from treadle.errors import ConfigError, TreadleError
from treadle.tui.chat import Chat
from treadle.tui.dialogs import Picker, paragraph
from treadle.tui.display import Display
from treadle.tui.keys import Key
from treadle.tui.lines import Rows
from treadle.tui.opening import Opening
from treadle.tui.reviews import TerminalReviewer


class Sessions:
    """Opens each session in turn, and hands it what was typed or asked for before it."""

    def __init__(
        self, display: Display, opening: Opening, prompt: str, check: tuple[str | None, int | None]
    ) -> None:
        """`check` is the command line's `--until` and `--attempts`."""
        self._display = display
        self._ahead = opening
        self._entries = [prompt] if prompt.strip() else []
        self._check = check
        self._resumable: str | None = None
        self._worktree: str | None = None  # the last session's, if it holds work

    async def run(self, project: Project, options: Options, pick: bool) -> None:
        """Until the person leaves. With `pick`, they first pick a session to resume."""
        try:
            project = await self._ask_for_trust(project)
            if setup.unconfigured(project.settings, options):
                from treadle.tui.wizard import Wizard

                await Wizard(self._display, project.settings).run()
            if pick:
                if not (chosen := await self._pick_session(project)):
                    return
                options = replace(options, resume=chosen)
            await self._converse(project, options)
        finally:
            try:
                await project.aclose()
            finally:
                self._say_how_to_go_on()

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
        self._display.base = self._ahead = Opening()
        self._entries = chat.waiting
        self._check = chat.check
        if typed := chat.home.composer.editor.value:
            self._ahead.press(Key("paste", typed))

    def _say_how_to_go_on(self) -> None:
        display = self._display
        if self._resumable:
            command = f"treadle --resume {self._resumable}"
            display.print([Text("Resume this session with:", "muted"), Text(command, "accent")])
        if self._worktree:
            command = f"treadle merge {self._worktree}"
            lead = Text("Its worktree is kept. Bring the work back with:", "muted")
            display.print([lead, Text(command, "accent")])


async def _worktree_with_work(session: CodingSession) -> str | None:
    if name := session.options.worktree:
        with contextlib.suppress(TreadleError):
            return name if await (await worktrees_of(session.project).find(name)).work() else None
    return None
