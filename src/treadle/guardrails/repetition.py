"""Noticing a model that goes round in circles."""

import re
import zlib
from collections.abc import Callable

from treadle.errors import ConfigError
from treadle.guardrails.state import run_state
from treadle.llm.messages import ToolUse
from treadle.llm.text import to_json
from treadle.runner import Guardrail
from treadle.tools import RunContext, Tool, ToolOutput

REMEMBERED = 16  # calls, and so the longest circle that is noticed
_TIMED_LINES = 8  # a command's last lines often say how long it took
_DURATION = re.compile(r"\d+\.\d+ ?m?s\b")


def is_waiting(call: ToolUse) -> bool:
    """Whether a call is meant to be repeated until something else has happened.

    It is for a tool that declares nothing, so it can only go by the usual names.
    """
    return call.name in ("task_status", "task_wait") or _sleeps(call.input.get("command"))


def _sleeps(command: object) -> bool:
    return isinstance(command, str) and re.search(r"\bsleep\s+[\d.$]", command) is not None


class Repetition(Guardrail):
    """Counts a call that gives the same result again, with nothing new seen in between.

    Any call or result that is new starts the count afresh, so tests may be run again after each
    edit. At `advise_at` the result gets advice, and at `stop_at` the run ends as `stuck`. A tool
    that keeps failing in new ways gets only advice. Calls that are `exempt` never count: by
    default, those of a tool that says it `polls`, and commands that sleep.
    """

    def __init__(
        self,
        advise_at: int = 3,
        stop_at: int | None = 6,
        *,
        exempt: Callable[[ToolUse], bool] = is_waiting,
    ) -> None:
        if advise_at < 2 or (stop_at is not None and stop_at <= advise_at):
            raise ConfigError("advise_at must be at least 2, and stop_at above it")
        self._advise_at = advise_at
        self._stop_at = stop_at
        self._exempt = exempt

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """Count the call with its result, and advise or end the run if that is due."""
        state = run_state(ctx, "repetition")
        # A command that exits non-zero has still done what was asked of it.
        failed = output.is_error and "exit_code" not in output.details
        if not failed and self._is_exempt(call, ctx.tool):
            state["seen"] = {}  # time has passed, so asking again is reasonable
            return None
        times = self._count(call, output, ctx)
        name, failures = state.get("failing", ("", 0))
        failures = (failures if name == call.name else 0) + 1 if failed else 0
        state["failing"] = [call.name, failures]
        if self._stop_at is not None and times >= self._stop_at:
            detail = f"the same {call.name} call gave the same result {times} times"
            ctx.stop("limit", "stuck", detail)
            return f"Stopped: {detail}."
        if times >= self._advise_at:
            return (
                f"This same call has now given this same result {times} times. Repeating it will "
                "not help: try something else, or say what blocks you. To poll, sleep in between."
            )
        if failures == self._advise_at + 1:
            return (
                f"{call.name} has failed {failures} times in a row. Read the error, and check "
                "what you assume before you try again."
            )
        return None

    refused = after

    def _is_exempt(self, call: ToolUse, tool: Tool | None) -> bool:
        if self._exempt is is_waiting and tool and (tool.polls or tool.kind == "execute"):
            return tool.polls or any(map(_sleeps, tool.subjects(call.input)))
        return self._exempt(call)

    def _count(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> int:
        state = run_state(ctx, "repetition")
        conversation = ctx.conversation
        seen: dict[str, int] = state.setdefault("seen", {})
        key = _fingerprint(call, output)
        # Twins in one reply count once: the model has not yet seen the first one's result.
        batch = conversation.open_calls
        if batch and state.get("last") == [key, batch[0].id]:
            return 1
        state["last"] = [key, batch[0].id if batch else None]
        if key in seen:
            seen[key] = seen.pop(key) + 1
        else:
            state["seen"] = seen = dict.fromkeys(list(seen)[1 - REMEMBERED :], 0) | {key: 1}
        return seen[key]


def _fingerprint(call: ToolUse, output: ToolOutput) -> str:
    head, *tail = output.text.rsplit("\n", _TIMED_LINES)
    if len(tail) < _TIMED_LINES:
        tail = [head, *tail]
        head = ""
    untimed = [_DURATION.sub("", line) if len(line) < 200 else line for line in tail]
    images = [image.data for image in output.images]
    arguments = sorted(call.input.items())
    whole = to_json([call.name, arguments, call.malformed, head, untimed, images])
    return f"{zlib.crc32(whole):x}"
