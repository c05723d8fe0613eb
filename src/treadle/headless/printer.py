"""What a headless run prints: one `run_start`, one `done`, and what lies between."""

from typing import Literal

from treadle.coder import CodingSession
from treadle.headless.output import write_json, write_text
from treadle.llm import Event, new_id
from treadle.printing import silence_what_fails
from treadle.runner.events import Done, RunStart


class Printer:
    def __init__(self, form: Literal["text", "json"]) -> None:
        self.session: CodingSession | None = None  # once it is open
        self.done: Done | None = None
        self.failure: OSError | None = None  # why output that someone wanted was lost
        self._form = form
        self._started = False

    def write(self, event: Event) -> None:
        """Output that cannot be written cancels the turn."""
        try:
            self._write(event)
        except OSError as error:
            reader_left = isinstance(error, BrokenPipeError)  # as after `treadle ... | head`
            self.failure = self.failure or (None if reader_left else error)
            silence_what_fails()
            if self.session:
                self.session.cancel()

    def abandon(self, done: Done) -> None:
        """End the events of a run that an exception ends. In text, that speaks for itself."""
        if self._form == "json" and self.done is None:
            self.write(done)

    def _write(self, event: Event) -> None:
        finished = self.done is not None
        if isinstance(event, Done):
            self.done = event
        if self._form == "text" or finished:
            write_text(event)
        elif isinstance(event, RunStart) and not event.agent:
            self._start(event)
        else:
            if not self._started:
                session = self.session
                ids = (session.id, session.models.name or "") if session else ("", "")
                self._start(RunStart(new_id("turn"), *ids))
            write_json(event)

    def _start(self, event: RunStart) -> None:
        if not self._started:
            self._started = True
            write_json(event)
