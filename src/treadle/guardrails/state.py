"""What a guardrail remembers for the length of one run."""

from treadle.llm.messages import Json
from treadle.tools import RunContext


def run_state(ctx: RunContext, section: str) -> Json:
    """Like `ctx.state`, but empty again whenever a new run begins."""
    state = ctx.state(section)
    if state.get("run") != ctx.run_id:
        state.clear()
        state["run"] = ctx.run_id
    return state


def first_time(ctx: RunContext, what: str) -> bool:
    """True once in a run for each `what`."""
    said = run_state(ctx, "said")
    first = what not in said
    said[what] = True
    return first
