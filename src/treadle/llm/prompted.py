"""Tools for models that have no native tool calls, or that forget to use them."""

from collections.abc import Sequence

from msgspec.structs import replace

from treadle.llm.events import Emit, Event, Notice, TextDelta
from treadle.llm.failures import REFUSES_TOOLS, ServerError
from treadle.llm.history import INTERRUPTED, NO_OUTPUT
from treadle.llm.messages import Block, Message, Text, ToolResult, ToolSpec, ToolUse
from treadle.llm.provider import ModelInfo, Provider, Reply, Request
from treadle.llm.text import to_json

# The tags are those that most open models were trained on.
INSTRUCTIONS = """\
# Tools

You can call these tools:
<tools>
{tools}
</tools>

To call one, end your reply with:
<tool_call>
{{"name": "TOOL NAME", "arguments": {{"ARGUMENT": "VALUE"}}}}
</tool_call>

Write one such block for each call, and then stop: never guess a result. Each comes back in \
<tool_response> tags. When you need no tool, just answer."""

_OPENINGS = ("<tool_call>", "<function=")


class PromptedTools:
    """Puts the tools in the prompt if the server will not take them, and finds written calls."""

    def __init__(self, provider: Provider, *, prompted: bool) -> None:
        self._provider = provider
        self._prompted = prompted

    @property
    def name(self) -> str:
        return self._provider.name

    async def info(self) -> ModelInfo:
        return await self._provider.info()

    async def complete(self, request: Request, emit: Emit) -> Reply:
        if not self._prompted:
            try:
                return await self._ask(request, request.tools, emit, invited=False)
            except ServerError as error:
                if not (request.tools and error.mentions(REFUSES_TOOLS)):
                    raise
            self._prompted = True
            await emit(
                Notice(f"{self.name} has no native tool calls, so its tools go in the prompt")
            )
        if request.settings and request.settings.tool_choice == "none":
            request = replace(request, tools=())
        return await self._ask(_in_words(request), request.tools, emit, invited=True)

    async def _ask(
        self, request: Request, tools: Sequence[ToolSpec], emit: Emit, *, invited: bool
    ) -> Reply:
        if not tools or (request.settings and request.settings.tool_choice == "none"):
            return await self._provider.complete(request, emit)
        screen = _Screen(emit)
        reply = await self._provider.complete(request, screen.emit)
        if reply.stop in ("end", "output_tokens") and not reply.message.calls:
            reply = _with_written_calls(reply, tools, invited)
        await screen.finish(reply.message.text)
        return reply


class _Screen:
    """Holds back the text from where a call seems to begin, until the reply shows what it was."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._shown = 0
        self._held = ""
        self._closed = False

    async def emit(self, event: Event) -> None:
        if type(event) is TextDelta:
            if self._closed:
                return
            if self._held or "<" in event.text:
                if not (text := self._release(self._held + event.text)):
                    return
                event = TextDelta(text)
            self._shown += len(event.text)
        elif isinstance(event, Notice) and event.kind == "retry":
            self._shown = 0
            self._held = ""
            self._closed = False
        await self._emit(event)

    async def finish(self, text: str) -> None:
        if (self._held or self._closed) and (rest := text[self._shown :]):
            await self._emit(TextDelta(rest))

    def _release(self, text: str) -> str:
        starts = [start for start in map(text.find, _OPENINGS) if start >= 0]
        self._closed = bool(starts)
        end = min(starts, default=text.rfind("<"))
        if not starts and (end < 0 or not any(o.startswith(text[end:]) for o in _OPENINGS)):
            end = len(text)
        self._held = text[end:]
        return text[:end]


def _with_written_calls(reply: Reply, tools: Sequence[ToolSpec], invited: bool) -> Reply:
    text = reply.message.text
    if '"name"' not in text and "<tool_call>" not in text and "<function" not in text:
        return reply
    from treadle.llm.written_calls import find_calls

    prose, calls = find_calls(text, {tool.name: tool for tool in tools}, invited=invited)
    if not calls:
        return reply
    blocks: list[Block] = [block for block in reply.message.blocks if not isinstance(block, Text)]
    blocks += [Text(prose, "model"), *calls] if prose else calls
    stop = "tool_use" if reply.stop == "end" else reply.stop
    return replace(reply, message=replace(reply.message, blocks=tuple(blocks)), stop=stop)


def _in_words(request: Request) -> Request:
    system = request.system
    if request.tools:
        tools = "\n".join(to_json(replace(tool, freeform=None)).decode() for tool in request.tools)
        system = f"{system}\n\n{INSTRUCTIONS.format(tools=tools)}".lstrip()
    messages: list[Message] = []
    for index, message in enumerate(request.messages):
        if message.calls or message.results:
            blocks = tuple(made for block in message.blocks for made in _block_in_words(block))
            messages.append(replace(message, blocks=blocks))
        else:
            messages.append(message)
        if message.role == "assistant" and (lost := _unanswered(request.messages, index)):
            messages.append(Message("user", (_response(INTERRUPTED),) * lost))
    # A schema for the answer would keep the model from writing a call.
    schema = None if request.tools else request.output_schema
    return replace(request, system=system, messages=messages, tools=(), output_schema=schema)


def _unanswered(messages: Sequence[Message], index: int) -> int:
    waiting = {call.id for call in messages[index].calls}
    while waiting and (index := index + 1) < len(messages) and messages[index].role == "user":
        waiting -= {result.id for result in messages[index].results}
    return len(waiting)


def _block_in_words(block: Block) -> list[Block]:
    if isinstance(block, ToolUse):
        # Spaced as in the instructions, since a model copies its own earlier calls.
        name = to_json(block.name).decode()
        arguments = to_json(block.input).decode()
        call = f'{{"name": {name}, "arguments": {arguments}}}'
        return [Text(f"\n<tool_call>\n{call}\n</tool_call>", "model")]
    if isinstance(block, ToolResult):
        output = block.output if block.output.strip() else NO_OUTPUT
        return [_response(f"Error: {output}" if block.is_error else output), *block.images]
    return [block]


def _response(output: str) -> Text:
    # Whatever a tool read must not be able to end its own result and pose as the user.
    output = output.replace("</tool_response>", "<\\/tool_response>")
    return Text(f"<tool_response>\n{output}\n</tool_response>", "note")
