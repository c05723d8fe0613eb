"""`--input-format stream-json`: prompts and control requests, one JSON object a line."""

import asyncio
import contextlib
import json
import sys
import threading
import uuid
from collections.abc import Callable

from treadle.coder import CodingSession
from treadle.coder.dialect import OWN_MODES, claude_arguments, own_arguments, own_blocks, tool_names
from treadle.errors import ConfigError, TreadleError
from treadle.headless.reviewer import Unattended
from treadle.llm import Block, Json, ToolUse
from treadle.mcp import McpTools
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.tools import RunContext

MAX_LINE_BYTES = 50_000_000
#: What an SDK may ask for as it starts that Treadle cannot give. Its hooks may be guards.
_NOT_OFFERED = (
    "hooks",
    "agents",
    "sdkMcpServers",
    "skills",
    "systemPrompt",
    "appendSystemPrompt",
    "jsonSchema",
)


class ClaudeInput:
    """Reads standard input while turns run. Prompts wait in a queue; requests are answered."""

    def __init__(self, session: CodingSession, write: Callable[[Json], None]) -> None:
        self._session = session
        self._write = write
        self._prompts: asyncio.Queue[list[Block] | ConfigError | None] = asyncio.Queue()
        self._awaited: dict[str, asyncio.Future[Json]] = {}
        self._reader = asyncio.create_task(self._read())

    async def next_prompt(self) -> list[Block] | None:
        """None at the end of the input. Raises `ConfigError` for a line that cannot be read."""
        prompt = await self._prompts.get()
        if isinstance(prompt, ConfigError):
            raise prompt
        return prompt

    async def ask(self, request: Json) -> Json:
        """Send the other program a control request. The answer is empty if it has left."""
        if self._reader.done():
            return {}
        request_id = str(uuid.uuid4())
        answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._awaited[request_id] = answer
        self._write({"type": "control_request", "request_id": request_id, "request": request})
        try:
            return await answer
        finally:
            del self._awaited[request_id]

    def close(self) -> None:
        """Stop reading."""
        self._reader.cancel()

    async def _read(self) -> None:
        lines = _lines()
        number = 0
        try:
            while line := await lines.get():
                number += 1
                if len(line) > MAX_LINE_BYTES:
                    raise ConfigError(f"it is over {MAX_LINE_BYTES // 10**6} MB")
                if line.strip():
                    await self._take(json.loads(line))
        except (ConfigError, ValueError, RecursionError) as error:
            self._prompts.put_nowait(ConfigError(f"line {number} of the input: {error}"))
        except (KeyError, TypeError, AttributeError):
            shape = '{"type": "user", "message": {"role": "user", "content": ...}}'
            self._prompts.put_nowait(ConfigError(f"line {number} of the input is not {shape}"))
        finally:
            self._prompts.put_nowait(None)
            for answer in self._awaited.values():
                if not answer.done():
                    answer.set_result({})

    async def _take(self, line: Json) -> None:
        if line["type"] == "user":
            self._prompts.put_nowait(own_blocks(line["message"]["content"]))
        elif line["type"] == "control_response":
            answer = self._awaited.get(line["response"]["request_id"])
            if answer and not answer.done():
                answer.set_result(dict(line["response"].get("response") or {}))
        elif line["type"] == "control_request":
            response: Json = {"subtype": "success", "response": {}}
            try:
                await self._obey(line["request"])
            except TreadleError as error:
                response = {"subtype": "error", "error": str(error)}
            response["request_id"] = line["request_id"]
            self._write({"type": "control_response", "response": response})
        elif line["type"] not in ("keep_alive", "control_cancel_request"):
            raise ConfigError(f"there is no type {line['type']!r}")

    async def _obey(self, request: Json) -> None:
        session = self._session
        match request["subtype"]:
            case "initialize":
                if wanted := [key for key in _NOT_OFFERED if request.get(key)]:
                    raise ConfigError(
                        f"Treadle does not take these from an SDK: {', '.join(wanted)}"
                    )
            case "interrupt":
                session.cancel()
            case "set_model":
                await session.set_model(request["model"] or "main")
            case "set_permission_mode" if request["mode"] in OWN_MODES.keys() - {"dontAsk"}:
                await session.set_mode(OWN_MODES[request["mode"]])
            case other:
                raise ConfigError(f"Treadle does not answer this {other} request")


class PromptTool(Reviewer):
    """`--permission-prompt-tool`: an MCP tool decides, or with `stdio` the program that ran us."""

    def __init__(self, name: str) -> None:
        self.session: CodingSession | None = None
        self.input: ClaudeInput | None = None
        self._name = name

    async def review(self, request: ReviewRequest) -> Review:
        assert self.session is not None
        call = ToolUse(request.step, request.action, request.payload)
        shown = claude_arguments(call, self.session.workspace)
        question = {"tool_name": tool_names(call.name)[0], "input": shown, "tool_use_id": call.id}
        if self._name == "stdio" and self.input:
            answer = await self.input.ask({"subtype": "can_use_tool", **question})
        else:
            answer = await self._ask_tool(self.session, question)
        if answer.get("behavior") == "deny":
            return request.deny(str(answer.get("message", "")))
        if answer.get("behavior") != "allow":
            return await Unattended().review(request)
        if (updated := answer.get("updatedInput")) and updated != shown:
            return request.edit(own_arguments(updated, call, call.input))
        return request.approve()

    async def _ask_tool(self, session: CodingSession, question: Json) -> Json:
        ctx = RunContext(session.conversation, deps=session.workspace)
        call = ToolUse("", self._name, question)
        try:
            if (found := await session.get(McpTools).resolve(call, ctx)) is None:
                raise KeyError(self._name)
            return dict(json.loads((await found[0].run(call, ctx)).text))
        except (TreadleError, KeyError, ValueError, TypeError) as error:
            session.warn(f"The permission prompt tool {self._name} gave no answer: {error}")
            return {}


def _lines() -> "asyncio.Queue[bytes]":
    """Standard input's lines, then an empty one. A thread reads them, since it may be a file."""
    lines: asyncio.Queue[bytes] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def read() -> None:
        # Not `sys.stdin`, whose lock would stop Python from exiting while this waits.
        with contextlib.suppress(RuntimeError):  # the loop has closed
            with (
                contextlib.suppress(OSError),
                open(sys.stdin.fileno(), "rb", closefd=False) as file,
            ):
                while line := file.readline(MAX_LINE_BYTES + 1):
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    return lines
