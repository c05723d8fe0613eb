"""Hooks: the user's own commands at points of a session, in Claude Code's format."""

from treadle.coder.agents import Agents
from treadle.coder.command import Answer, Command
from treadle.coder.compaction import Compacting
from treadle.coder.hooks.calls import CallHooks, ReviewHooks
from treadle.coder.hooks.engine import Hooks
from treadle.coder.hooks.lifecycle import Lifecycle, SteeringHooks
from treadle.coder.session import CodingSession

__all__ = ["Hooks", "install"]

NEEDS = (
    "access",
    "agents",
    "compaction",
    "mcp",
    "permissions",
    "sandbox",
    "shell",
    "store",
    "undo",
)
#: Permissions must see what a hook approved. The other two are needed only once a turn runs.
BEFORE = ("mcp", "permissions", "undo")


async def install(session: CodingSession) -> None:
    """The seams are there even with no hooks in the settings: a skill may bring some mid-turn."""
    hooks = session.provide(Hooks(session))
    for declared in session.settings.hooks:
        hooks.add(declared)
    lifecycle = Lifecycle(hooks)
    calls = CallHooks(hooks)
    parts = session.parts
    parts.guardrails.append(calls)
    parts.inboxes.append(SteeringHooks(hooks))
    parts.wrappers.append(lifecycle.wrap_turn)
    parts.gates.append(lifecycle)
    parts.sinks.append(lifecycle)
    parts.on_clear.append(lifecycle.cleared)
    if session.reviewer is not None or hooks.has("PermissionRequest"):
        session.reviewer = ReviewHooks(hooks, calls, session.reviewer)
    session.get(Compacting).before.append(lifecycle.before_compaction)
    session.get(Agents).on_start.append(lifecycle.child_starts)
    session.get(Agents).equippers.append(lifecycle.equip_agent)
    session.exit_stack.push_async_callback(lifecycle.aclose)

    async def show(arguments: str) -> Answer:
        return Answer(text=hooks.report() or "No hooks are set up.")

    session.add_command(Command("hooks", "List the hooks", show, while_busy=True, doctor=True))
