"""`treadle -p` with Claude Code's input, output and exit statuses."""

import asyncio
import sys
import uuid
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder import CodingSession, Options, open_session
from treadle.errors import TreadleError, describe_error
from treadle.headless.claude_output import ClaudeOutput
from treadle.headless.output import write_json_line, write_text
from treadle.headless.reviewer import Unattended
from treadle.headless.turns import INTERRUPTED, cancel_on_signals, spell_out
from treadle.llm import Block, Conversation, Event, Json, Notice, Text
from treadle.llm.text import strip_controls, to_json
from treadle.printing import print_out, silence_what_fails
from treadle.runner import Result

if TYPE_CHECKING:
    from treadle.headless.claude_input import ClaudeInput, PromptTool
    from treadle.headless.structured import StructuredOutput


class ClaudeFormat(Struct, frozen=True, kw_only=True):
    """What Claude Code's flags say about a script's input and output."""

    output: Literal["text", "json", "stream-json"] = "text"
    stream_input: bool = False
    verbose: bool = False  # `json` is then a list of all that `stream-json` would print
    partial_messages: bool = False
    replay_user_messages: bool = False
    schema: Json | None = None
    permission_prompt_tool: str | None = None


async def run_claude_format(
    prompt: str,
    options: Options,
    form: ClaudeFormat,
    *,
    piped: str = "",
    until: str | None = None,
    attempts: int | None = None,
) -> int:
    """Run the prompt, then each one on standard input if that is a stream. Returns the status.

    It is 0 if the last turn succeeded, even with denials, and otherwise 1.
    """
    if not (options.session_id or options.resume or options.resume_latest):
        options = replace(options, session_id=str(uuid.uuid4()))
    script = _Script(form, options.session_id or "", until, attempts)
    script.signals = cancel_on_signals(lambda: script.session)
    try:
        return await script.run(prompt, piped, options)
    except (TreadleError, OSError) as error:
        problem = describe_error(error)
        print(f"treadle: {strip_controls(problem)}", file=sys.stderr)
        if form.output != "text":
            script.output.result(Result(reason="error", error=problem, conversation=Conversation()))
        return 1


class _Script:
    def __init__(
        self, form: ClaudeFormat, session_id: str, until: str | None, attempts: int | None
    ) -> None:
        self.session: CodingSession | None = None
        self.output = ClaudeOutput(session_id, self._write, partial=form.partial_messages)
        self.signals = asyncio.Event()  # set once a signal has asked for the end
        self._form = form
        self._until = until
        self._attempts = attempts
        self._held: list[Json] = []
        self._structured: StructuredOutput | None = None
        self._prompt_tool: PromptTool | None = None
        self._output_failed = False

    async def run(self, prompt: str, piped: str, options: Options) -> int:
        form = self._form
        if form.schema is not None:
            from treadle.headless.structured import StructuredOutput

            self._structured = StructuredOutput(form.schema)
        if form.permission_prompt_tool:
            from treadle.headless.claude_input import PromptTool

            self._prompt_tool = PromptTool(form.permission_prompt_tool)
        status = 0
        async with await open_session(None, options, self._prompt_tool or Unattended()) as session:
            stream = self._attach(session)
            if prompt or piped or not stream:
                status = await self._turn(session, prompt, piped, [])
            while (
                stream
                and status != INTERRUPTED
                and (blocks := await stream.next_prompt()) is not None
            ):
                text = "\n\n".join(block.text for block in blocks if isinstance(block, Text))
                if form.replay_user_messages:
                    said = {"role": "user", "content": text}
                    self.output.send("user", message=said, parent_tool_use_id=None, isReplay=True)
                others: list[Block] = [block for block in blocks if not isinstance(block, Text)]
                status = await self._turn(session, text, "", others)
        for notice in session.take_notices():  # from its closing
            write_text(notice)
        return 1 if self._output_failed else status

    def _attach(self, session: CodingSession) -> "ClaudeInput | None":
        self.session = session
        self.output.session_id = session.id
        session.subscribe(self._on_event)
        stream = None
        if self._form.stream_input:
            from treadle.headless.claude_input import ClaudeInput

            stream = ClaudeInput(session, self._write)
            session.exit_stack.callback(stream.close)
        if self._structured:
            self._structured.attach(session)
        if self._prompt_tool:
            self._prompt_tool.session = session
            self._prompt_tool.input = stream
        return stream

    async def _turn(self, session: CodingSession, text: str, piped: str, more: list[Block]) -> int:
        self.output.begin(session)
        answer = await session.interpret(text, piped=piped)
        if (turn := answer.turn) is None:
            for notice in session.take_notices():
                write_text(notice)
            said = spell_out(text.split()[0], answer)
            self.output.result(Result(reason="completed", text=said, conversation=Conversation()))
            return 0
        if self._structured:
            self._structured.begin(session)
        until = self._until or turn.until
        attempts = self._attempts or turn.attempts
        turn = replace(turn, blocks=[*turn.blocks, *more], until=until, attempts=attempts)
        result = await session.run(turn)
        fields: dict[str, Any] = {}
        if self._structured and self._structured.values:
            value = fields["structured_output"] = self._structured.values[-1]
            result = replace(result, text=to_json(value).decode())
        failed = self.output.result(result, **fields)
        return INTERRUPTED if self.signals.is_set() else int(failed)

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Notice):
            write_text(event)
        self.output.on_event(event)

    def _write(self, line: Json) -> None:
        form = self._form
        try:
            if form.output == "stream-json":
                write_json_line(to_json(line))
            elif line["type"] != "result":
                self._held += [line] if form.verbose else []
            elif form.output == "json":
                write_json_line(to_json([*self._held, line] if form.verbose else line))
            else:
                text = line["result"] if "result" in line else f"Error: {line['errors'][0]}"
                print_out(strip_controls(text))
        except OSError as error:
            self._output_failed = not isinstance(error, BrokenPipeError)
            silence_what_fails()
            if self.session:
                self.session.cancel()
