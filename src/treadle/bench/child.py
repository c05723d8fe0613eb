"""The process in which a trial's agent works, or its check runs. Its home is the trial's own.

It has no keys: the process that started it answers its requests to the model.
"""

import asyncio
import contextlib
import gc
import itertools
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from treadle.bench import wire
from treadle.bench.named_tests import PASSED_FILE
from treadle.bench.task import Step
from treadle.coder import CodingSession, Options, Project, open_session
from treadle.coder.access import Access
from treadle.coder.sandbox import Sandbox
from treadle.coder.shell import Shell
from treadle.coder.store import Store
from treadle.errors import TreadleError, describe_error
from treadle.headless import Unattended
from treadle.llm import Emit, Event, ModelInfo, Provider, ProviderError, Reply, Request
from treadle.llm.text import clip
from treadle.programs import find_program
from treadle.runner import Result
from treadle.runner.events import Compacted
from treadle.session import Transcript, to_markdown
from treadle.tools import Budget, Limits

SETUP_SECONDS = 1800
MAX_PATCH_BYTES = 10_000_000
MAX_TRANSCRIPT = 2_000_000  # characters
# The agent may have committed, or changed the index, so neither is trusted.
_DIFF = """\
export GIT_INDEX_FILE="$TMPDIR/bench-index"
git read-tree {base} || exit
git add --all --ignore-errors
git diff --cached --binary --no-ext-diff --no-textconv --no-renames {base} -- >|.git/bench.patch
"""
_ALL_AS_BINARY = "mkdir -p .git/info && echo '* -diff' >|.git/info/attributes\n"


class RelayedModel(Provider):
    """Stands in for the model, and passes each request to the process that has the keys."""

    def __init__(self, name: str, writer: asyncio.StreamWriter) -> None:
        self.waiting: dict[int, asyncio.Future[wire.Answer]] = {}
        self._name = name
        self._writer = writer
        self._ids = itertools.count()

    @property
    def name(self) -> str:
        return self._name

    async def info(self) -> ModelInfo:
        return (await self._ask(None)).info or ModelInfo()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        reply = (await self._ask(request)).reply
        assert reply is not None
        return reply

    async def _ask(self, request: Request | None) -> wire.Answer:
        number = next(self._ids)
        self.waiting[number] = asyncio.get_running_loop().create_future()
        wire.send(self._writer, wire.Ask(number, request))
        try:
            answer = await self.waiting[number]
        except asyncio.CancelledError:
            wire.send(self._writer, wire.Withdraw(number))
            raise
        finally:
            del self.waiting[number]
        if answer.kind:
            raise ProviderError(answer.kind, answer.error)
        if answer.error:
            raise TreadleError(answer.error)
        return answer


async def serve(channel: socket.socket) -> None:
    """Carry out one order. If the other side goes, so does this process, with its commands."""
    reader, writer = await asyncio.open_connection(sock=channel)
    order = await wire.receive(reader, msgspec.json.Decoder(wire.Order))
    if order is None:
        return
    model = RelayedModel(order.model if isinstance(order, wire.Work) else "none/none", writer)
    work = asyncio.create_task(_carry_out(order, model, writer))
    answers = msgspec.json.Decoder(wire.Answer)
    while answer := await wire.receive(reader, answers):
        if (waiting := model.waiting.get(answer.id)) and not waiting.done():
            waiting.set_result(answer)
    work.cancel()
    await asyncio.wait([work])


async def _carry_out(order: wire.Order, model: Provider, writer: asyncio.StreamWriter) -> None:
    try:
        outcome: msgspec.Struct = await _in_session(order, model)
    except Exception as error:
        outcome = wire.Broke(describe_error(error))
    wire.send(writer, outcome)


async def _in_session(order: wire.Order, model: Provider) -> wire.Worked | wire.Graded:
    # A rule that names a link binds what it leads to, whatever wildcards are in that path.
    links = sorted((Path.home() / wire.HIDDEN).iterdir())
    options = Options(
        model=model,
        effort=order.effort if isinstance(order, wire.Work) else None,
        deny=tuple(f"read(~/{wire.HIDDEN}/{link.name})" for link in links),
    )
    project = Project(Path.home() / "project")
    try:
        async with await open_session(project, options, Unattended()) as session:
            await _require_confinement(session, [link.resolve() for link in links])
            session.get(Shell).environment |= {"PYTHONDONTWRITEBYTECODE": "1", **order.variables}
            if isinstance(order, wire.Prepare):
                return await _prepare(session, order)
            if isinstance(order, wire.Work):
                return await _work(session, order)
            return await _grade(session, order)
    finally:
        await project.aclose()


async def _require_confinement(session: CodingSession, hidden: list[Path]) -> None:
    masked = set(session.get(Access).unreadable_paths(session.workspace))
    for path in filter(Path.exists, hidden):
        if session.workspace.root.is_relative_to(path) or masked.isdisjoint([path, *path.parents]):
            raise TreadleError(
                f"{path} cannot be hidden from a trial in {Path.home()}: set TMPDIR to a plainly "
                "named folder outside it"
            )
    if not await session.get(Sandbox).confines():
        raise TreadleError("a trial needs a sandbox, and none works here: see `treadle doctor`")


async def _prepare(session: CodingSession, order: wire.Prepare) -> wire.Graded:
    run = session.get(Shell).run
    done = await run(order.command, session.workspace, timeout=SETUP_SECONDS, sandbox=False)
    return wire.Graded(exit_code=done.exit_code, timed_out=done.timed_out, output=done.output)


async def _work(session: CodingSession, order: wire.Work) -> wire.Worked:
    worked = wire.Worked(warnings=[notice.text for notice in session.take_notices()])

    def count_compactions(event: Event) -> None:
        worked.compactions += isinstance(event, Compacted) and not event.agent

    session.subscribe(count_compactions)
    budget = Budget(order.limits)
    started = time.monotonic()
    for step in order.steps:
        if step.run is not None:
            await _run_step(session, step.run)
            continue
        if spent := budget.spent():
            worked.reason = "limit"
            (worked.cause, worked.error) = spent
            break
        result = await _turn(session, step, budget)
        if result.reason != "completed":
            worked.reason = result.reason
            worked.cause = result.cause
            worked.error = result.error
            break
    worked.seconds = time.monotonic() - started
    if (path := session.get(Store).path).exists():
        worked.transcript = clip(to_markdown(Transcript(path)), MAX_TRANSCRIPT)
    return worked


async def _run_step(session: CodingSession, command: str) -> None:
    finished = await session.get(Shell).run(command, session.workspace)
    if finished.exit_code:
        said = " ".join(finished.output.split())[-300:]
        raise TreadleError(f"the task's step `{command}` exited with {finished.exit_code}: {said}")


async def _turn(session: CodingSession, step: Step, budget: Budget) -> Result[Any]:
    """A turn within what the earlier ones have left."""
    limits = budget.limits
    used = budget.usage
    seconds = budget.seconds_left
    session.limits = Limits(
        rounds=limits.rounds and limits.rounds - budget.rounds,
        seconds=seconds if seconds is None else max(seconds, 0.001),
        cost=limits.cost and limits.cost - (used.cost or 0),
        tokens=limits.tokens and limits.tokens - used.total_tokens,
    )
    result = await (session.compact() if step.prompt is None else session.prompt(step.prompt))
    budget.charge(result.usage)
    budget.rounds += result.rounds
    return result


async def _grade(session: CodingSession, order: wire.Grade) -> wire.Graded:
    try:
        graded = wire.Graded(patch=await _patch(session, order.base))
    except (TreadleError, OSError) as error:
        graded = wire.Graded(no_patch=describe_error(error))
    if order.command is None:
        return graded
    shell = session.get(Shell)
    shell.environment |= {"BENCH_CHECK": str(Path.home() / "check"), "BENCH_PYTHON": sys.executable}
    shell.environment["BENCH_GIT"] = find_program("git", [str(session.workspace.root)]) or "git"
    done = await shell.run(order.command, session.workspace, timeout=order.timeout)
    listed = session.workspace.root / PASSED_FILE
    if listed.resolve() == listed and listed.is_file() and listed.stat().st_size < MAX_PATCH_BYTES:
        with contextlib.suppress(msgspec.DecodeError):
            graded.passed = msgspec.json.decode(listed.read_bytes(), type=list[str])
    return replace(graded, exit_code=done.exit_code, timed_out=done.timed_out, output=done.output)


async def _patch(session: CodingSession, base: str) -> str:
    """A patch travels as text, so where its bytes are not UTF-8 it takes git's binary form."""
    try:
        return (await _diff(session, _DIFF.format(base=base))).decode()
    except UnicodeDecodeError:
        return (await _diff(session, _ALL_AS_BINARY + _DIFF.format(base=base))).decode()


async def _diff(session: CodingSession, script: str) -> bytes:
    """Git runs in the sandbox, since it reads what the agent wrote."""
    finished = await session.get(Shell).run(script, session.workspace)
    path = session.workspace.root / ".git/bench.patch"
    if finished.exit_code or path.resolve() != path or not path.is_file():
        raise TreadleError(f"git could not compare the files: {finished.output.strip()[-300:]}")
    if path.stat().st_size > MAX_PATCH_BYTES:
        raise TreadleError(f"the patch is over {MAX_PATCH_BYTES // 10**6} MB")
    return path.read_bytes()


def main() -> None:
    """Serve the channel that the arguments name."""
    gc.freeze()
    gc.enable()
    descriptors = [int(number) for number in sys.argv[1:]]  # the channel, then the slot's lock
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    asyncio.run(serve(socket.socket(fileno=descriptors[0])))
    gc.freeze()  # or Python searches every object again, only to exit
