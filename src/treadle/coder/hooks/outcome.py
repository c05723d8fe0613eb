"""What hooks answer."""

from typing import Any

import msgspec
from msgspec import Struct

from treadle.llm import Json
from treadle.llm.text import clip, to_json

MAX_TEXT = 10_000
_PLAIN_CONTEXT = ("SessionStart", "UserPromptSubmit", "UserPromptExpansion")
#: The exit status, the output and the errors.
Exit = tuple[int, str, str]


class HookError(Exception):
    """The hook gave no answer."""


class Outcome(Struct):
    """The answers of all the hooks of one event."""

    objections: list[str] = []
    questions: list[str] = []
    context: list[str] = []  # for the model
    messages: list[str] = []  # for the person
    allowed: bool = False
    updated_input: Json | None = None
    updated_output: str | None = None
    stop: str | None = None  # why the whole turn must end

    @property
    def objection(self) -> str:
        """All the objections as one text."""
        return "\n".join(self.objections)

    def add_exit(self, event: str, status: int, output: str, errors: str) -> None:
        """Take in how one hook ended. Raises `HookError` if that was no answer."""
        answer = _json_object(output)
        objections = len(self.objections)
        if answer is not None:
            self.add_answer(answer)
        if status == 2:
            if errors.strip() or len(self.objections) == objections:
                self.objections.append(_text(errors) or "A hook blocked this.")
        elif status != 0 and answer is None:
            raise HookError(f"exit status {status}: {_text(errors)}".rstrip(": "))
        elif answer is None and event in _PLAIN_CONTEXT and output.strip():
            self.context.append(_text(output))

    def add_answer(self, answer: Json) -> None:
        """Take in one hook's JSON."""
        specific = _object(answer.get("hookSpecificOutput"))
        permission = _object(specific.get("decision"))
        decisions = (
            specific.get("permissionDecision"),
            permission.get("behavior"),
            answer.get("decision"),
        )
        reason = _text(
            specific.get("permissionDecisionReason")
            or permission.get("message")
            or answer.get("reason")
        )
        if "deny" in decisions or "block" in decisions:
            self.objections.append(reason or "A hook blocked this.")
        elif "ask" in decisions or "defer" in decisions:
            self.questions.append(reason or "A hook asks about this.")
        elif "allow" in decisions or "approve" in decisions:
            self.allowed = True
        if updated := _object(specific.get("updatedInput") or permission.get("updatedInput")):
            self.updated_input = updated
        for key in ("updatedToolOutput", "updatedMCPToolOutput"):
            if specific.get(key) is not None:
                self.updated_output = _output_text(specific[key])
        if context := _text(specific.get("additionalContext")):
            self.context.append(context)
        if message := _text(answer.get("systemMessage")):
            self.messages.append(message)
        if answer.get("continue") is False or permission.get("interrupt") is True:
            self.stop = _text(answer.get("stopReason")) or reason or "a hook ended the turn"


def _json_object(output: str) -> Json | None:
    """The whole output, or its end: shell profiles and debugging print before it."""
    last_object = output[output.rfind("\n{") + 1 :]
    for candidate in (output, last_object, output.strip().rpartition("\n")[2]):
        try:
            value = msgspec.json.decode(candidate.strip("\ufeff \t\r\n"))
        except msgspec.DecodeError:
            continue
        if isinstance(value, dict):
            return value
    return None


def _output_text(value: Any) -> str:
    """The text in a replacement for a tool's output, which has the shape of Claude's own result."""
    if isinstance(value, list):
        return "\n".join(map(_output_text, value))
    if isinstance(value, dict) and "stdout" in value:
        return "\n".join(str(value[key]) for key in ("stdout", "stderr") if value.get(key))
    for key in ("file", "content", "text", "output") if isinstance(value, dict) else ():
        if key in value:
            return _output_text(value[key])
    return value if isinstance(value, str) else to_json(value).decode()


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return clip(str(value).strip(), MAX_TEXT) if value else ""
