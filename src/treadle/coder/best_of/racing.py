"""One best-of turn: make the worktrees, run an attempt in each, and apply the best."""

import asyncio
import contextlib
import functools
import itertools
import os
import time
from typing import Any

from msgspec.structs import replace

from treadle.coder.agents import Agents
from treadle.coder.agents.definitions import DEFAULT_AGENT, Definition
from treadle.coder.best_of.records import Attempt, Race, State
from treadle.coder.best_of.service import BestOf
from treadle.coder.exchange import record_answer, record_prompt
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.coder.store import Store
from treadle.coder.turn import Turn
from treadle.coder.until.check import run_check
from treadle.coder.until.check_files import CheckFiles
from treadle.coder.until.checked_turn import CHECK_TIMEOUT, DEFAULT_ATTEMPTS, check_note
from treadle.coder.worktrees import copying, worktrees_of
from treadle.coder.worktrees.preparing import copy_into, run_setup, workspace_in
from treadle.coder.worktrees.trees import ConflictError
from treadle.coder.worktrees.worktree import Worktree
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.llm import Conversation, Message, Notice, Text
from treadle.llm.text import clip, escape_surrogates
from treadle.pursue import Goal, Judgement, Retry, pursue
from treadle.runner import Result, Runner, Steering
from treadle.runner.run import require_price
from treadle.spawn import Child, stop_all
from treadle.tools import Budget, Limits, RunContext

MAX_ANSWER_CHARACTERS = 4000
_DEFINITION = Definition(name=DEFAULT_AGENT, description="one of several attempts at a task")
_STATES: dict[str, State] = {"completed": "passed", "cancelled": "stopped", "error": "error"}


class RaceTurn:
    """Runs in place of the model, for a turn that has `best_of`."""

    def __init__(self, session: CodingSession, turn: Turn) -> None:
        if not (turn.until and turn.until.strip()):
            raise ConfigError("best-of needs a check to decide by: give --until COMMAND")
        if session.mode == "plan":
            raise ConfigError("best-of changes files, so it cannot run in plan mode")
        self._session = session
        self._turn = turn
        self._check = turn.until
        self._task = turn.blocks or [Text(f"Make this command pass: {turn.until}")]
        self._models = [session.models.get(name) for name in turn.best_of]
        self._earlier = session.conversation.copy()
        self._runs = BestOf(session)
        self._children: list[Child] = []
        self._steering: dict[str, Steering] = {}  # by child
        self._first: Attempt | None = None  # to pass
        race_id = os.urandom(3).hex()
        self._race = Race(
            id=race_id,
            session=session.id,
            root=escape_surrogates(str(session.workspace.root)),
            started=time.time(),
            task=clip(Message("user", tuple(self._task)).text, MAX_ANSWER_CHARACTERS),
            check=turn.until,
            attempts=[
                Attempt(number=number, model=model.name, worktree=f"best-{race_id}-{number}")
                for number, model in enumerate(self._models, 1)
            ],
        )

    async def run(self) -> Result[Any]:
        """The result is `completed` only if an attempt is applied, and the check passed with it."""
        session = self._session
        if self._turn.budget.limits_cost:
            for model in self._models:
                await require_price(model)
        entries = await self._entries_to_copy()
        async with contextlib.AsyncExitStack() as held:
            worktrees = []
            for attempt in self._race.attempts:
                entering = worktrees_of(session.project).enter(
                    attempt.worktree, session.workspace.root
                )
                worktrees.append((await held.enter_async_context(entering))[0])
            await record_prompt(session, self._task)
            await self._run_attempts(worktrees, entries)
        winner = await self._apply_the_best()
        if winner:
            await self._runs.remove_worktrees(self._race)
            await self._runs.expire()
        result = self._result(winner)
        await record_answer(session, result.text)
        return result

    async def _entries_to_copy(self) -> list[str]:
        """What makes a worktree like the present state: uncommitted files, and ignored ones."""
        session = self._session
        git = await worktrees_of(session.project).git_in(session.workspace.root)
        entries = [*await copying.uncommitted(git), *await copying.filtered_files(git)]
        entries += await copying.matching_ignored(git, session.settings.worktree.copy)
        if session.settings.worktree.setup:  # it makes what the project needs
            return entries
        ignored, too_large = await copying.affordable_ignored(git)
        if too_large:
            session.warn(
                f"The attempts start without {', '.join(too_large[:5])}: ignored files are copied "
                "up to 1 GB. The `worktree.copy` and `worktree.setup` settings can supply more."
            )
        return entries + ignored

    async def _run_attempts(self, worktrees: list[Worktree], entries: list[str]) -> None:
        manager = self._session.get(Agents).manager
        store = self._session.get(Store)
        # Each run of a session has a prefix of its own, so that ids end in the table's numbers.
        prefixes = (f"run{n}-attempt" if n > 1 else "attempt" for n in itertools.count(1))
        prefix = next(each for each in prefixes if not store.child_path(f"{each}-1").exists())
        for attempt, model, worktree in zip(
            self._race.attempts, self._models, worktrees, strict=True
        ):
            work = functools.partial(self._attempt, attempt, worktree, entries)
            child = manager.launch(_DEFINITION, attempt.model, work, model=model, prefix=prefix)
            attempt.agent = child.id
            self._steering[child.id] = Steering()
            self._children.append(child)
        self._runs.save(self._race)
        passing_on = asyncio.create_task(self._pass_on_steering())
        try:
            async with self._turn.cancel.scope():
                await asyncio.wait([child.task for child in self._children])
        finally:
            passing_on.cancel()
            await stop_all(self._children)

    async def _pass_on_steering(self) -> None:
        """What the person types meanwhile reaches every attempt that still runs."""
        session = self._session
        while True:
            await session.steering.wait(RunContext())
            blocks = session.steering.drain()
            for steering in self._steering.values():
                steering.send(*blocks)
            await record_prompt(session, blocks)

    async def _attempt(
        self, attempt: Attempt, worktree: Worktree, entries: list[str], child: Child, runner: Runner
    ) -> Result[Any]:
        """However it ends, the attempt's record says how, and the others go on."""
        session = self._session
        started = time.monotonic()
        budget = Budget(Limits(rounds=None), self._turn.budget)
        origin = replace(session.workspace, agent=child.id, agent_type=_DEFINITION.name)
        workspace = workspace_in(worktree.path, origin, session.project.root)
        tests = CheckFiles(self._check, workspace)
        result: Result[Any] = Result(reason="cancelled", conversation=Conversation())
        try:
            await copy_into(session, origin, workspace, entries)
            async with child.cancel.scope(budget.seconds_left) as scope:
                if (setup := session.settings.worktree.setup) and setup.strip():
                    await run_setup(session, setup, workspace)
                await self._runs.record_start(self._race, attempt, worktree)
                self._runs.save(self._race)
                await tests.remember()
            if not scope.expired():
                result = await self._pursue(child, runner, workspace, budget)
        except Exception as error:
            result = replace(result, reason="error", error=describe_error(error))
        try:
            await session.get(Sandbox).release(worktree.path)
            attempt.changed_tests = await tests.changed()
            await self._runs.record_end(self._race, attempt, worktree)
        except (TreadleError, OSError) as error:
            result = replace(result, reason="error", error=describe_error(error))
        attempt.usage = budget.usage
        attempt.seconds = round(time.monotonic() - started, 1)
        self._conclude(attempt, result)
        return replace(result, conversation=Conversation())  # its transcript is on disk

    async def _pursue(
        self, child: Child, runner: Runner, workspace: Workspace, budget: Budget
    ) -> Result[Any]:
        session = self._session
        conversation = replace(self._earlier.copy(), id=Conversation().id, state={})
        conversation.new_context()  # so that its prompt names the worktree
        conversation.notes += [
            f"You work in your own copy of the project. For a path below {session.workspace.root}, "
            f"use the same one below {workspace.root}. Do not commit.",
            check_note(self._check),
            *await session.get(Agents).manager.opening_notes(workspace),
        ]
        outcome = await pursue(
            runner,
            self._task,
            _Check(session, self._check, workspace),
            attempts=self._turn.attempts or DEFAULT_ATTEMPTS,
            conversation=conversation,
            deps=workspace,
            budget=budget,
            cancel=child.cancel,
            inboxes=[self._steering[child.id]],
        )
        judgement = outcome.reports[-1].judgement
        if outcome.result.cause == "check_failed" and isinstance(judgement, Retry):
            last_line = judgement.feedback.rpartition("\n")[2]
            return replace(outcome.result, error=f"the check failed: {last_line}")
        return outcome.result

    def _conclude(self, attempt: Attempt, result: Result[Any]) -> None:
        out_of_budget = result.reason == "limit" and result.cause != "check_failed"
        attempt.state = "stopped" if out_of_budget else _STATES.get(result.reason, "failed")
        attempt.reason = " ".join((result.error or "").split())[:300]
        attempt.answer = clip(result.text.strip(), MAX_ANSWER_CHARACTERS)
        self._runs.save(self._race)
        if attempt.state == "passed" and self._turn.first_pass and self._first is None:
            self._first = attempt
            for child in self._children:
                child.cancel.cancel()

    async def _apply_the_best(self) -> Attempt | None:
        """The check runs again in the checkout: in a worktree it may have tested other files."""
        passed = [attempt for attempt in self._race.attempts if attempt.state == "passed"]
        for attempt in sorted(passed, key=lambda each: (each is not self._first, each.rank)):
            if self._turn.cancel.cancelled:
                break
            try:
                await self._runs.apply(self._race, attempt)
                problem = await self._check_again(attempt)
            except ConflictError as error:
                problem = f"you changed its files meanwhile: {error}"
            if problem is None:
                return attempt
            if not self._turn.cancel.cancelled:
                attempt.state = "rejected"
                attempt.reason = problem
            if self._race.applied:
                await self._take_back(attempt)
            self._runs.save(self._race)
        return None

    async def _check_again(self, attempt: Attempt) -> str | None:
        session = self._session
        text = f"Applied attempt {attempt.number}. Checking it here: {self._check}"
        await session.emit(Notice(escape_surrogates(text)))
        async with self._turn.cancel.scope():
            judgement = await run_check(session, self._check, session.workspace, CHECK_TIMEOUT)
            if not isinstance(judgement, Retry):
                return None
            gist = judgement.feedback.partition("\n")[0]
            return f"it passed in its worktree, but once applied, {gist}"
        return "interrupted"

    async def _take_back(self, attempt: Attempt) -> None:
        try:
            await self._runs.apply(self._race, None)
        except ConflictError as error:
            raise TreadleError(
                f"attempt {attempt.number} did not pass once applied, and its files have changed "
                f"since ({error}). /undo takes it back"
            ) from error

    def _result(self, winner: Attempt | None) -> Result[Any]:
        result: Result[Any] = Result(reason="completed", conversation=self._session.conversation)
        table = self._race.table
        if winner:
            news = f"Attempt {winner.number} is applied, and `{self._check}` passes with it."
            others = " `/best-of` shows the others." * (len(self._race.attempts) > 1)
            result.text = f"{winner.answer}\n\n{table}\n\n{news}{others}".lstrip()
            return result
        result.text = (
            f"{table}\n\nNothing was applied. The attempts are kept: `/best-of diff N` shows one, "
            "`/best-of pick N` applies it, and `/best-of drop` removes them all."
        )
        if self._turn.cancel.cancelled:
            return replace(result, reason="cancelled")
        cause, why = self._turn.budget.spent() or ("check_failed", "")
        error = f"{why}, and no attempt passed" if why else "no attempt passed"
        return replace(result, reason="limit", cause=cause, error=error)


class _Check(Goal):
    """The check, in one attempt's worktree."""

    def __init__(self, session: CodingSession, command: str, workspace: Workspace) -> None:
        self._session = session
        self._command = command
        self._workspace = workspace

    async def judge(self, result: Result[Any]) -> Judgement:
        judgement = await run_check(self._session, self._command, self._workspace, CHECK_TIMEOUT)
        failed = isinstance(judgement, Retry)
        text = "The check failed." if failed else "The check passed."
        await self._session.emit(Notice(text, agent=self._workspace.agent))
        return judgement
