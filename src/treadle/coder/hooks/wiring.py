"""Connecting a session's hooks to its seams."""

from treadle.coder.agents import Agents
from treadle.coder.compaction import Compacting
from treadle.coder.hooks.calls import CallHooks, ReviewHooks
from treadle.coder.hooks.definition import Declarations
from treadle.coder.hooks.engine import Engine
from treadle.coder.hooks.lifecycle import Lifecycle
from treadle.coder.hooks.steering import SteeringHooks
from treadle.coder.session import CodingSession


def wire(session: CodingSession) -> str:
    """Returns the list of hooks, for a person."""
    declared = Declarations(session.settings.hooks)
    mistakes = [f"Skipped a hook in {mistake}" for mistake in declared.mistakes]
    for mistake in mistakes:
        session.warn(mistake)
    engine = Engine(session, declared.hooks)
    hooks = declared.hooks
    lifecycle = Lifecycle(engine)
    parts = session.parts
    parts.guardrails.append(calls := CallHooks(engine))
    if any(hook.event == "UserPromptSubmit" for hook in hooks):
        parts.inboxes.append(SteeringHooks(engine))
    parts.wrappers.append(lifecycle.wrap_turn)
    parts.gates.append(lifecycle)
    parts.sinks.append(lifecycle)
    parts.on_clear.append(lifecycle.cleared)
    session.reviewer = ReviewHooks(engine, calls, session.reviewer)
    session.get(Compacting).before.append(lifecycle.before_compaction)
    session.get(Agents).on_start.append(lifecycle.child_starts)
    session.exit_stack.push_async_callback(lifecycle.aclose)
    lines = [
        f"{hook.event}{f' [{hook.matcher}]' if hook.matcher else ''}: "
        f"{hook.handler.label} ({hook.declared.origin})"
        for hook in hooks
    ]
    return "\n".join(lines + [f"Skipped {reason}." for reason in declared.unsupported] + mistakes)
