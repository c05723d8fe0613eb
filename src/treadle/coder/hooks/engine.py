"""Firing an event: choosing its hooks, running them together, and gathering their answers."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext

from treadle.coder.config import still_trusted
from treadle.coder.hooks import dialect
from treadle.coder.hooks.definition import Hook
from treadle.coder.hooks.handlers import Exit, run_command, run_http, run_prompt
from treadle.coder.hooks.outcome import HookError, Outcome
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.store import Store
from treadle.coder.undo import Undo
from treadle.errors import describe_error
from treadle.llm import Json, ToolUse
from treadle.llm.text import to_json

TIMEOUTS = {"command": 600.0, "http": 600.0, "prompt": 30.0, "agent": 60.0}
MAX_IN_BACKGROUND = 32
#: How long the end of a session waits for hooks that name no timeout of their own.
EXIT_SECONDS = 5.0
#: Where formatters run. Their changes belong to the turn, and undo takes them back with it.
_TIDYING = ("PostToolUse", "Stop", "SubagentStop")


class Engine:
    def __init__(self, session: CodingSession, hooks: Sequence[Hook]) -> None:
        self.session = session
        self._hooks = hooks
        self._background: set[asyncio.Task[None]] = set()

    async def fire(
        self,
        event: str,
        fields: Json,
        *,
        subject: str | None = None,
        call: ToolUse | None = None,
        workspace: Workspace | None = None,
        environment: Json | None = None,
    ) -> Outcome:
        """Matchers are tried on the tool of `call`, or else on `subject`."""
        workspace = workspace or self.session.workspace
        outcome = Outcome()
        names = dialect.tool_names(call) if call else (subject,) if subject else ()
        chosen = self._choose(event, names, call, workspace)
        if not chosen:
            return outcome
        if call:
            fields = {"tool_name": names[0], "tool_use_id": call.id, **fields}
            fields["tool_input"] = dialect.to_hook(call, workspace)
        payload = to_json(self._common_fields(event, workspace) | fields) + b"\n"
        waited = []
        for hook in chosen:
            # A notification can decide nothing, so the question it announces need not wait for it.
            if hook.handler.background or event == "Notification":
                self._start_in_background(hook, payload, workspace)
            else:
                waited.append(hook)
        tidying = waited and event in _TIDYING
        async with self.session.get(Undo).changing() if tidying else nullcontext():
            runs = (self._run(hook, payload, workspace, environment or {}) for hook in waited)
            exits = await asyncio.gather(*runs, return_exceptions=True)
        for hook, exit in zip(waited, exits, strict=True):
            self._gather(outcome, hook, exit)
        return outcome

    async def aclose(self) -> None:
        if self._background:
            _, late = await asyncio.wait(self._background, timeout=EXIT_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def _choose(
        self, event: str, names: Sequence[str], call: ToolUse | None, workspace: Workspace
    ) -> list[Hook]:
        chosen: list[Hook] = []
        for hook in self._hooks:
            if hook.event != event or not hook.matches(*names):
                continue
            if rule := hook.condition:
                from treadle.coder.hooks.condition import covers

                if call is None or not covers(rule, call, workspace, self.session):
                    continue
            if all(hook.handler != other.handler for other in chosen):
                chosen.append(hook)
        return chosen

    def _common_fields(self, event: str, workspace: Workspace) -> Json:
        session = self.session
        child = {"agent_id": workspace.agent, "agent_type": workspace.agent_type}
        return {
            "session_id": session.id,
            "transcript_path": str(session.get(Store).path),
            "cwd": str(workspace.cwd),
            "permission_mode": dialect.MODES.get(session.mode, session.mode),
            "hook_event_name": event,
            **(child if workspace.agent else {}),
        }

    async def _run(self, hook: Hook, payload: bytes, workspace: Workspace, extra: Json) -> Exit:
        handler = hook.handler
        if not still_trusted(hook.declared):
            raise _DistrustedError("a script has changed since it was trusted; run `treadle trust`")
        seconds = EXIT_SECONDS if hook.event == "SessionEnd" else TIMEOUTS[handler.type]
        seconds = handler.timeout or seconds
        try:
            async with asyncio.timeout(seconds):
                if handler.type == "command":
                    return await run_command(self.session, hook, payload, workspace, extra)
                if handler.type == "http":
                    return await run_http(handler, payload)
                return await run_prompt(self.session, handler, payload)
        except TimeoutError:
            raise HookError(f"it did not finish in {seconds:g} s") from None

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
            elif isinstance(error, _DistrustedError):  # or editing a guard would switch it off
                outcome.questions.append(f"{failure}.")
        while outcome.messages:
            self.session.warn(outcome.messages.pop(0))

    def _start_in_background(self, hook: Hook, payload: bytes, workspace: Workspace) -> None:
        async def run() -> None:
            outcome = Outcome()
            work = self._run(hook, payload, workspace, {})
            self._gather(outcome, hook, *await asyncio.gather(work, return_exceptions=True))
            for context in outcome.context:
                self.session.note(context)

        if len(self._background) >= MAX_IN_BACKGROUND:
            self.session.warn(f"Skipped `{hook.handler.label}`: too many hooks are still running.")
            return
        self._background.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._background.discard)


class _DistrustedError(HookError):
    pass
