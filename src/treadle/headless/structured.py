"""`--json-schema`: holding a turn until the model gives a value of that shape."""

from typing import Any

from jsonschema import exceptions, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from treadle.coder import CodingSession, Workspace
from treadle.coder.hooks import Hooks
from treadle.errors import ConfigError
from treadle.llm import Json, Message
from treadle.llm.text import to_json
from treadle.runner import Gate, json_in
from treadle.tools import RunContext, Tool, ToolError, ToolSource

NAME = "StructuredOutput"
MAX_CORRECTIONS = 5


class StructuredOutput(Gate, ToolSource):
    """The model gives the value to a tool, as in Claude Code, or as the text of its last reply."""

    def __init__(self, schema: Json) -> None:
        """Raises `ConfigError` unless `schema` is a JSON Schema."""
        kind = validators.validator_for(schema)
        try:
            kind.check_schema(schema)
        except exceptions.SchemaError as error:
            raise ConfigError(f"--json-schema is not a JSON Schema: {error.message}") from None
        self.values: list[Any] = []  # this turn's, the latest last
        self._schema = schema
        self._validator = kind(schema, registry=Registry())  # which fetches no `$ref`
        self._corrections = 0
        self._is_object = schema.get("type", "object") == "object"
        self._ends_turn = True
        about = "Give your final answer. Call this once, when the work is done."
        parameters = {"type": "object", "properties": {}, **schema}
        self._tool = Tool(NAME, about, parameters, self._take, kind="think", parallel=False)

    def attach(self, session: CodingSession) -> None:
        """Make the session's turns end with a value."""
        session.parts.unfiltered_tools.append(self)
        session.parts.gates.append(self)
        self._ends_turn = not session.get(Hooks).has("Stop")  # they judge a reply without calls
        conversation = session.conversation
        if conversation.system is not None and self._tool.spec not in conversation.tools:
            conversation.new_context()

    def begin(self, session: CodingSession) -> None:
        """Forget the last turn's value."""
        self.values = []
        self._corrections = 0
        session.note(self._instructions)

    async def list_tools(self, ctx: RunContext[Workspace]) -> list[Tool]:
        return [self._tool] if self._is_object and not ctx.deps.agent else []

    async def check(self, reply: Message, ctx: RunContext[Workspace]) -> str | None:
        if ctx.deps.agent or self.values:
            return None
        try:
            self._accept(json_in(reply.text))
        except ValueError as error:
            self._count_correction(str(error), ctx)
            return (
                None if ctx.ending else f"That answer is not valid: {error}. {self._instructions}"
            )
        return None

    @property
    def _instructions(self) -> str:
        if self._is_object:
            return f"Give your final answer by calling {NAME}."
        schema = to_json(self._schema).decode()
        return f"Give your final answer as one JSON value and nothing else. Its schema: {schema}"

    async def _take(self, arguments: Json, ctx: RunContext) -> str:
        try:
            self._accept(arguments)
        except ValueError as error:
            self._count_correction(str(error), ctx)
            raise ToolError(f"That does not match the schema: {error}.") from None
        if self._ends_turn:
            ctx.stop("completed")
        return "Accepted."

    def _accept(self, value: Any) -> None:
        try:
            fault = exceptions.best_match(self._validator.iter_errors(value))
        except Unresolvable as error:
            raise ConfigError(f"--json-schema refers to what it does not hold: {error}") from None
        if fault:
            raise ValueError(f"{fault.message[:500]} at {fault.json_path}")
        self.values.append(value)

    def _count_correction(self, fault: str, ctx: RunContext) -> None:
        self._corrections += 1
        if self._corrections >= MAX_CORRECTIONS:
            ctx.stop("error", "invalid_output", f"the model's answer is not valid: {fault}")
