"""One trial: a model works on a task in a scratch repository, and then the work is checked."""

import asyncio
import os
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from treadle.bench import repository, wire
from treadle.bench.home import furnish
from treadle.bench.relay import Meter, run_child
from treadle.bench.slots import Slot, take_slot
from treadle.bench.task import Check, Checkout, Task, write_files
from treadle.coder.config import Settings, load_settings
from treadle.errors import ConfigError, TreadleError, describe_error
from treadle.llm import Effort, Models, Provider, Usage
from treadle.tools import Limits

JOB_VERSION = 1
#: `error` is the set-up's fault, not the model's. `unchecked` is a patch for others to grade.
Status = Literal["passed", "failed", "unchecked", "error"]


class Job(Struct, frozen=True, kw_only=True):
    """All that another machine needs. It holds no key, and no reference solution."""

    version: int = JOB_VERSION
    task: Task
    model: str | None  # None checks the files as they are
    limits: Limits = Limits()
    effort: Effort | None = None
    hidden: list[str] = []  # what the agent must not read, beside what every machine hides


class Trial(Struct, kw_only=True):
    """The verdict on one trial, and what it took."""

    status: Status
    detail: str = ""  # why it did not pass
    cause: str | None = None  # of the agent's end, if it did not simply finish
    seconds: float = 0  # that the agent worked
    usage: Usage = Usage()
    requests: int = 0
    peak_context: int = 0  # tokens
    compactions: int = 0


class Outcome(Struct):
    """A trial with all that it left behind."""

    trial: Trial
    transcript: str = ""
    patch: str = ""
    check_output: str = ""
    warnings: list[str] = []
    passed: list[str] = []  # the names of tests, if the check lists them


async def run_job(input: dict[str, Any]) -> dict[str, Any]:
    """`run_trial` for a worker: a `Job` and an `Outcome`, both as JSON data."""
    if (version := input.get("version")) != JOB_VERSION:
        raise ConfigError(
            f"this trial has format {version}, but this Treadle reads {JOB_VERSION}: "
            "run the same release on every machine"
        )
    result: dict[str, Any] = msgspec.to_builtins(await run_trial(msgspec.convert(input, Job)))
    return result


async def run_trial(job: Job) -> Outcome:
    """Whatever goes wrong is an outcome. The model is reached as this machine's settings say."""
    outcome = Outcome(Trial(status="error"))
    meter = None
    try:
        settings = load_settings(Path.cwd())
        meter = None if job.model is None else Meter(connect_model(job.model, settings))
        await _run(job, settings, meter, outcome)
    except (TreadleError, OSError) as error:
        outcome.trial.status = "error"
        outcome.trial.detail = describe_error(error)
    if meter:
        trial = outcome.trial
        trial.usage = meter.usage
        trial.requests = meter.replies
        trial.peak_context = meter.peak_context
    return outcome


def connect_model(name: str, settings: Settings) -> Provider:
    """A model or a role, without the fallbacks that would let another model answer for it."""
    if name == "main" and not settings.model:
        raise ConfigError("`main` stands for the `model` in your settings, but they have none")
    models = Models(
        settings.model or name,
        roles=settings.roles,
        providers=settings.providers,
        models=settings.models,
    )
    return models.get(name)


async def _run(job: Job, settings: Settings, meter: Meter | None, outcome: Outcome) -> None:
    task = job.task
    check = job.task.check
    stopped = ""
    async with take_slot() as slot:
        environment = await furnish(slot, job.hidden, settings)
        base = await repository.create(task, slot.project, environment)
        variables = await _set_up(task.checkout, slot, environment)
        if meter:
            order = wire.Work(meter.provider.name, task.steps, job.limits, job.effort, variables)
            worked = await run_child(order, slot, environment, meter)
            assert isinstance(worked, wire.Worked)
            stopped = _note_work(worked, meter, outcome)
        # Only now, with the agent gone, and in a place that no sandbox can write.
        if check:
            await asyncio.to_thread(write_files, check.files, slot.home / "check")
        command, timeout = (check.command, check.timeout) if check else (None, 0)
        grade = wire.Grade(base, command, timeout, variables)
        graded = await run_child(grade, slot, environment, None)
    assert isinstance(graded, wire.Graded)
    outcome.patch = graded.patch
    outcome.check_output = graded.output
    outcome.passed = graded.passed
    fault = _check_fault(check, graded) if check else _patch_fault(graded)
    outcome.trial.status = "failed" if fault else "passed" if check else "unchecked"
    outcome.trial.detail = "; ".join(filter(None, [fault, stopped])) if fault else ""


async def _set_up(
    checkout: Checkout | None, slot: Slot, environment: dict[str, str]
) -> dict[str, str]:
    """Run the set-up command, if there is one. Returns the variables that later commands need."""
    if checkout is None or checkout.setup is None:
        return {}
    if checkout.setup:
        # With the user's own home, where their installers keep settings and caches.
        personal = {k: v for k, v in os.environ.items() if k == "HOME" or k.startswith("XDG_")}
        order = wire.Prepare(checkout.setup, personal | checkout.variables)
        done = await run_child(order, slot, environment, None)
        assert isinstance(done, wire.Graded)
        if done.exit_code:
            how = "timed out" if done.timed_out else f"exited with {done.exit_code}"
            raise TreadleError(f"the set-up command {how}: {' '.join(done.output.split())[-600:]}")
        await repository.exclude_untracked(slot.project, environment)
    # Only for confined commands: the agent can write in these folders.
    programs = [str(slot.project / name) for name in (".venv/bin", "node_modules/.bin")]
    variables = {"PATH": os.pathsep.join([*programs, environment["PATH"]])}
    if not checkout.setup and (slot.project / "src").is_dir():  # nothing has installed it
        variables["PYTHONPATH"] = str(slot.project / "src")
    return variables


def _note_work(worked: wire.Worked, meter: Meter, outcome: Outcome) -> str:
    """Why the agent stopped early, if it did. Raises if the model never had a fair try."""
    trial = outcome.trial
    outcome.transcript = worked.transcript
    outcome.warnings = worked.warnings
    trial.cause = worked.cause
    trial.seconds = worked.seconds
    trial.compactions = worked.compactions
    if worked.reason == "error" and worked.cause != "overflow":
        raise TreadleError(worked.error)
    if worked.cause == "time" and (meter.retrying or not meter.replies):
        trial.cause = "no_answer"
        raise TreadleError(f"time ran out with no answer from the model. {meter.retrying}".strip())
    return f"the agent stopped: {worked.error}" if worked.error else ""


def _check_fault(check: Check, graded: wire.Graded) -> str:
    if graded.timed_out:
        return f"the check took over {check.timeout:g} s"
    if graded.exit_code:
        return f"the check exited with {graded.exit_code}"
    return "" if check.expect in graded.output else f"the check did not print {check.expect!r}"


def _patch_fault(graded: wire.Graded) -> str:
    return graded.no_patch or ("" if graded.patch else "no file was changed")
