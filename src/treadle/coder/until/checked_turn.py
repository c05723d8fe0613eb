"""One turn as a pursuit: the model's runs are its attempts, and the user's command is its goal."""

from typing import Any

from msgspec.structs import replace

from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.coder.until.check import run_check
from treadle.coder.until.check_files import CheckFiles
from treadle.errors import ConfigError
from treadle.llm import Event, Notice, Text
from treadle.llm.text import escape_surrogates
from treadle.pursue import Attempt, Done, Goal, Judgement, Report, Retry, pursue
from treadle.runner import Result

DEFAULT_ATTEMPTS = 5
CHECK_TIMEOUT = 1800
MAX_NAMED_FILES = 20
SHOWN_LINES = 10


class AttemptEnd(Event, tag="attempt"):
    """One attempt of a checked turn has ended."""

    number: int
    attempts: int
    command: str
    passed: bool | None  # None if the check did not run to its end
    feedback: str
    seconds: float
    changed_tests: list[str]  # and the check's own files, since the turn began


def check_note(command: str) -> str:
    """What the model is told about a check before it starts."""
    return (
        f"When you finish, `{command}` will be run, and the work is done only if it passes. "
        "Fix the cause: do not weaken the tests or the check."
    )


class CheckedTurn(Goal):
    """A turn that goes on, attempt after attempt, until `command` passes."""

    def __init__(self, session: CodingSession, turn: Turn, command: str, proceed: Proceed) -> None:
        if not command.strip():
            raise ConfigError("the check's command is empty, so it could never fail")
        self._session = session
        self._turn = turn
        self._command = command
        self._proceed = proceed
        self._attempts = DEFAULT_ATTEMPTS if turn.attempts is None else turn.attempts
        self._files = CheckFiles(command, session.workspace)
        self._changed: list[str] = []
        self._acted = False
        self.left = self._attempts  #: counting the one in hand

    async def run(self) -> Result[Any]:
        """Make the attempts. The result says so if tests changed on the way."""
        session = self._session
        turn = self._turn
        async with turn.cancel.scope(turn.budget.seconds_left):
            await self._files.remember()
        task = turn.blocks
        if not (task or session.conversation.messages):
            task = [Text(f"Make this command pass: {self._command}")]
        session.note(check_note(self._command))
        outcome = await pursue(
            self._attempt,
            task,
            self,
            attempts=self._attempts,
            on_report=self._report,
            conversation=session.conversation,
            budget=turn.budget,
            cancel=turn.cancel,
        )
        return await self._disclose(outcome.result)

    async def judge(self, result: Result[Any]) -> Judgement:
        """Run the check after an attempt."""
        session = self._session
        await session.emit(Notice(escape_surrogates(f"Checking: {self._command}")))
        judgement = await run_check(session, self._command, session.workspace, CHECK_TIMEOUT)
        if isinstance(judgement, Retry) and not self._acted:
            advice = "You called no tool, so nothing changed. Make the change with your tools."
            return Retry(f"{judgement.feedback}\n\n{advice}")
        return judgement

    async def _attempt(self, attempt: Attempt) -> Result[Any]:
        self.left = self._attempts - attempt.number + 1
        earlier = self._session.conversation.messages[-1:]
        turn = replace(self._turn, blocks=attempt.prompt, budget=attempt.budget)
        result = await self._proceed(turn)
        # One request, after a prompt, can only have been an answer in words.
        self._acted = result.rounds > 1 or any(message.calls for message in earlier)
        return result

    async def _report(self, report: Report) -> None:
        judgement = report.judgement
        session = self._session
        async with self._turn.cancel.scope():
            self._changed = await self._files.changed()
        passed = None if judgement is None else isinstance(judgement, Done)
        feedback = judgement.feedback if isinstance(judgement, Retry) else ""
        number = report.number
        seconds = round(report.seconds, 3)
        await session.emit(
            AttemptEnd(
                number, self._attempts, self._command, passed, feedback, seconds, self._changed
            )
        )
        label = f"Attempt {number} of {self._attempts}"
        if isinstance(judgement, Done):
            await session.emit(Notice(f"{label}: {judgement.detail}."))
        elif judgement:
            gist, *output = feedback.split("\n")
            shown = "".join(f"\n  {line[:200]}" for line in output[-SHOWN_LINES:] if line.strip())
            await session.emit(Notice(f"{label}: {gist}{shown}", "warning"))

    async def _disclose(self, result: Result[Any]) -> Result[Any]:
        if not self._changed:
            return result
        names = ", ".join(self._changed[:MAX_NAMED_FILES])
        if more := self._changed[MAX_NAMED_FILES:]:
            names += f" and {len(more)} more"
        warning = escape_surrogates(
            f"Tests or the check's own files changed during this run: {names}."
        )
        await self._session.emit(Notice(warning, "warning"))
        return replace(result, text=f"{result.text.rstrip()}\n\n{warning}".lstrip())
