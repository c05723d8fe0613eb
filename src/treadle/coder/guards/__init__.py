"""The toolkit's guardrails and gates, as the `guardrails` setting asks for them."""

from collections.abc import Sequence
from functools import cached_property

from treadle.coder.session import CodingSession
from treadle.llm import Block, Message, ToolUse
from treadle.runner import Gate, Guardrail, Inbox, Verdict
from treadle.tools import RunContext, ToolOutput

NEEDS = ("skills",)
BEFORE = ("skills",)  # needed only once a turn runs


class _Guards(Guardrail, Gate):
    """Stands in for them all, so that none is imported before the first request has gone."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session

    @cached_property
    def _guardrails(self) -> list[Guardrail]:
        from treadle.coder.guards.chosen import guardrails_for

        return guardrails_for(self._session)

    async def rewrite(self, call: ToolUse, ctx: RunContext) -> ToolUse:
        for guardrail in self._guardrails:
            call = await guardrail.rewrite(call, ctx)
        return call

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        for guardrail in self._guardrails:
            if denial := await guardrail.before(call, ctx):  # none of them asks
                return denial
        return None

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str:
        advice = [await guardrail.after(call, output, ctx) for guardrail in self._guardrails]
        return "\n\n".join(filter(None, advice))

    async def refused(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str:
        advice = [await guardrail.refused(call, output, ctx) for guardrail in self._guardrails]
        return "\n\n".join(filter(None, advice))

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        from treadle.coder.todo import open_todos
        from treadle.guardrails import EmptyReply, OpenTodos, UncheckedWork, WrittenCall

        gates: list[Gate] = [EmptyReply(), WrittenCall()]
        if self._session.mode != "plan":  # where the list is the plan, and cannot be worked off
            gates.append(OpenTodos(open_todos))
        turn = self._session.turn
        # Where a command decides whether the work is done, it needs no other check.
        if "unchecked_work" in ctx.conversation.state and not (turn and turn.until):
            gates += [each for each in self._guardrails if isinstance(each, UncheckedWork)]
        for gate in gates:
            if (objection := await gate.check(reply, ctx)) or ctx.ending:
                return objection
        return None


class _TimeLimit(Inbox):
    """Tells the model of a time limit as each turn starts, so that it can plan for it."""

    async def take(self, ctx: RunContext) -> Sequence[Block]:
        seconds = ctx.budget.seconds_left
        if seconds is not None and not ctx.budget.rounds:
            ctx.note(f"You have about {seconds:,.0f} seconds for this.")
        return []


async def install(session: CodingSession) -> None:
    """Add the guardrails and gates."""
    session.parts.inboxes.append(_TimeLimit())
    guards = _Guards(session)
    session.parts.guardrails.insert(0, guards)  # every other rewrite must see the repaired call
    session.parts.gates.append(guards)
