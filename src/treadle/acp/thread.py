"""One session in an editor: its prompts, commands and their endings."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any, Literal, Self

from acp import Client, schema
from msgspec.structs import replace

from treadle.acp.calls import fenced
from treadle.acp.content import ContentBlock, attachments_of, paths_of, words_of
from treadle.acp.outbox import Outbox
from treadle.acp.reviewer import EditorReviewer
from treadle.acp.updates import EDITORS_OWN, Updates
from treadle.coder import (
    Answer,
    CodingSession,
    Options,
    Project,
    SessionBusyError,
    Turn,
    open_session,
)
from treadle.coder.store import Store
from treadle.errors import ConfigError, TreadleError
from treadle.llm import Event, ProviderError
from treadle.runner import Result
from treadle.runner.events import Done, RunStart

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]
_STOP_REASONS: dict[str | None, StopReason] = {
    "rounds": "max_turn_requests",
    "tokens": "max_tokens",
    "output_tokens": "max_tokens",
    "refusal": "refusal",
}


class Thread:
    """A coding session, with the updates that it sends to the editor."""

    def __init__(self, session: CodingSession, client: Client, shows_notices: bool) -> None:
        self.session = session
        self.outbox = Outbox(client, session.id)
        self.updates = Updates(session, self.outbox.put, shows_notices)
        #: The tasks of the prompts that have no response yet, and whether each is cancelled.
        self._prompts: dict[asyncio.Task[Any] | None, bool] = {}
        self._one_at_a_time = asyncio.Lock()
        session.parts.sinks.append(self.outbox)
        session.subscribe(self._on_event)
        self.updates.show_commands()

    @classmethod
    async def open(
        cls, client: Client, project: Project, options: Options, shows_notices: bool
    ) -> Self:
        """Open a session whose reviews go to the editor."""
        reviewer = EditorReviewer(client)
        thread = cls(await open_session(project, options, reviewer), client, shows_notices)
        reviewer.attach(thread.session, thread.updates, thread.outbox)
        return thread

    async def replay(self) -> None:
        """Send the whole history, with what compaction has since dropped."""
        store = self.session.get(Store)
        if store.path.exists():
            transcript = await store.read(self.session.conversation)
            self.updates.replay(entry.message for entry in transcript.entries)
        await self.outbox.flush()

    async def prompt(self, prompt: Sequence[ContentBlock]) -> StopReason:
        """Returns after its last update. It waits for any turn that is already running."""
        task = asyncio.current_task()
        self._prompts[task] = False
        try:
            async with self._one_at_a_time:
                reason = await self._answer(prompt)
            return "cancelled" if self._prompts[task] else reason
        except TreadleError:
            if self._prompts[task]:
                return "cancelled"
            raise
        finally:
            await self.outbox.flush()
            del self._prompts[task]

    def cancel(self) -> None:
        """End the running turn, and any prompts that wait for it."""
        self._prompts = dict.fromkeys(self._prompts, True)
        self.session.cancel()

    async def aclose(self) -> None:
        """Close the session, after its last update has been sent."""
        self.cancel()
        try:
            async with self._one_at_a_time:
                await self.session.aclose()
            await self.outbox.flush()
        finally:
            self.outbox.close()

    @property
    def _cancelled(self) -> bool:
        """Whether the prompt that the running task serves was cancelled."""
        return self._prompts.get(asyncio.current_task(), False)

    async def _answer(self, prompt: Sequence[ContentBlock]) -> StopReason:
        session = self.session
        words = words_of(prompt, self.session)
        self.updates.start_exchange()
        linked = paths_of(prompt)
        if command := session.command_in(words):
            turn = await self._command(command[0], words, linked)
        else:
            await session.wait_idle()  # the files that it mentions may still be changing
            turn = (await session.interpret(words, attached=linked)).turn
        if turn is None:
            return "end_turn"
        await session.wait_idle()
        attached = await attachments_of(prompt, session, self.updates.notify)
        if not (command or turn.blocks or attached):
            raise ConfigError("the prompt is empty")
        result = await self._run(replace(turn, blocks=[*turn.blocks, *attached]))
        if result is None or result.reason == "cancelled":
            return "cancelled"
        if result.reason == "error":
            if isinstance(result.exception, ProviderError):
                raise result.exception
            raise TreadleError(result.error)
        await self._show_usage()
        return _STOP_REASONS.get(result.cause, "end_turn")

    async def _run(self, turn: Turn) -> Result[Any] | None:
        while True:
            await self.session.wait_idle()
            if self._cancelled:
                return None
            with contextlib.suppress(SessionBusyError):  # a child's result woke the session first
                return await self.session.run(turn)

    async def _command(self, name: str, words: str, linked: list[str]) -> Turn | None:
        known = self.session.commands.get(name)
        if known and not known.while_busy:
            await self.session.wait_idle()
        if self._cancelled:
            return None
        if name in EDITORS_OWN:
            self.updates.say(f"/{name} is not offered here: use the editor's list of sessions.")
            return None
        try:
            answer = await self.session.interpret(words, attached=linked)
        except TreadleError as error:
            self.updates.say(fenced(str(error)))
            return None
        if text := _as_markdown(name, answer):
            self.updates.say(text)
        self.updates.show_commands()
        return answer.turn

    async def _show_usage(self) -> None:
        session = self.session
        with contextlib.suppress(TreadleError):
            if window := (await session.models.get().info()).context_window:
                spent = session.usage.cost
                used = session.conversation.context_tokens
                cost = schema.Cost(amount=spent, currency="USD") if spent else None
                self.outbox.put(schema.UsageUpdate(used=used, size=window, cost=cost))

    def _on_event(self, event: Event) -> None:
        self.updates.on_event(event)
        if isinstance(event, RunStart) and self._cancelled:  # while the turn was getting ready
            self.session.cancel()
        if isinstance(event, Done) and event.reason not in ("completed", "cancelled"):
            # An error in a prompt's own turn is that prompt's response.
            in_response = event.reason == "error" and asyncio.current_task() in self._prompts
            if not in_response:
                why = f": {event.error}" if event.error else "."
                self.updates.notify(f"Stopped ({event.cause or event.reason}){why}")


def _as_markdown(name: str, answer: Answer) -> str:
    """An editor has no picker for a command's choices, so each is given as a line to type."""
    text = answer.text
    if text and answer.format != "markdown":
        text = fenced(text, "diff" if answer.format == "diff" else "")
    lines = []
    for choice in answer.choices:
        label = choice.label if choice.label != choice.arguments else ""
        about = [label, choice.detail, "(current)" if choice.current else ""]
        lines.append("  ".join(filter(None, [f"/{name} {choice.arguments}", *about])))
    choices = fenced("\n".join(lines)) if lines else ""
    draft = fenced(answer.draft) if answer.draft else ""
    return "\n\n".join(filter(None, [text, choices, draft]))
