"""Running one hook: a command, an HTTP request, an MCP tool, or a question for a model."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treadle.coder.agents.child_config import model_named
from treadle.coder.config import Declared
from treadle.coder.config.claude.policy import url_matches
from treadle.coder.hooks.definition import Handler, Hook
from treadle.coder.hooks.outcome import Exit, HookError
from treadle.coder.permissions import Permissions
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.llm import Conversation, Event, Json, Route
from treadle.llm.text import clip
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.runner import Runner, Sink, events, json_in
from treadle.tools import Limits, Tool, ToolError

MAX_OUTPUT_BYTES = 10_000_000  # `updatedInput` may hold a whole file
MAX_AGENT_ROUNDS = 50
_REDIRECTED = 'exec <"$1" 2>"$2" && shift 2 && exec "$@"'
_JUDGE = (
    "You judge an event in a coding agent's session, as the instructions say. Answer with JSON "
    'alone: {"ok": true}, or {"ok": false, "reason": "..."} to block it.'
)


async def run_handler(
    session: CodingSession, hook: Hook, payload: bytes, workspace: Workspace, extra: Json
) -> Exit:
    """Run a hook of any type on an event. `extra` are more variables for a command."""
    match hook.handler.type:
        case "command":
            return await run_command(
                session, hook.handler, hook.declared, payload, workspace, extra
            )
        case "http":
            return await _post(session, hook.handler, payload)
        case "mcp_tool":
            return await _call_server(session, hook.handler, payload)
    return await _ask_model(session, hook.handler, payload, workspace)


async def run_command(
    session: CodingSession,
    handler: Handler,
    declared: Declared,
    payload: bytes,
    workspace: Workspace,
    extra: Json,
) -> Exit:
    """Outside the sandbox, with the user's whole environment, as they would run it themselves."""
    own = _own_variables(session, declared)
    variables = {**os.environ, **session.settings.claude.variables, **own, **extra}
    argv = _argv(handler, declared, own)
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


def _own_variables(session: CodingSession, declared: Declared) -> dict[str, str]:
    project = session.project
    origin = Path(declared.origin)
    # Settings in a subfolder, such as one app of a monorepo, name their scripts from there.
    root = str(project.cwd if origin.parent.parent == project.cwd else project.root)
    variables = {"CLAUDE_PROJECT_DIR": root, "TREADLE_PROJECT_DIR": root, "CLAUDECODE": "1"}
    if origin.suffix == ".md":
        variables["CLAUDE_SKILL_DIR"] = str(origin.parent)
    if declared.plugin:
        declared.plugin.data.mkdir(parents=True, exist_ok=True)
        variables |= declared.plugin.variables
    return variables


def _argv(handler: Handler, declared: Declared, variables: dict[str, str]) -> list[str]:
    folders = {
        name: text for name, text in variables.items() if name.endswith(("_DIR", "_ROOT", "_DATA"))
    }
    if handler.args is not None:
        words = [_fill(word, folders) for word in (handler.command, *handler.args)]
        return declared.plugin.fill(words) if declared.plugin else words
    if "${user_config." in handler.command:
        raise HookError("a shell must not read ${user_config...}: use $CLAUDE_PLUGIN_OPTION_KEY")
    plain = {name: text for name, text in folders.items() if re.fullmatch(r"[\w/.@+-]+", text)}
    command = _fill(handler.command, plain)
    if handler.shell == "powershell":
        return ["pwsh", "-NoProfile", "-Command", command]
    return [
        shutil.which("bash") or "/bin/sh",
        "-c",
        _quote_folders(command, folders.keys() - plain.keys()),
    ]


def _quote_folders(command: str, names: set[str]) -> str:
    """Quote these variables, whose paths hold a space or the like, wherever the author did not."""
    quote = ""

    def mend(match: re.Match[str]) -> str:
        nonlocal quote
        if match[0] in ("'", '"'):
            quote = "" if quote == match[0] else quote or match[0]
        if (name := match[1] or match[2]) not in names or quote == '"':
            return match[0]
        return f'{quote}"${{{name}}}"{quote}'

    return re.sub(r"""\$\{(\w+)\}|\$(\w+)|\\.|['"]""", mend, command)


def _fill(text: str, variables: dict[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], match[0]), text)


async def _ask_model(
    session: CodingSession, handler: Handler, payload: bytes, workspace: Workspace
) -> Exit:
    """A `prompt` hook is one request. An `agent` hook may also use what needs no approval."""
    event = clip(payload.decode(), 50_000)
    prompt = handler.prompt.replace("$ARGUMENTS", event)
    prompt = prompt if "$ARGUMENTS" in handler.prompt else f"{prompt}\n\n{event}"
    kinds = ("read", "search", "execute") if handler.type == "agent" else ()
    runner = Runner(
        model_named(handler.model or "worker", session, session.models.get("worker")),
        system=_JUDGE,
        tools=[t for t in session.parts.tools if isinstance(t, Tool) and t.kind in kinds],
        guardrails=[session.get(Permissions)],
        reviewer=_Nobody(),
        sinks=[_Spending(session)],
        limits=Limits(rounds=MAX_AGENT_ROUNDS),
    )
    budget = session.turn.budget if session.turn else None
    result = await runner.run(prompt, deps=workspace, budget=budget)
    try:
        answer = json_in(result.text)
        blocked = answer["ok"] is False if "ok" in answer else answer["decision"] == "block"
    except (ValueError, KeyError, TypeError):
        raise HookError(result.error or f"the model answered {clip(result.text, 200)!r}") from None
    return (2, "", str(answer.get("reason", ""))) if blocked else (0, "", "")


class _Nobody(Reviewer):
    async def review(self, request: ReviewRequest) -> Review:
        return request.deny("a hook can do only what needs no approval.")


class _Spending(Sink):
    """Tells the session what a hook's requests cost, and nothing else of them."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if isinstance(event, events.UsageReport):
            session = self._session
            total = session.turn.budget.usage if session.turn else event.usage
            tokens = session.conversation.context_tokens
            await session.emit(events.UsageReport(event.model, event.usage, total, tokens))


async def _post(session: CodingSession, handler: Handler, payload: bytes) -> Exit:
    claude = session.settings.claude
    allowed = claude.allowed_http_hook_urls
    if allowed is not None and not any(url_matches(handler.url, each) for each in allowed):
        raise HookError("allowedHttpHookUrls does not list its address")
    outer = claude.http_hook_allowed_env_vars
    names = [name for name in handler.allowed_env_vars if outer is None or name in outer]
    variables = os.environ | claude.variables

    def variable(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return variables.get(name, "") if name in names else ""

    headers = {
        name.lower(): re.sub(r"\$\{(\w+)\}|\$(\w+)", variable, value).strip()
        for name, value in handler.headers.items()
    }
    async with Route(handler.url).open(headers, payload) as response:
        if not response.ok:
            raise HookError(f"it answered {response.status}")
        return 0, (await response.read(MAX_OUTPUT_BYTES)).decode(errors="replace"), ""


async def _call_server(session: CodingSession, handler: Handler, payload: bytes) -> Exit:
    from treadle.mcp import McpTools

    try:
        server = session.get(McpTools).servers[handler.server]
    except KeyError:
        raise HookError(f"there is no MCP server {handler.server!r}") from None
    try:
        output = await server.call_tool(
            handler.tool, _with_fields(handler.input, json.loads(payload))
        )
    except ToolError as error:
        raise HookError(str(error)) from error
    if output.is_error:
        raise HookError(clip(output.text, 500))
    return 0, output.text, ""


def _with_fields(value: Any, event: Json) -> Any:
    """`value` with each `${tool_input.file_path}` and its like filled in from the event."""

    def field(match: re.Match[str]) -> str:
        found: Any = event
        for key in match[1].split("."):
            found = found.get(key, "") if isinstance(found, dict) else ""
        return found if isinstance(found, str) else json.dumps(found)

    if isinstance(value, dict):
        return {key: _with_fields(item, event) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_fields(item, event) for item in value]
    return re.sub(r"\$\{([\w.]+)\}", field, value) if isinstance(value, str) else value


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
