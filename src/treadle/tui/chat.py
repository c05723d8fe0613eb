"""One session on the screen: carrying out what the person enters."""

import asyncio
import functools
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from treadle import llm
from treadle.coder import (
    Answer,
    CodingSession,
    Command,
    NoModelError,
    SessionChanged,
    Turn,
    split_command,
)
from treadle.coder.follow_ups import FollowUps
from treadle.coder.parallel import Presence
from treadle.errors import TreadleError, describe_error
from treadle.runner import events
from treadle.tui import messages
from treadle.tui.dialogs import Picker, paragraph
from treadle.tui.diffs import diff_rows
from treadle.tui.display import Display
from treadle.tui.external_editor import edit_file
from treadle.tui.help import help_rows
from treadle.tui.home import Home
from treadle.tui.lines import INDENT, Rows, hints, indent, rule
from treadle.tui.own_commands import copy_command, run_own_command
from treadle.tui.replay import replay

T = TypeVar("T")


class Chat:
    """Takes what is entered, in order, and runs it as a prompt, a command or `!command`."""

    def __init__(self, session: CodingSession, display: Display) -> None:
        self.home = Home(session, display, self)
        #: The check for the next turn, as `--until` and `--attempts` give it.
        self.check: tuple[str | None, int | None] = (None, None)
        self._session = session
        self._display = display
        self._feed = self.home.feed
        self._entered = self._feed.entered
        self._arrived = asyncio.Event()
        self._ended: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._turn: asyncio.Task[None] | None = None
        self._job: asyncio.Task[Any] | None = None  # a command that Esc may stop
        self._follow_ups = session.get(FollowUps)
        self._follow_ups.automatic = False  # they are entered here, like anything that is typed
        copy = functools.partial(copy_command, session, display)
        session.commands |= {
            "copy": Command("copy", "Copy the last reply, or its code", copy, "[N | all]", True),
            "help": Command("help", "List the commands and keys", self._help, while_busy=True),
            "connect": Command("connect", "Set up a model provider", self._connect),
            "quit": Command("quit", "Leave Treadle", self._quit, while_busy=True),
            "exit": Command("exit", "Leave Treadle", self._quit, while_busy=True),
        }

    async def run(self, opening: Answer) -> Answer:
        """Until the person leaves, or a command answers with another session to `reopen`."""
        session = self._session
        display = self._display
        session.subscribe(self._on_event)
        display.base = self.home
        display.name = self._name()
        display.notifies = session.settings.terminal.notify
        if session.settings.terminal.title:
            display.state = lambda: "Working" if self.working else "Ready"
        if opening.reopen:
            news = messages.notice(opening.text, "info", display.width) if opening.text else []
            display.print([rule(display.width), *news])
        if session.options.worktree:
            place = messages.short_path(session.workspace.root)
            self._feed.notify(f"Working in the worktree {place}\n/merge brings its work back.")
        replay(session, self._feed, display)
        self.home.composer.editor.insert(opening.draft)
        for notice in session.take_notices():
            self._on_event(notice)
        try:
            session.models.get()
        except TreadleError as error:
            self._fail(error, "")
        if self.check[0] and not self._entered:
            self._feed.notify(f"Your next prompt runs until this passes: {self.check[0]}")
        display.paint()
        self._update_footer()
        worker = display.spawn(self._work())
        try:
            return await self._ended
        finally:
            worker.cancel()
            await asyncio.wait([worker])

    @property
    def working(self) -> bool:
        """Whether there is anything for Esc to interrupt."""
        return self._in_turn or bool(self._feed.doing)

    @property
    def waiting(self) -> list[str]:
        """What was entered and has not been taken up."""
        return list(self._entered)

    def submit(self, text: str) -> None:
        """Enter text, as if it had been typed and sent."""
        self._entered.append(text)
        self._arrived.set()

    def interrupt(self) -> None:
        """Stop the work. What was entered and not yet sent goes back into the input box."""
        if self._job and self._feed.beside_turn:  # as /btw: the turn goes on
            self._job.cancel()
            return
        if self._job and not self._session.busy:
            self._job.cancel()
        unread = self._session.cancel()
        queued = self._feed.queued
        unsent = [*(block.text for block in queued if block in unread), *self._entered]
        self._entered.clear()
        queued[:] = [block for block in queued if block not in unread]
        if unsent:
            self.home.composer.restore("\n".join(unsent))

    def leave(self, answer: Answer | None = None) -> None:
        """End `run` with this answer."""
        if not self._ended.done():
            if ended := self.home.ended_by_leaving:
                self._feed.notify(f"Stopping the background work: {', '.join(ended)}")
            self._ended.set_result(answer or Answer())

    @property
    def _in_turn(self) -> bool:
        return self._session.busy or (self._turn is not None and not self._turn.done())

    def _on_event(self, event: llm.Event) -> None:
        self._feed.on_event(event)
        if event.type == "queue_changed":
            self._arrived.set()
        if isinstance(event, events.Done | SessionChanged):
            self._update_footer()
        elif isinstance(event, events.UsageReport) and not event.agent:
            self._display.spawn(self.home.footer.update_window())

    def _name(self) -> str:
        return self._session.get(Presence).name or self._session.workspace.root.name

    def _update_footer(self) -> None:
        self._display.spawn(self.home.footer.update())
        if self._session.conversation.context_tokens:
            self._display.spawn(self.home.footer.update_window())

    async def _work(self) -> None:
        """Entries are taken in order. Only a turn runs beside the later ones."""
        while True:
            text = await self._next_entry()
            if self._session.turn and self._session.turn.cancel.cancelled:
                await self._session.wait_idle()
            try:
                await self._enter(text)
            except Exception as error:
                self._fail(error, text)
            finally:
                self._feed.doing = ""
                self._feed.beside_turn = False
                self._display.name = self._name()
                self._display.refresh()

    async def _next_entry(self) -> str:
        """What the person entered, or else a follow-up that is due."""
        while not self._entered:
            if not self._in_turn and (follow_up := self._follow_ups.take()):
                return follow_up.text
            self._arrived.clear()
            await self._arrived.wait()
        return self._entered.popleft()

    async def _enter(self, text: str) -> None:
        if command := self._session.command_in(text):
            self._display.print(messages.said(text.strip(), self._display.width))
            await self._command(*command)
        elif text.startswith("!") and text[1:].strip():
            await self._shell(text[1:].strip())
        else:
            await self._prompt(text.rstrip())

    async def _prompt(self, text: str) -> None:
        self._session.models.get()  # with no model, fail while the text can still be put back
        answer = await self._session.interpret(text)
        assert answer.turn is not None
        words, *attached = answer.turn.blocks
        if self._in_turn and isinstance(words, llm.Text):
            self._feed.queued.append(words)
            self._session.steer(words, *attached)
        else:
            self._display.print(messages.said(text, self._display.width) + self._listed(answer))
            await self._start(answer.turn, text)

    async def _start(self, turn: Turn, text: str = "") -> None:
        (until, attempts) = self.check
        self.check = (None, None)
        if until and not turn.until:
            turn = replace(turn, until=until, attempts=attempts)

        async def run() -> None:
            try:
                await self._session.run(turn)
            except TreadleError as error:
                self._fail(error, text)

        self._turn = self._display.spawn(run())
        self._turn.add_done_callback(lambda _: self._arrived.set())
        await asyncio.sleep(0)  # so that the session is busy by the next entry

    async def _command(self, name: str, arguments: str | None) -> None:
        display = self._display
        command = self._session.find_command(name)
        while arguments is not None:
            self._feed.begin(f"Running /{name}")
            work = self._session.command(name, arguments)
            answer = await self._perform(work, interruptible=not command or command.interruptible)
            if answer is None:
                return
            if not answer.choices:
                break
            title, _, rest = answer.text.partition("\n")
            if answer.format == "diff":  # it goes to the scrollback, above a plain list
                self._show(answer)
                title = f"/{name}"
                rest = ""
            elif len(title) + 6 > display.width:
                title = f"/{name}"
                rest = answer.text
            body = paragraph(rest)
            picker = Picker(display, title, answer.choices, body, multiple=answer.multiple)
            arguments = await display.ask(picker)
        else:
            display.print(hints("Cancelled.", width=display.width))
            return
        if answer.reopen:
            self.leave(answer)
            await asyncio.Future()  # later entries are for the next session
        if answer.edit:
            await edit_file(Path(answer.edit), display)
        self._show(answer)
        if answer.turn:
            await self._start(answer.turn)

    async def _shell(self, command: str) -> None:
        self._feed.begin("Running")
        work = run_own_command(self._session, self._display, command)
        if call := await self._perform(work, interruptible=True):
            self._feed.calls.append(call)
        self._update_footer()  # it may have switched branches

    async def _perform(self, work: Coroutine[Any, Any, T], *, interruptible: bool) -> T | None:
        """None if Esc stopped it. What may not be interrupted also holds up leaving."""
        job = asyncio.create_task(work)
        self._job = job if interruptible else None
        try:
            await asyncio.wait([job])
        finally:
            self._job = None
            if interruptible:
                job.cancel()
            if not job.done():
                await asyncio.wait([job])
        return None if job.cancelled() else job.result()

    def _show(self, answer: Answer) -> None:
        width = self._display.width
        if answer.format == "diff":
            rows = diff_rows(answer.text, width, names=True)
        elif answer.format == "markdown":
            from treadle.tui.streaming import markdown_rows

            rows = indent(markdown_rows(answer.text, width - len(INDENT)))
        else:
            rows = paragraph(answer.text.rstrip())(width)
        self._display.print(rows + self._listed(answer))
        if answer.draft:
            self.home.composer.restore(answer.draft)

    def _listed(self, answer: Answer) -> Rows:
        names = [f"↳ attached {mention}" for mention in answer.attached]
        return [each for name in names for each in hints(name, width=self._display.width)]

    def _fail(self, error: Exception, text: str) -> None:
        message = describe_error(error)
        if isinstance(error, NoModelError):
            message = "No model is set up. /connect sets one up."
        self._feed.notify(message, "error")
        if not split_command(text):  # a command is short, and Up brings it back
            self.home.composer.restore(text)

    async def _help(self, arguments: str) -> Answer:
        self._display.print(help_rows(self._session.commands, self._display.width))
        return Answer()

    async def _connect(self, arguments: str) -> Answer:
        from treadle.tui.wizard import Wizard

        if model := await Wizard(self._display, self._session.settings).run():
            await self._session.set_model(model)
        return Answer()

    async def _quit(self, arguments: str) -> Answer:
        self.leave()
        return Answer()
