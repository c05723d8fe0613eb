"""The loop, its events and its seams."""

from treadle.lazy import lazy_exports
from treadle.runner import events
from treadle.runner.control import CancelHandle, Steering
from treadle.runner.dispatch import ask_reviewer, dispatch_call
from treadle.runner.events import RunEvent, StepEvent
from treadle.runner.options import Prompt, RunOptions
from treadle.runner.output import ModelRetry, json_in
from treadle.runner.prefix import Refresh
from treadle.runner.result import Result, RunError
from treadle.runner.runner import Runner
from treadle.runner.seams import (
    Ask,
    Compaction,
    Compactor,
    Deny,
    Gate,
    Guardrail,
    Inbox,
    PromptSource,
    Sink,
    Trigger,
    Verdict,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.runner.asking import AskBefore
    from treadle.runner.batch import close_batch
    from treadle.runner.chat import Chat, ChatState, server_sent_events
    from treadle.runner.checkpointed import Checkpointed
    from treadle.runner.guard import Guarded, guarded
else:
    __getattr__ = lazy_exports(
        __name__,
        asking=["AskBefore"],
        batch=["close_batch"],
        chat=["Chat", "ChatState", "server_sent_events"],
        checkpointed=["Checkpointed"],
        guard=["Guarded", "guarded"],
    )

__all__ = [
    "Ask",
    "AskBefore",
    "CancelHandle",
    "Chat",
    "ChatState",
    "Checkpointed",
    "Compaction",
    "Compactor",
    "Deny",
    "Gate",
    "Guarded",
    "Guardrail",
    "Inbox",
    "ModelRetry",
    "Prompt",
    "PromptSource",
    "Refresh",
    "Result",
    "RunError",
    "RunEvent",
    "RunOptions",
    "Runner",
    "Sink",
    "Steering",
    "StepEvent",
    "Trigger",
    "Verdict",
    "ask_reviewer",
    "close_batch",
    "dispatch_call",
    "events",
    "guarded",
    "json_in",
    "server_sent_events",
]
