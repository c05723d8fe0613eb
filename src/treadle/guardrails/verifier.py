"""Running a check after edits, so that the model hears of a breakage while it is fresh."""

from collections.abc import Awaitable, Callable, Collection

from treadle.guardrails.edits import EDIT_TOOLS, edited_paths, is_edit
from treadle.guardrails.state import first_time, run_state
from treadle.llm.messages import Message, ToolUse
from treadle.runner import Gate, Guardrail
from treadle.tools import RunContext, ToolOutput

#: Takes the paths that were edited. Returns what is wrong, or None.
Check = Callable[[list[str], RunContext], Awaitable[str | None]]
_CODE = (
    "bash c cc cjs clj cpp cs cxx dart erl ex exs go h hpp hs ipynb java jl js jsx kt lua m mjs ml "
    "php pl py R r rb rs scala sh sql svelte swift ts tsx vue zig"
)
_CODE_SUFFIXES = frozenset(_CODE.split())


class Verifier(Guardrail):
    """Runs `check`, a shell command or a function, after the last edit of each reply.

    A command runs unconfined, in the current directory.
    """

    def __init__(self, check: str | Check, *, tools: Collection[str] = EDIT_TOOLS) -> None:
        self._check = _command(check) if isinstance(check, str) else check
        self._tools = tools

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """Run the check, unless more edits follow in the same reply."""
        if not is_edit(call, ctx, self._tools):
            return None
        state = run_state(ctx, "verifier")
        edited = state.setdefault("edited", [])
        if not output.is_error:
            edited += [path for path in edited_paths(call, ctx) or [""] if path not in edited]
        if not edited or self._more_edits_follow(call, ctx):
            return None
        state["edited"] = []
        was_failing = state.get("failing")
        problem = await self._check(list(filter(None, edited)), ctx)
        state["failing"] = bool(problem)
        if problem:
            return f"The change was made, but the check that follows edits fails: {problem}"
        return "The check that follows edits passes again." if was_failing else None

    refused = after

    def _more_edits_follow(self, call: ToolUse, ctx: RunContext) -> bool:
        conversation = ctx.conversation
        pending = [c for c in conversation.open_calls if c.id not in conversation.progress]
        names = {*self._tools, call.name}
        return any(other.name in names and other.id != call.id for other in pending)


class UncheckedWork(Guardrail, Gate):
    """Objects once in a run to finishing if code was changed, and nothing was run afterwards.

    Give the same object as a guardrail and as a gate. It goes by the kinds that tools declare.
    """

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> None:
        """Note a change to code, or that something has run since."""
        kind = ctx.tool.kind if ctx.tool else None
        if kind in ("execute", "delegate"):  # even if it was denied, the model has tried
            run_state(ctx, "unchecked_work").pop("changed", None)
        elif kind == "edit" and not output.is_error:
            paths = edited_paths(call, ctx)
            if code := [path for path in paths if path.rpartition(".")[2] in _CODE_SUFFIXES]:
                run_state(ctx, "unchecked_work")["changed"] = code[0]

    refused = after

    async def check(self, reply: Message, ctx: RunContext) -> str | None:
        """The objection, if one is due."""
        if "unchecked_work" not in ctx.conversation.state:
            return None
        changed = run_state(ctx, "unchecked_work").get("changed")
        if (
            not changed
            or ctx.budget.nearly_spent()
            or ctx.budget.spent()
            or not first_time(ctx, "unchecked_work")
        ):
            return None
        return (
            f"You changed {changed}, and have run nothing since. Run the tests or the program if "
            "you can, and check the result against the task. Then give your whole answer again."
        )


def _command(command: str) -> Check:
    from treadle.pursue import CommandGoal, Retry

    goal = CommandGoal(command, timeout=120)

    async def check(paths: list[str], ctx: RunContext) -> str | None:
        judgement = await goal.judge()
        return judgement.feedback if isinstance(judgement, Retry) else None

    return check
