"""Firing an event: choosing its hooks, running them together, and gathering their answers."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.coder import dialect
from treadle.coder.config import Declared, still_trusted
from treadle.coder.hooks.definition import GUARDING, Declarations, Hook
from treadle.coder.hooks.outcome import Exit, HookError, Outcome
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.store import Store
from treadle.coder.undo import Undo
from treadle.errors import describe_error
from treadle.llm import Conversation, Json, Text, ToolUse, Usage
from treadle.llm.text import to_json
from treadle.tools import ToolOutput

if TYPE_CHECKING:
    from treadle.coder.dialect.transcript import HookTranscript

TIMEOUTS = {"command": 600.0, "http": 600.0, "mcp_tool": 600.0, "prompt": 30.0, "agent": 60.0}
MAX_IN_BACKGROUND = 32
#: How long the end of a session waits for hooks that name no timeout of their own.
EXIT_SECONDS = 5.0
#: Where formatters run. Their changes belong to the turn, and undo takes them back with it.
_TIDYING = ("PostToolUse", "Stop", "SubagentStop")


class Hooks:
    """A session's hooks: those of the settings, and those that skills and agents bring."""

    def __init__(self, session: CodingSession) -> None:
        self.session = session
        self.latest_usage = Usage()  # of the main agent's latest request
        self.prompt_id = ""  # of the turn that runs, or ran last
        self._hooks: list[Hook] = []
        self._skipped: list[str] = []
        self._spent: list[Hook] = []  # marked `once`, and run
        self._transcripts: dict[str | None, HookTranscript] = {}
        self._background: set[asyncio.Task[None]] = set()

    def add(self, declared: Declared, *, passing: bool = False, agent: str | None = None) -> None:
        """Add a `hooks` object. Raises `ConfigError` for a mistake in a hook that could block.

        `passing` hooks end with the context. With `agent` they are only for that child, or if it
        is empty, only for the main agent.
        """
        if passing and not declared.managed and (ban := self.session.settings.bans.hooks):
            self._skip(f"the hooks in {declared.origin}: {ban} turned hooks off")
            return
        read = Declarations(declared)
        for hook in read.hooks:
            event = "SubagentStop" if agent and hook.event == "Stop" else hook.event
            hook = replace(hook, event=event, passing=passing, agent=agent)
            if not declared.trusted and event not in ("PreToolUse", "PermissionRequest"):
                self._skip(f"the {event} hook in {declared.origin}: see `treadle trust`")
            elif hook not in self._hooks and hook not in self._spent:
                self._hooks.append(hook)
        for mistake in read.mistakes:
            self._skip(f"a hook in {mistake}")
        self._skipped += (f"Skipped {reason}." for reason in read.unsupported)

    def drop_passing(self) -> None:
        """Forget the hooks that skills brought."""
        self._hooks = [hook for hook in self._hooks if not hook.passing or hook.agent is not None]

    def has(self, event: str) -> bool:
        """Whether any hook waits for this event."""
        return any(hook.event == event for hook in self._hooks)

    def report(self) -> str:
        """The hooks, and what was skipped, for a person."""
        lines = [
            f"{hook.event}{f' [{hook.matcher}]' if hook.matcher else ''}: "
            f"{hook.handler.label} ({hook.declared.origin})"
            for hook in self._hooks
        ]
        return "\n".join(dict.fromkeys(lines + self._skipped))

    async def fire(
        self,
        event: str,
        fields: Json,
        *,
        subject: str | None = None,
        call: ToolUse | None = None,
        output: ToolOutput | None = None,
        originals: Mapping[str, bytes | None] | None = None,
        workspace: Workspace | None = None,
        environment: Json | None = None,
    ) -> Outcome:
        """Run an event's hooks. Matchers are tried on the tool of `call`, or else on `subject`.

        `originals` has what each file that the call changed held before, by its path.
        """
        outcome = Outcome()
        if not self.has(event):
            return outcome
        workspace = workspace or self.session.workspace
        tool = self.session.parts.find_tool(call.name) if call else None
        names = dialect.tool_names(call.name, tool) if call else (subject,) if subject else ()
        if not (chosen := self._choose(event, names, call, workspace)):
            return outcome
        fields = self.common_fields(workspace) | {"hook_event_name": event} | fields
        if self.session.models.name:
            model = self.session.models.get()
            window = {"context_window_size": (await model.info()).context_window}
            fields = {"model": dialect.claude_model(model.name), "context_window": window} | fields
        if call is None:
            await self._run_all(chosen, fields, workspace, environment or {}, outcome)
            return outcome
        inputs = dialect.hook_inputs(call, tool, workspace)
        all_allowed = True
        for arguments in inputs:
            about = {"tool_name": names[0], "tool_use_id": call.id, "tool_input": arguments}
            if output:
                about["tool_response"] = dialect.tool_response(
                    call, arguments, output, originals or {}
                )
            outcome.allowed = False
            await self._run_all(chosen, fields | about, workspace, {}, outcome)
            all_allowed = all_allowed and outcome.allowed
        outcome.allowed = all_allowed
        if outcome.updated_input not in (None, *inputs) and len(inputs) > 1:
            outcome.objections.append("A hook changes this call, so make one change to a call.")
        if len(inputs) > 1:
            outcome.updated_input = None
        return outcome

    def common_fields(self, workspace: Workspace) -> Json:
        """What every hook is told. It brings the transcript up to date."""
        session = self.session
        optional = {
            "prompt_id": self.prompt_id,
            "agent_id": workspace.agent,
            "agent_type": workspace.agent_type,
        }
        return {
            "session_id": session.id,
            "transcript_path": self.transcript(session.conversation, session.workspace),
            "cwd": str(workspace.cwd),
            "permission_mode": dialect.CLAUDE_MODES.get(session.mode, session.mode),
            **({"effort": {"level": session.effort}} if session.effort else {}),
            **{key: value for key, value in optional.items() if value},
        }

    def transcript(self, conversation: Conversation, workspace: Workspace) -> str:
        """The path of an agent's conversation, written out in Claude Code's format."""
        from treadle.coder.dialect.transcript import HookTranscript

        if workspace.agent not in self._transcripts:
            folder = self.session.get(Store).folder / "for-hooks"
            path = folder / f"{workspace.agent or self.session.id}.jsonl"
            self._transcripts[workspace.agent] = HookTranscript(path, self.session.id)
        transcript = self._transcripts[workspace.agent]
        try:
            transcript.update(conversation, workspace, self.latest_usage)
        except OSError as error:  # a guard must still run
            self.session.warn(f"The transcript for hooks is out of date: {describe_error(error)}")
        return str(transcript.path)

    async def aclose(self) -> None:
        """Give background hooks a moment, and then stop them."""
        if self._background:
            _, late = await asyncio.wait(self._background, timeout=EXIT_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def _skip(self, what: str) -> None:
        if (line := f"Skipped {what}") not in self._skipped:
            self._skipped.append(line)
            self.session.warn(line)

    def _choose(
        self, event: str, names: Sequence[str], call: ToolUse | None, workspace: Workspace
    ) -> list[Hook]:
        chosen: list[Hook] = []
        for hook in self._hooks:
            if hook.event != event or hook.agent not in (None, workspace.agent or ""):
                continue
            if not hook.matches(*names):
                continue
            if rule := hook.condition:
                from treadle.coder.hooks.condition import covers

                if call is None or not covers(rule, call, workspace, self.session):
                    continue
            if not any(_is_duplicate(hook, other) for other in chosen):
                chosen.append(hook)
        return chosen

    async def _run_all(
        self, hooks: list[Hook], fields: Json, workspace: Workspace, extra: Json, outcome: Outcome
    ) -> None:
        payload = to_json(fields) + b"\n"
        waited = []
        for hook in hooks:
            handler = hook.handler
            # A notification can decide nothing, so the question it announces need not wait for it.
            if handler.background or handler.async_rewake or hook.event == "Notification":
                self._start_in_background(hook, payload, workspace)
            else:
                waited.append(hook)
        changes = any(hook.event in _TIDYING or hook.handler.type == "agent" for hook in waited)
        recorded = changes and self.session.busy
        async with self.session.get(Undo).changing() if recorded else nullcontext():
            runs = (self._run(hook, payload, workspace, extra) for hook in waited)
            exits = await asyncio.gather(*runs, return_exceptions=True)
        for hook, exit in zip(waited, exits, strict=True):
            self._gather(outcome, hook, exit)

    async def _run(self, hook: Hook, payload: bytes, workspace: Workspace, extra: Json) -> Exit:
        from treadle.coder.hooks.handlers import run_handler

        if not hook.declared.trusted:
            raise _DistrustedError(f"{hook.declared.origin} is not trusted; run `treadle trust`")
        if not still_trusted(hook.declared):
            raise _DistrustedError("a script has changed since it was trusted; run `treadle trust`")
        seconds = EXIT_SECONDS if hook.event == "SessionEnd" else TIMEOUTS[hook.handler.type]
        seconds = hook.handler.timeout or seconds
        try:
            async with asyncio.timeout(seconds):
                exit = await run_handler(self.session, hook, payload, workspace, extra)
        except TimeoutError:
            raise HookError(f"it did not finish in {seconds:g} s") from None
        if hook.handler.once and hook.passing and exit[0] == 0 and hook in self._hooks:
            self._hooks.remove(hook)
            self._spent.append(hook)
        return exit

    def _gather(self, outcome: Outcome, hook: Hook, exit: Exit | BaseException) -> None:
        try:
            if isinstance(exit, BaseException):
                raise exit
            outcome.add_exit(hook.event, *exit)
        except Exception as error:
            reason = str(error) if isinstance(error, HookError) else describe_error(error)
            failure = f"The {hook.event} hook `{hook.handler.label}` failed: {reason}"
            outcome.messages.append(failure)
            if hook.handler.on_failure == "block":
                outcome.objections.append(failure)
            elif isinstance(error, _DistrustedError) and hook.event in GUARDING:
                outcome.questions.append(f"{failure}.")  # or editing a guard would switch it off
        while outcome.messages:
            self.session.warn(outcome.messages.pop(0))

    def _start_in_background(self, hook: Hook, payload: bytes, workspace: Workspace) -> None:
        async def run() -> None:
            outcome = Outcome()
            work = self._run(hook, payload, workspace, {})
            self._gather(outcome, hook, *await asyncio.gather(work, return_exceptions=True))
            for context in outcome.context:
                self.session.note(context)
            if hook.handler.async_rewake and outcome.objections:
                heading = hook.handler.rewake_message or f"A {hook.event} hook says:"
                self.session.steer(Text(f"<note>\n{heading}\n{outcome.objection}\n</note>", "note"))

        if len(self._background) >= MAX_IN_BACKGROUND:
            self.session.warn(f"Skipped `{hook.handler.label}`: too many hooks are still running.")
            return
        self._background.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._background.discard)


def _is_duplicate(hook: Hook, other: Hook) -> bool:
    """The same words in two plugins or skills name different scripts."""
    same_home = hook.declared.plugin is other.declared.plugin and not (
        hook.passing or other.passing
    )
    return hook.handler == other.handler and (same_home or hook.declared == other.declared)


class _DistrustedError(HookError):
    pass
