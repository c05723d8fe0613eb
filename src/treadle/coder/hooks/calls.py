"""The hooks around a tool call."""

import time
from contextlib import AbstractAsyncContextManager, nullcontext
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from treadle.coder import dialect
from treadle.coder.approvals import approvals_of
from treadle.coder.hooks.engine import Hooks
from treadle.coder.hooks.outcome import Outcome
from treadle.coder.project import Workspace
from treadle.llm import Json, ToolUse
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.runner import Ask, Deny, Guardrail, Verdict
from treadle.tools import RunContext, ToolOutput


class CallHooks(Guardrail):
    """PreToolUse, PostToolUse and PostToolUseFailure."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        #: By call id, for as long as the call lasts: a reviewer is not told whose call it is.
        self.contexts: WeakValueDictionary[str, RunContext] = WeakValueDictionary()
        self._outcomes: WeakKeyDictionary[RunContext, Outcome] = WeakKeyDictionary()
        self._runs: WeakKeyDictionary[RunContext, tuple[float, dict[str, bytes | None]]]
        self._runs = WeakKeyDictionary()  # when a call began, and what its files then held

    def around(
        self, call: ToolUse, ctx: RunContext[Workspace]
    ) -> AbstractAsyncContextManager[object]:
        edits = ctx.tool and ctx.tool.kind == "edit" and self._hooks.has("PostToolUse")
        paths = map(ctx.deps.resolve, ctx.tool.paths(call.input) if ctx.tool and edits else ())
        self._runs[ctx] = (
            time.monotonic(),
            {str(path): dialect.small_file(path) for path in paths},
        )
        return nullcontext()

    async def rewrite(self, call: ToolUse, ctx: RunContext[Workspace]) -> ToolUse:
        """One run of a hook gives both its rewrite and its verdict."""
        assert ctx.tool is not None
        if self._hooks.has("PreToolUse"):
            ctx.tool.check(call)
        self.contexts[call.id] = ctx
        outcome = await self._hooks.fire("PreToolUse", {}, call=call, workspace=ctx.deps)
        self._outcomes[ctx] = outcome
        if outcome.updated_input is None:
            return call
        known = ctx.tool.parameters.get("properties", {})
        return replace(
            call, input=call.input | dialect.own_arguments(outcome.updated_input, call, known)
        )

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        outcome = self._outcomes[ctx]
        for context in outcome.context:
            ctx.note(context)
        if outcome.stop:
            ctx.stop("blocked", "hook", outcome.stop)
        if outcome.stop or outcome.objections:
            return Deny(outcome.objection or outcome.stop or "")
        if outcome.questions:
            return Ask(" ".join(outcome.questions), details={"flag": ""})
        approvals_of(ctx).by_hook = outcome.allowed
        return None

    async def rewrite_output(
        self, call: ToolUse, output: ToolOutput, ctx: RunContext[Workspace]
    ) -> ToolOutput:
        """One run of a hook gives both what replaces the output and its advice."""
        began, originals = self._runs[ctx]
        fields: Json = {"duration_ms": round((time.monotonic() - began) * 1000)}
        if output.is_error:
            fields |= {"error": output.text, "is_interrupt": False}
            firing = self._hooks.fire("PostToolUseFailure", fields, call=call, workspace=ctx.deps)
        else:
            firing = self._hooks.fire(
                "PostToolUse",
                fields,
                call=call,
                output=output,
                originals=originals,
                workspace=ctx.deps,
            )
        outcome = self._outcomes[ctx] = await firing
        if outcome.stop:
            ctx.stop("blocked", "hook", outcome.stop)
        text = outcome.updated_output
        return output if text is None else replace(output, text=text)

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        outcome = self._outcomes[ctx]
        return "\n".join(f"Hook: {text}" for text in outcome.objections + outcome.context)


class ReviewHooks(Reviewer):
    """PermissionRequest, which may answer for the person, and the Notification that they must."""

    def __init__(self, hooks: Hooks, calls: CallHooks, person: Reviewer | None) -> None:
        self._hooks = hooks
        self._calls = calls
        self._person = person

    async def review(self, request: ReviewRequest) -> Review | None:
        if "question" in request.details:  # it asks for an answer, not for permission
            return await self._person.review(request) if self._person else None
        hooks = self._hooks
        call = ToolUse(request.step, request.action, request.payload)
        ctx = self._calls.contexts.get(request.step)
        workspace = ctx.deps if ctx else None
        outcome = await hooks.fire("PermissionRequest", {}, call=call, workspace=workspace)
        if outcome.stop and ctx:
            ctx.stop("blocked", "hook", outcome.stop)
        if outcome.objections or outcome.stop:
            return request.deny(outcome.objection or outcome.stop or "")
        allowed = outcome.allowed and not outcome.questions
        if allowed and outcome.updated_input:
            return request.edit(dialect.own_arguments(outcome.updated_input, call, call.input))
        if allowed:
            return request.approve()
        if hooks.session.options.interactive:
            message = f"Treadle needs your permission to use {dialect.tool_names(call.name)[0]}"
            fields = {"message": message, "notification_type": "permission_prompt"}
            await hooks.fire(
                "Notification", fields, subject="permission_prompt", workspace=workspace
            )
        return await self._person.review(request) if self._person else None
