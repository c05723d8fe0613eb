"""Plan mode: telling the model about it, and the way out of it."""

from collections.abc import Sequence
from typing import Any

from treadle.coder.config import Mode
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.turn import Proceed, Turn
from treadle.llm import Block, Json, Text, ToolUse
from treadle.runner import Ask, Deny, Guardrail, Inbox, Result, Verdict
from treadle.tools import RunContext, Tool

EXIT = "exit_plan_mode"
_STATE = "plan"
_ON = "Plan mode is on: read and search, but change nothing. Commands must be read-only."
_OFF = "Plan mode is off: you may make changes now."
_PARAMETERS = {
    "type": "object",
    "properties": {"plan": {"type": "string", "description": "Markdown"}},
    "required": ["plan"],
}


class PlanMode(Guardrail, Inbox):
    """The mode can change at any time and the tool list cannot, so notes carry the news."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self.offered = session.options.interactive or session.mode == "plan"
        self.tool = Tool(
            EXIT,
            "In plan mode, present the plan for approval.",
            _PARAMETERS,
            self._exit,
            kind="switch_mode",
            title="Plan",
            shows=lambda arguments: "",
        )
        self._afterwards: Mode = "default"
        self._answer: str | None = None
        self._note_mode(session.settings.mode)
        self._note_mode(session.mode)

    async def take(self, ctx: RunContext[Workspace]) -> Sequence[Block]:
        planning = self._session.mode == "plan"
        conversation = ctx.conversation
        self._note_mode(self._session.mode)
        told = conversation.state.get(_STATE)
        if not planning:
            return [Text(_OFF, "note")] if conversation.state.pop(_STATE, None) else []
        if told and told["context"] == conversation.context:  # a summary may have lost the note
            return []
        ctx.state(_STATE)["context"] = conversation.context
        if ctx.deps.agent:
            return [Text(_ON, "note")]
        asks = self._session.options.interactive
        ending = f"call {EXIT} with it" if asks else "give it as your final answer"
        return [Text(f"{_ON} Work out a plan, then {ending}.", "note")]

    async def before(self, call: ToolUse, ctx: RunContext[Workspace]) -> Verdict:
        if call.name != EXIT:
            return None
        plan = call.input.get("plan")
        if ctx.deps.agent:
            return Deny("only the main agent presents a plan. Give your findings as your answer.")
        if self._session.mode != "plan":
            return Deny("plan mode is not on. Go ahead with the work.")
        if not isinstance(plan, str) or not plan.strip():
            return Deny("`plan` must hold the plan, in Markdown.")
        if not self._session.options.interactive:
            return None
        return Ask("Approve this plan, and leave plan mode?", "low", {"plan": plan, "flag": ""})

    async def answer_with_plan(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """With nobody to approve it, a plan that is presented ends the turn as its answer."""
        self._answer = None
        result = await proceed(turn)
        result.text = self._answer or result.text
        return result

    async def _exit(self, arguments: Json, ctx: RunContext) -> str:
        if not self._session.options.interactive:
            self._answer = arguments["plan"]
            ctx.stop("completed")
            return "The plan was handed to the user. Plan mode stays on."
        ctx.conversation.state.pop(_STATE, None)
        await self._session.set_mode(self._afterwards)
        return f"The user approved the plan. {_OFF} Carry it out."

    def _note_mode(self, mode: Mode) -> None:
        if mode != "plan":
            self._afterwards = mode
