"""The hooks around a session, its turns and prompts, its children and its compactions."""

import os
import shlex
from typing import Any

from msgspec.structs import replace

from treadle.coder.agents import Definition
from treadle.coder.hooks.engine import Hooks
from treadle.coder.hooks.outcome import Outcome
from treadle.coder.project import Workspace
from treadle.coder.shell import Shell
from treadle.coder.turn import Proceed, Turn
from treadle.llm import Block, Conversation, Event, Json, Message, Notice, new_id
from treadle.runner import Gate, Inbox, Result, Sink, Trigger
from treadle.runner.events import Compacted, UsageReport
from treadle.tools import RunContext

MAX_FORCED_ROUNDS = 8
_SHELLS_OWN = ("_", "SHLVL", "PWD", "OLDPWD")


class Lifecycle(Gate, Sink):
    """Every event but those of a tool call. Its methods are seams of the session."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._session = session = hooks.session
        #: Why SessionStart is due. It waits for a turn, so that `doctor` runs no hook.
        self._starting: str | None = "resume" if session.conversation.messages else "startup"
        self._started = False

    async def wrap_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        session = self._session
        outcome = Outcome()
        self._hooks.prompt_id = new_id("prompt")
        async with turn.cancel.scope(turn.budget.seconds_left) as scope:
            if source := self._starting:
                self._starting, outcome = None, await self._start(source)
            if turn.blocks and not outcome.stop:
                prompt = Message("user", tuple(turn.blocks)).text
                if turn.command:  # hooks know a command by its slash, but a guard must see all
                    prompt = f"{turn.command}\n\n{prompt}"
                outcome = await self._hooks.fire("UserPromptSubmit", {"prompt": prompt})
        conversation = session.conversation
        # A run would store the prompt, and the next turn would send it with no hook's consent.
        if scope.expired() and turn.cancel.cancelled:
            return Result(reason="cancelled", conversation=conversation)
        if scope.expired():
            late = "reached the time limit while a hook ran"
            return Result(reason="limit", cause="time", error=late, conversation=conversation)
        if refusal := outcome.stop or outcome.objection:
            return Result(reason="blocked", cause="hook", error=refusal, conversation=conversation)
        for context in outcome.context:
            session.note(context)
        result = await proceed(turn)
        if result.reason == "error":
            fields = {"error": result.cause, "error_details": result.error}
            await self._hooks.fire("StopFailure", fields, subject=result.cause)
        return result

    async def check(self, reply: Message, ctx: RunContext[Workspace]) -> str | None:
        workspace = ctx.deps
        forced = ctx.scratch.get("forced_rounds", 0)
        fields: Json = {"stop_hook_active": forced > 0, "last_assistant_message": reply.text}
        if any(message.results for message in ctx.conversation.messages[-2:]):
            forced = 0  # the model has been at work, so the hook is not just repeating itself
        event = "SubagentStop" if workspace.agent else "Stop"
        if workspace.agent and self._hooks.has(event):
            fields["agent_transcript_path"] = self._hooks.transcript(ctx.conversation, workspace)
        subject = workspace.agent_type if workspace.agent else None
        outcome = await self._hooks.fire(event, fields, subject=subject, workspace=workspace)
        if outcome.stop:
            ctx.stop("blocked", "hook", outcome.stop)
        elif outcome.objections and forced >= self._max_forced_rounds():
            ctx.stop("blocked", "hook", f"a {event} hook still objects: {outcome.objection}")
        elif outcome.objections:
            ctx.scratch["forced_rounds"] = forced + 1
            await ctx.emit(Notice(f"A {event} hook asks for more: {outcome.objection}"))
            return f"A {event} hook says: {outcome.objection}"
        return None

    async def equip_agent(self, definition: Definition, workspace: Workspace) -> None:
        if (declared := definition.declared) and "hooks" in declared.value:
            own = replace(declared, value=declared.value["hooks"])
            self._hooks.add(own, passing=True, agent=workspace.agent or "")

    async def child_starts(self, workspace: Workspace) -> str | None:
        outcome = await self._hooks.fire(
            "SubagentStart", {}, subject=workspace.agent_type, workspace=workspace
        )
        return "\n".join(outcome.context) or None

    async def before_compaction(self, trigger: Trigger, ctx: RunContext[Workspace]) -> None:
        kind = _compaction_kind(trigger)
        fields = {"trigger": kind, "custom_instructions": ctx.prompt if kind == "manual" else ""}
        outcome = await self._hooks.fire("PreCompact", fields, subject=kind, workspace=ctx.deps)
        if refusal := outcome.stop or outcome.objection:
            ctx.stop("blocked", "hook", refusal)

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if isinstance(event, UsageReport) and not event.agent:
            self._hooks.latest_usage = event.usage
        elif isinstance(event, Compacted) and not event.agent:
            kind = _compaction_kind(event.trigger)
            fields = {"trigger": kind, "compact_summary": event.summary}
            await self._hooks.fire("PostCompact", fields, subject=kind)
            await self._start("compact")

    async def cleared(self) -> None:
        await self._end("clear")
        self._hooks.drop_passing()
        self._starting = "clear"

    async def aclose(self) -> None:
        await self._end("prompt_input_exit" if self._session.options.interactive else "other")
        await self._hooks.aclose()

    def _max_forced_rounds(self) -> int:
        variables = os.environ | self._session.settings.claude.variables
        cap = variables.get("CLAUDE_CODE_STOP_HOOK_BLOCK_CAP", "")
        return int(cap) if cap.isdecimal() and int(cap) else MAX_FORCED_ROUNDS

    async def _start(self, source: str) -> Outcome:
        self._started = True
        if not self._hooks.has("SessionStart"):
            return Outcome()
        import tempfile

        fields = {"source": source, "model": self._session.models.name}
        with tempfile.NamedTemporaryFile(prefix="treadle-env-") as file:
            environment = {"CLAUDE_ENV_FILE": file.name}
            outcome = await self._hooks.fire(
                "SessionStart", fields, subject=source, environment=environment
            )
            if os.path.getsize(file.name):
                await self._adopt_environment(file.name)
        for context in outcome.context:
            self._session.note(context)
        for objection in outcome.objections:  # a start cannot be blocked
            self._session.warn(objection)
        return Outcome(stop=outcome.stop)

    async def _end(self, reason: str) -> None:
        if self._started:
            self._started = False
            await self._hooks.fire("SessionEnd", {"reason": reason}, subject=reason)

    async def _adopt_environment(self, script: str) -> None:
        """Later commands get the variables that the hook exports, and the functions it defines."""
        import tempfile

        shell = self._session.get(Shell)
        with tempfile.NamedTemporaryFile() as before, tempfile.NamedTemporaryFile() as after:
            old, source, new = map(shlex.quote, (before.name, script, after.name))
            functions = 'for name in $(compgen -A function); do export -f "$name"; done'
            command = f"env -0 >{old}; . {source}; {functions}; env -0 >{new}"
            await shell.run(command, self._session.workspace, sandbox=False)
            changed = set(after.read().split(b"\0")) - set(before.read().split(b"\0"))
        for entry in changed:
            name, _, value = os.fsdecode(entry).partition("=")
            if name and name not in _SHELLS_OWN:
                shell.environment[name] = value


def _compaction_kind(trigger: str) -> str:
    return "manual" if trigger == "request" else "auto"


class SteeringHooks(Inbox):
    """UserPromptSubmit, for what the person says while a turn runs.

    It comes before the session's steering among the inboxes, and so takes those messages first.
    """

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._steering = hooks.session.steering

    def expecting(self, ctx: RunContext[Workspace]) -> bool:
        listens = not ctx.deps.agent and self._hooks.has("UserPromptSubmit")
        return listens and self._steering.expecting(ctx)

    async def take(self, ctx: RunContext) -> list[Block]:
        passed: list[Block] = []
        steering = self._steering
        while self.expecting(ctx):
            # They wait there until the hook has answered, so that a cancel gives them back.
            steering.send(*(blocks := steering.drain()))
            fields = {"prompt": Message("user", tuple(blocks)).text}
            outcome = await self._hooks.fire("UserPromptSubmit", fields)
            waiting = steering.drain()
            if waiting[: len(blocks)] != blocks:  # the person took them back
                steering.send(*waiting)
                continue
            steering.send(*waiting[len(blocks) :])
            if outcome.stop:
                ctx.stop("blocked", "hook", outcome.stop)
            elif outcome.objections:
                self._hooks.session.warn(f"Your message was not sent: {outcome.objection}")
            else:
                passed += blocks
                for context in outcome.context:
                    ctx.note(context)
        return passed
