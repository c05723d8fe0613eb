"""A session in the Agent Trajectory Interchange Format, which Harbor and its leaderboards read."""

from collections.abc import Iterable
from datetime import UTC, datetime

from treadle import __version__
from treadle.llm import Json, Message, Text, Thinking, ToolResult, Usage
from treadle.session import records
from treadle.session.transcript import Transcript

SCHEMA_VERSION = "ATIF-v1.8"


def to_atif(transcript: Transcript, subagents: Iterable[Transcript] = ()) -> Json:
    """The trajectory as JSON data: every message in its first form, and what each reply cost.

    `subagents` are embedded whole. The totals include their requests, and those for summaries.
    """
    steps: list[Json] = []
    setup = None
    for change in transcript.changes:
        match change:
            case records.Setup(system=str(system)):
                if setup is None or system != setup.system:
                    steps.append({"source": "system", "message": system})
                setup = change
            case records.Context() if steps:
                note = "The history was replaced, as by a compaction."
                steps.append({"source": "system", "message": note})
            case records.Context():  # it began as a copy of another conversation
                for message in change.messages:
                    _add_message(steps, message, {"is_copied_context": True})
            case records.Entry():
                fields: Json = {"timestamp": datetime.fromtimestamp(change.time, UTC).isoformat()}
                if usage := transcript.reply_usage.get(change.number):
                    fields["metrics"] = _metrics(usage)
                _add_message(steps, change.message, fields)
            case records.Finished():  # after a crash, no message may have carried it
                _add_result(steps, change.result)
    steps = steps or [{"source": "system", "message": "The session has no messages."}]
    agent: Json = {"name": "treadle", "version": __version__}
    if models := [step["model_name"] for step in steps if "model_name" in step]:
        agent["model_name"] = models[0]
    if setup:
        agent["tool_definitions"] = [
            {
                "type": "function",
                "function": {key: getattr(t, key) for key in ("name", "description", "parameters")},
            }
            for t in setup.tools
        ]
    totals = {f"total_{name}": value for name, value in _metrics(transcript.usage).items()}
    trajectory = {
        "schema_version": SCHEMA_VERSION,
        "session_id": transcript.id,
        "trajectory_id": transcript.path.stem,
        "agent": agent,
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": totals | {"total_steps": len(steps)},
    }
    embedded = [to_atif(subagent) for subagent in subagents]
    return trajectory | ({"subagent_trajectories": embedded} if embedded else {})


def _add_message(steps: list[Json], message: Message, fields: Json) -> None:
    if message.role == "assistant":
        steps.append(_agent_step(message) | fields)
        return
    fields = {name: value for name, value in fields.items() if name != "metrics"}
    for block in message.blocks:
        if isinstance(block, ToolResult):
            _add_result(steps, block)
        elif isinstance(block, Text):
            source = "user" if block.source == "user" else "system"
            steps.append({"source": source, "message": block.text, **fields})
        else:
            steps.append({"source": "user", "message": f"[{block.type} attached]", **fields})


def _agent_step(message: Message) -> Json:
    calls = [
        {"tool_call_id": call.id, "function_name": call.name, "arguments": call.input}
        | ({"extra": {"malformed": call.malformed}} if call.malformed else {})
        for call in message.calls
    ]
    optional = {
        "model_name": message.origin,
        "reasoning_content": "\n\n".join(b.text for b in message.blocks if isinstance(b, Thinking)),
        "tool_calls": calls,
    }
    present = {name: value for name, value in optional.items() if value}
    return {"source": "agent", "message": message.text, **present}


def _add_result(steps: list[Json], result: ToolResult) -> None:
    """A result belongs to the step that made its call."""
    content = result.output + "\n[image attached]" * len(result.images)
    step = next((step for step in reversed(steps) if step["source"] == "agent"), {})
    if not any(call["tool_call_id"] == result.id for call in step.get("tool_calls", ())):
        steps.append({"source": "system", "message": content})  # its call's record is damaged
        return
    results = step.setdefault("observation", {"results": []})["results"]
    results[:] = [earlier for earlier in results if earlier["source_call_id"] != result.id]
    extra = {"extra": {"is_error": True}} if result.is_error else {}
    results.append({"source_call_id": result.id, "content": content, **extra})


def _metrics(usage: Usage) -> Json:
    counts = {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output_tokens,
        "cached_tokens": usage.cache_read_tokens,
    }
    return counts | ({} if usage.cost is None else {"cost_usd": usage.cost})
