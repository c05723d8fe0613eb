"""The loop outside the loop: attempt, judge, feed back."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from msgspec.structs import replace

from treadle.errors import ConfigError, describe_error
from treadle.llm import Block, Conversation, Message, Text
from treadle.llm.text import clip
from treadle.pursue.command import CommandGoal
from treadle.pursue.goal import Done, Goal, Judgement, PredicateGoal, Retry, holds
from treadle.pursue.outcome import Attempt, Outcome, Report, Status
from treadle.runner import CancelHandle, Prompt, Result, Runner, RunOptions
from treadle.runner.run import blocks_of
from treadle.tools import Budget, Ending, Limits

AttemptFunction = Callable[[Attempt], Awaitable[Result[Any]]]
Watch = Callable[[], bool | Awaitable[bool]]

WATCH_INTERVAL = 0.1
TASK_CHARACTERS = 4000
_SHARED_OPTIONS = {"conversation", "limits", "budget", "cancel"}
_STATUS: dict[str, Status] = {"completed": "succeeded", "error": "errored", "cancelled": "errored"}


async def pursue(
    agent: Runner | AttemptFunction,
    prompt: Prompt,
    goal: Goal | str | Callable[[Result[Any]], bool | Awaitable[bool]],
    *,
    attempts: int = 5,
    fresh: bool = False,
    watch: Watch | None = None,
    on_report: Callable[[Report], object] | None = None,
    output: Any = None,
    **options: Unpack[RunOptions],
) -> Outcome:
    """Have `agent` work on `prompt` until `goal` holds: a `Goal`, a command or a predicate.

    `limits`, `budget` and `cancel` cover all attempts and checks together, while a runner's own
    limits apply to each attempt. A retry goes on in the same conversation, unless `fresh`. `watch`
    is polled during an attempt, and ends it once true; the goal still decides.
    """
    if attempts < 1:
        raise ConfigError(f"attempts must be at least 1, not {attempts}")
    task = blocks_of(prompt)
    if not task and not options.get("conversation"):
        raise ConfigError("give a prompt, or a conversation to resume")
    pursuit = _Pursuit(_as_function(agent, output, options), _as_goal(goal), watch, options)
    start = options.get("conversation")
    blocks = task
    conversation = start
    reports = list[Report]()
    while True:
        report = await pursuit.attempt(len(reports) + 1, blocks, conversation)
        reports.append(report)
        if on_report and inspect.isawaitable(told := on_report(report)):
            await told
        if ending := pursuit.ending_after(report, attempts):
            return pursuit.outcome(ending, reports)
        assert isinstance(report.judgement, Retry)
        blocks = _retry_prompt(task, report.judgement.feedback, fresh)
        conversation = start if fresh else report.result.conversation


class _Pursuit:
    def __init__(
        self, work: AttemptFunction, goal: Goal, watch: Watch | None, options: RunOptions
    ) -> None:
        self._work = work
        self._goal = goal
        self._watch = watch
        self._budget = Budget(options.get("limits") or Limits(rounds=None), options.get("budget"))
        self._cancel = options.get("cancel") or CancelHandle()
        self._armed = True  # a watcher that fired in vain must turn false before it fires again
        self._exception: Exception | None = None

    async def attempt(
        self, number: int, prompt: list[Block], conversation: Conversation | None
    ) -> Report:
        started = time.monotonic()
        cancel = CancelHandle() if self._watch else self._cancel
        if self._cancel.cancelled:
            cancel.cancel()
        watcher = self._watch and asyncio.create_task(self._watch_over(self._watch, cancel))
        try:
            result = await self._work(Attempt(number, prompt, conversation, self._budget, cancel))
        except ConfigError:
            raise
        except Exception as error:
            self._exception = error
            result = Result(reason="error", conversation=conversation or Conversation())
        finally:
            if watcher and watcher.cancel():
                await asyncio.wait([watcher])
        stopped = self._cancel.cancelled or self._exception is not None
        early = result.reason == "cancelled" and cancel.cancelled and not stopped
        judgeable = not stopped and (early or result.reason in ("completed", "limit"))
        judgement = await self._judge(result) if judgeable else None
        return Report(number, result, judgement, time.monotonic() - started, early)

    def ending_after(self, report: Report, attempts: int) -> Ending | None:
        """None means that another attempt is due."""
        result = report.result
        judgement = report.judgement
        if isinstance(judgement, Done):
            return Ending("completed")
        if self._exception:
            return Ending("error", "exception", describe_error(self._exception))
        if self._cancel.cancelled:
            return Ending("cancelled")
        if not report.ended_early and result.reason not in ("completed", "limit"):
            return Ending(result.reason, result.cause, result.error)
        spent = self._budget.spent()
        if judgement is None:
            return Ending("limit", *(spent or ("time", "reached the time limit")))
        gist = judgement.feedback.strip().partition("\n")[0]
        if spent and (report.number < attempts or result.reason == "limit"):
            return Ending("limit", spent[0], f"{spent[1]}; {gist}")
        if report.number < attempts:
            return None
        tries = f"{attempts} attempt{'s' * (attempts > 1)}"
        return Ending("limit", "check_failed", f"gave up after {tries}: {gist}")

    def outcome(self, ending: Ending, reports: list[Report]) -> Outcome:
        last = reports[-1].result
        result = replace(
            last,
            reason=ending.reason,
            cause=ending.cause,
            error=ending.detail,
            usage=self._budget.usage,
            rounds=self._budget.rounds,
            output=last.output if ending.reason == "completed" else None,
            exception=self._exception or last.exception,
        )
        return Outcome(_STATUS.get(ending.reason, "gave_up"), result, reports)

    async def _judge(self, result: Result[Any]) -> Judgement | None:
        seconds = self._budget.seconds_left
        if seconds is not None and seconds <= 0:
            return None
        try:
            async with self._cancel.scope(seconds):
                judgement = await self._goal.judge(result)
                if not isinstance(judgement, Done | Retry):
                    raise TypeError(f"a goal answers Done or Retry, not {judgement!r}")
                return judgement
        except Exception as error:
            self._exception = error
        return None

    async def _watch_over(self, watch: Watch, attempt: CancelHandle) -> None:
        """End the attempt when the watcher fires or fails, or the whole pursuit is cancelled."""
        try:
            async with self._cancel.scope():
                while True:
                    await asyncio.sleep(WATCH_INTERVAL)
                    seen = await holds(watch)
                    fires = seen and self._armed
                    self._armed = not seen
                    if fires:
                        break
        except Exception as error:
            self._exception = error
        attempt.cancel()


def _retry_prompt(task: list[Block], feedback: str, fresh: bool) -> list[Block]:
    """The task is always said again, since compaction may have dropped it from the history."""
    if fresh:
        note = f"An earlier attempt at this task fell short: {feedback}"
        return [*task, Text(f"<note>\n{note}\n</note>", "note")]
    note = f"The work is not done: {feedback}\n\nFind the cause and fix it."
    if words := Message("user", tuple(task)).text:
        note += f" The task is still:\n{clip(words, TASK_CHARACTERS)}"
    return [Text(f"<note>\n{note}\n</note>", "note")]


def _as_goal(goal: Any) -> Goal:
    if hasattr(goal, "judge"):
        return goal  # type: ignore[no-any-return]
    return PredicateGoal(goal) if callable(goal) else CommandGoal(goal)


def _as_function(
    agent: Runner | AttemptFunction, output: Any, options: RunOptions
) -> AttemptFunction:
    known = RunOptions.__optional_keys__ if isinstance(agent, Runner) else _SHARED_OPTIONS
    if unknown := options.keys() - known:
        raise TypeError(f"pursue cannot pass on: {', '.join(sorted(unknown))}")
    if not isinstance(agent, Runner):
        return agent

    async def run(attempt: Attempt) -> Result[Any]:
        own = options | RunOptions(
            conversation=attempt.conversation,
            limits=None,
            budget=attempt.budget,
            cancel=attempt.cancel,
        )
        return await agent.run(attempt.prompt, output=output, **own)

    return run
