"""The sink that keeps a conversation in a file."""

import asyncio
import contextlib
import os
import time
from pathlib import Path
from typing import Self

from treadle.errors import TreadleError
from treadle.llm.conversation import Conversation
from treadle.llm.events import Event
from treadle.llm.usage import Usage
from treadle.runner.events import Done, RunStart, UsageReport
from treadle.runner.seams import Sink
from treadle.session import records
from treadle.session.changes import changes
from treadle.session.log import Log
from treadle.session.words import title_of


class SessionFile(Sink):
    """Opens and locks `path`, or makes it once there is a message. It serves one run at a time.

    Raises `SessionLockedError` if another writer has it, and `TreadleError` if it is no session
    file or has a newer format.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.conversation = Conversation()  #: the latest; pass it to the next run
        self.usage = Usage()  #: of every run so far, with their children
        self.skipped: list[int] = []  #: the numbers of the damaged lines
        self._log = Log(self.path)
        self._stored: Conversation | None = None  # what loading the file would give
        self._next_number = 1
        self._unsaved_usage: list[records.Spent] = []
        self._awaiting_prompt = True
        self._behind = False  # the last save failed
        try:
            if data := self._log.open_existing():
                self._load(data)
        except BaseException:
            self.close()
            raise

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if event.fleeting:
            return
        if isinstance(event, UsageReport):
            self.usage += event.usage
            self._unsaved_usage.append(records.Spent(event.model, event.usage, event.agent))
        elif event.agent:
            return
        self.save(conversation)
        if isinstance(event, RunStart):
            self._awaiting_prompt = True
        elif isinstance(event, Done) and self._log.unsynced:
            await asyncio.to_thread(self._log.sync)

    def save(self, conversation: Conversation) -> None:
        """Append what has changed. A failure leaves the file whole; the next save catches up."""
        self.conversation = conversation
        if self._stored is None and not conversation.messages:
            return
        stored = self._stored or Conversation(id=conversation.id)
        opening = [] if self._stored else [_header(conversation)]
        changed = list(changes(stored, conversation, self._next_number, self._awaiting_prompt))
        if not (changed or self._unsaved_usage):
            return
        lines = records.encode([*opening, *changed, *self._unsaved_usage])
        self._behind = True
        self._log.append(lines)
        self._stored = stored
        self._unsaved_usage = []
        self._behind = False
        for change in changed:
            records.apply(change, stored)
            if isinstance(change, records.Entry):
                self._next_number = change.number + 1
                self._awaiting_prompt = False

    def rewind(self, number: int) -> Conversation:
        """Go back to just before the message with this number, and return that conversation."""
        if not 1 <= number < self._next_number:
            raise ValueError(f"the session has no message {number}")
        self._log.append(records.encode([records.Rewind(number)]))
        self._load(None)
        return self.conversation

    def close(self) -> None:
        """Release the file. If the last save failed, it is tried once more."""
        try:
            if self._behind:
                with contextlib.suppress(TreadleError):  # it was reported when it first failed
                    self.save(self.conversation)
        finally:
            self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, data: bytes | None) -> None:
        from treadle.session.transcript import Transcript

        transcript = Transcript(self.path, data)
        self.conversation = transcript.conversation
        self._stored = transcript.conversation.copy()
        self.usage = transcript.usage
        self.skipped = transcript.skipped
        self._next_number = transcript.entries[-1].number + 1 if transcript.entries else 1


def _header(conversation: Conversation) -> records.Header:
    title = title_of(conversation.messages)
    return records.Header(records.FORMAT_VERSION, conversation.id, round(time.time(), 3), title)
