"""The hooks around a session, its turns, its children and its compactions."""

import os
import shlex
import tempfile
from typing import Any

from treadle.coder.hooks.engine import Engine
from treadle.coder.hooks.outcome import Outcome
from treadle.coder.project import Workspace
from treadle.coder.shell import Shell
from treadle.coder.store import Store
from treadle.coder.turn import Proceed, Turn
from treadle.llm import Conversation, Event, Json, Message, Notice
from treadle.runner import Gate, Result, Sink, Trigger
from treadle.runner.events import Compacted
from treadle.tools import RunContext

MAX_FORCED_ROUNDS = 5
_SHELLS_OWN = ("_", "SHLVL", "PWD", "OLDPWD")


class Lifecycle(Gate, Sink):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._session = session = engine.session
        #: Why SessionStart is due. It waits for a turn, so that `doctor` runs no hook.
        self._starting: str | None = "resume" if session.conversation.messages else "startup"
        self._started = False

    async def wrap_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        session = self._session
        outcome = Outcome()
        async with turn.cancel.scope(turn.budget.seconds_left) as scope:
            if source := self._starting:
                self._starting, outcome = None, await self._start(source)
            if turn.blocks and not outcome.stop:
                prompt = Message("user", tuple(turn.blocks)).text
                outcome = await self._engine.fire("UserPromptSubmit", {"prompt": prompt})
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
        return await proceed(turn)

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        workspace: Workspace = ctx.deps
        forced = ctx.scratch.get("forced_rounds", 0)
        fields: Json = {"stop_hook_active": forced > 0, "last_assistant_message": reply.text}
        if workspace.agent:
            transcript = self._session.get(Store).child_path(workspace.agent)
            fields["agent_transcript_path"] = str(transcript)
        event = "SubagentStop" if workspace.agent else "Stop"
        outcome = await self._engine.fire(
            event, fields, subject=workspace.agent_type, workspace=workspace
        )
        if outcome.stop:
            ctx.stop("blocked", "hook", outcome.stop)
        elif outcome.objections and forced >= MAX_FORCED_ROUNDS:
            ctx.stop("blocked", "hook", f"a {event} hook still objects: {outcome.objection}")
        elif outcome.objections:
            ctx.scratch["forced_rounds"] = forced + 1
            await ctx.emit(Notice(f"A {event} hook asks for more: {outcome.objection}"))
            return f"A {event} hook says: {outcome.objection}"
        return None

    async def child_starts(self, workspace: Workspace) -> str | None:
        outcome = await self._engine.fire(
            "SubagentStart", {}, subject=workspace.agent_type, workspace=workspace
        )
        return "\n".join(outcome.context) or None

    async def before_compaction(self, trigger: Trigger, ctx: RunContext) -> None:
        kind = _compaction_kind(trigger)
        fields = {"trigger": kind, "custom_instructions": ctx.prompt if kind == "manual" else ""}
        outcome = await self._engine.fire("PreCompact", fields, subject=kind, workspace=ctx.deps)
        if refusal := outcome.stop or outcome.objection:
            ctx.stop("blocked", "hook", refusal)

    async def emit(self, event: Event, conversation: Conversation) -> None:
        if isinstance(event, Compacted) and not event.agent:
            kind = _compaction_kind(event.trigger)
            fields = {"trigger": kind, "compact_summary": event.summary}
            await self._engine.fire("PostCompact", fields, subject=kind)
            await self._start("compact")

    async def cleared(self) -> None:
        await self._end("clear")
        self._starting = "clear"

    async def aclose(self) -> None:
        await self._end("prompt_input_exit" if self._session.options.interactive else "other")
        await self._engine.aclose()

    async def _start(self, source: str) -> Outcome:
        self._started = True
        fields = {"source": source, "model": self._session.models.name}
        with tempfile.NamedTemporaryFile(prefix="treadle-env-") as file:
            environment = {"CLAUDE_ENV_FILE": file.name}
            outcome = await self._engine.fire(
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
            await self._engine.fire("SessionEnd", {"reason": reason}, subject=reason)

    async def _adopt_environment(self, script: str) -> None:
        """Later commands get what the hook's `export` lines set."""
        shell = self._session.get(Shell)
        with tempfile.NamedTemporaryFile() as before, tempfile.NamedTemporaryFile() as after:
            old, source, new = map(shlex.quote, (before.name, script, after.name))
            command = f"env -0 >{old}; . {source}; env -0 >{new}"
            await shell.run(command, self._session.workspace, sandbox=False)
            changed = set(after.read().split(b"\0")) - set(before.read().split(b"\0"))
        for entry in changed:
            name, _, value = os.fsdecode(entry).partition("=")
            if name and name not in _SHELLS_OWN:
                shell.environment[name] = value


def _compaction_kind(trigger: str) -> str:
    return "manual" if trigger == "request" else "auto"
