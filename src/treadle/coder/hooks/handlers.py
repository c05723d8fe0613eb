"""Running one hook: a command, a prompt or an HTTP request."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from treadle.coder.hooks.definition import Handler, Hook
from treadle.coder.hooks.outcome import HookError
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.llm import Json, Message, Request
from treadle.llm.events import ignore
from treadle.llm.http import Route
from treadle.llm.text import clip
from treadle.runner.events import UsageReport
from treadle.runner.output import json_in

MAX_OUTPUT_BYTES = 10_000_000  # `updatedInput` may hold a whole file
_REDIRECTED = 'exec <"$1" 2>"$2" && shift 2 && exec "$@"'
_JUDGE = (
    "You judge an event in a coding agent's session, as the instructions say. Answer with JSON "
    'alone: {"ok": true}, or {"ok": false, "reason": "..."} to block it.'
)

#: The exit status, the output and the errors.
Exit = tuple[int, str, str]


async def run_command(
    session: CodingSession, hook: Hook, payload: bytes, workspace: Workspace, extra: Json
) -> Exit:
    """Outside the sandbox, with the user's whole environment, as they would run it themselves."""
    handler = hook.handler
    root = str(_project_dir(session, hook))
    variables = {**os.environ, "CLAUDE_PROJECT_DIR": root, "TREADLE_PROJECT_DIR": root, **extra}
    argv = [shutil.which("bash") or "/bin/sh", "-c", handler.command]
    if handler.args is not None:
        argv = [a.replace("${CLAUDE_PROJECT_DIR}", root) for a in (handler.command, *handler.args)]
    output = _Bounded()
    errors = _Bounded()
    with tempfile.TemporaryDirectory(prefix="treadle-hook-") as folder:
        stdin = Path(folder, "in")
        stderr = Path(folder, "err")
        stdin.write_bytes(payload)
        with _listening(stderr, errors):
            argv = ["/bin/sh", "-c", _REDIRECTED, "hook", str(stdin), str(stderr), *argv]
            manager = session.get(Sandbox).manager
            launch = manager.foreground(argv, workspace, variables, output.add, confined=False)
            async with launch as started:
                process = started.process
                try:
                    await process.exited.wait()
                except asyncio.CancelledError:
                    await process.stop()
                    raise
    if process.exit_code is None:
        raise HookError("it was killed")
    return process.exit_code, output.text, errors.text


def _project_dir(session: CodingSession, hook: Hook) -> Path:
    """Settings in a subfolder, such as one app of a monorepo, name their scripts from there."""
    project = session.project
    return project.cwd if Path(hook.declared.origin).parent.parent == project.cwd else project.root


async def run_prompt(session: CodingSession, handler: Handler, payload: bytes) -> Exit:
    event = clip(payload.decode(), 50_000)
    prompt = handler.prompt.replace("$ARGUMENTS", event)
    prompt = prompt if "$ARGUMENTS" in handler.prompt else f"{prompt}\n\n{event}"
    named = handler.model or ""
    # Claude's aliases, such as `haiku`, may mean nothing at the provider in use.
    provider = session.models.get(
        named if "/" in named or named in session.settings.roles else "worker"
    )
    reply = await provider.complete(Request(system=_JUDGE, messages=[Message.user(prompt)]), ignore)
    if session.turn:
        session.turn.budget.charge(reply.usage)
    total = session.turn.budget.usage if session.turn else reply.usage
    tokens = session.conversation.context_tokens
    await session.emit(UsageReport(provider.name, reply.usage, total, tokens))
    try:
        answer = json_in(reply.message.text)
        blocked = answer["ok"] is False if "ok" in answer else answer["decision"] == "block"
    except (ValueError, KeyError, TypeError):
        raise HookError(f"the model answered {clip(reply.message.text, 200)!r}") from None
    return (2, "", str(answer.get("reason", ""))) if blocked else (0, "", "")


async def run_http(handler: Handler, payload: bytes) -> Exit:
    def variable(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return os.environ.get(name, "") if name in handler.allowed_env_vars else ""

    headers = {
        name.lower(): re.sub(r"\$\{(\w+)\}|\$(\w+)", variable, value).strip()
        for name, value in handler.headers.items()
    }
    async with Route(handler.url).open(headers, payload) as response:
        if not response.ok:
            raise HookError(f"it answered {response.status}")
        return 0, (await response.read(MAX_OUTPUT_BYTES)).decode(errors="replace"), ""


class _Bounded:
    def __init__(self) -> None:
        self._data = bytearray()

    def add(self, chunk: bytes) -> None:
        self._data += chunk[: MAX_OUTPUT_BYTES - len(self._data)]

    @property
    def text(self) -> str:
        return self._data.decode(errors="replace")


@contextlib.contextmanager
def _listening(fifo: Path, into: _Bounded) -> Iterator[None]:
    """A named pipe, since a file could fill the disk and a launched command has but one output."""
    os.mkfifo(fifo, 0o600)
    descriptor = os.open(fifo, os.O_RDWR | os.O_NONBLOCK)
    loop = asyncio.get_running_loop()

    def read() -> None:
        with contextlib.suppress(BlockingIOError):
            into.add(os.read(descriptor, 1 << 20))

    loop.add_reader(descriptor, read)
    try:
        yield
    finally:
        loop.remove_reader(descriptor)
        read()
        os.close(descriptor)
