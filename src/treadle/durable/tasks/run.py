"""One worker's work on a coding task, with the same agent that people run."""

from contextlib import AsyncExitStack
from pathlib import Path, PurePath
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.checkpoint import Store, holding
from treadle.coder import CodingSession, Options, Project, open_session
from treadle.coder.sandbox import Sandbox
from treadle.coder.until import DEFAULT_ATTEMPTS
from treadle.durable.job import FILES
from treadle.durable.kinds import Outcome, stored_run
from treadle.durable.tasks.checkout import Checkout
from treadle.durable.tasks.journal import Changes, Journal, stored_changes
from treadle.durable.tasks.scratch import task_folder
from treadle.durable.tasks.task import Report, Task
from treadle.errors import ConfigError
from treadle.guardrails import is_test_file
from treadle.llm import Conversation
from treadle.review import Policy, Review, Reviewer, ReviewRequest
from treadle.runner import Result

MOVED = (
    "The work was interrupted, and goes on in a new clone at {root}. Your changes to files are "
    "there, uncommitted. Ignored and temporary files, background jobs and subagents are gone."
)


async def run_task(
    job_id: str, input: Any, store: Store, scratch: Path, unsandboxed: bool
) -> Outcome:
    try:
        task = msgspec.convert(input, Task)
    except msgspec.ValidationError as error:
        raise ConfigError(f"this is not a task: {error}") from error
    async with AsyncExitStack() as stack:
        run = await stack.enter_async_context(holding(store, job_id))
        files = await stack.enter_async_context(holding(store, FILES + job_id))
        checkout = Checkout(await stack.enter_async_context(task_folder(scratch, job_id)))
        earlier = await stored_changes(store, job_id) or Changes(task.commit)
        await checkout.create(task.repository, earlier.base, earlier.patch)
        stored = await stored_run(store, job_id)
        journal = Journal(store, run, files, checkout, stored)

        project = Project(checkout.root)
        stack.push_async_callback(project.aclose)
        project.settings.undo = replace(project.settings.undo, enabled=False)  # a throwaway clone
        reviewer = _reviewer(await store.answers(job_id), task.unattended)
        session = await open_session(project, _options(task, journal.conversation), reviewer)
        await stack.enter_async_context(session)
        if not unsandboxed:
            await require_sandbox(session)
        elif session.mode != "plan" and not await session.get(Sandbox).confines():
            session.mode = "yolo"

        if stored and stored.status in ("completed", "limit", "blocked"):
            # Its worker died on the finishing line.
            result: Result[Any] = Result(reason="completed", conversation=session.conversation)
            result.reason = stored.status
            result.text = journal.progress.text
            result.cause = stored.state.get("cause")
            result.error = stored.state.get("error")
        else:
            result = await _work(session, task, journal)
        await journal.close(result)
        report = msgspec.to_builtins(_report(journal, session.models.name))
        return Outcome(result.reason, result.cause, result.error, report, result.pending)


async def require_sandbox(session: CodingSession) -> None:
    sandbox = session.get(Sandbox)
    if not await sandbox.confines():
        why = (await sandbox.report()).text.partition("ask first: ")[2]
        raise ConfigError(
            f"no sandbox works on this worker: {why} If the machine is itself a throwaway "
            "container, start the worker with --unsandboxed."
        )


async def _work(session: CodingSession, task: Task, journal: Journal) -> Result[Any]:
    session.parts.sinks.insert(0, journal)
    session.parts.wrappers.insert(0, journal.wrap_turn)
    resumed = bool(session.conversation.messages)
    if resumed:
        session.note(MOVED.format(root=session.workspace.root))
    attempts = max(1, (task.attempts or DEFAULT_ATTEMPTS) - journal.progress.attempts)
    prompt = None if resumed else task.prompt
    return await session.prompt(prompt, until=task.check, attempts=attempts)


def _options(task: Task, conversation: Conversation | None) -> Options:
    return Options(
        model=task.model,
        max_rounds=task.max_rounds,
        max_cost=task.max_cost,
        max_tokens=task.max_tokens,
        timeout=task.timeout,
        conversation=conversation,
    )


def _reviewer(answers: list[Review], unattended: bool) -> Reviewer:
    given = {review.request_id: review for review in answers}

    def decide(request: ReviewRequest) -> Review | None:
        if unattended:
            return request.deny(f"{request.summary} Nobody is here to approve it.")
        return given.get(request.id)

    return Policy(decide)


def _report(journal: Journal, model: str | None) -> Report:
    changes = journal.changes
    progress = journal.progress
    return Report(
        base=changes.base,
        patch_base64=changes.patch_base64,
        files=changes.files,
        changed_tests=[name for name in changes.files if is_test_file(PurePath(name))],
        passed=progress.passed,
        attempts=progress.attempts,
        feedback=progress.feedback,
        text=progress.text,
        model=model,
        seconds=round(progress.seconds, 1),
    )
