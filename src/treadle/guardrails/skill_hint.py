"""Pointing to a skill that fits the task, for models that overlook their list of them."""

import re
from collections.abc import Callable, Mapping

from treadle.guardrails.state import first_time
from treadle.llm.messages import ToolUse
from treadle.runner import Guardrail
from treadle.tools import RunContext, ToolOutput

MIN_SCORE = 3
MAX_REMEMBERED = 100
_READ_CHARACTERS = 2000
_COMMON = (
    "about after also and any are ask asked before can code file for from has have how into its "
    "make need new not one should skill that the them then they this use used user using want "
    "what when whenever with work you your"
)


class SkillHint(Guardrail):
    """Adds to a run's first result the skill whose words best match the prompt, once per skill.

    `skills` maps names to descriptions, or is a function that does so for a run.
    """

    def __init__(
        self,
        skills: Mapping[str, str] | Callable[[RunContext], Mapping[str, str]],
        *,
        tool: str = "skill",
    ) -> None:
        self._skills = skills
        self._tool = tool

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext) -> str | None:
        """A pointer to the skill that fits the prompt, once."""
        if call.name == self._tool:
            _remember(str(call.input.get("name")), ctx)
        loading = any(c.name == self._tool for c in (call, *ctx.conversation.open_calls))
        if not first_time(ctx, "skill_hint") or loading:
            return None
        skills = self._skills(ctx) if callable(self._skills) else self._skills
        if not skills:
            return None
        asked = _words(ctx.prompt)
        best = max(skills, key=lambda name: _score(name, skills[name], asked))
        if _score(best, skills[best], asked) < MIN_SCORE or not _remember(best, ctx):
            return None
        return f"The skill {best!r} may fit this task. Load it with the {self._tool} tool."


def _remember(name: str, ctx: RunContext) -> bool:
    """False if the model has been pointed to it already, or has loaded it."""
    state = ctx.state("skill_hint")
    known = state.get("known", [])
    if name not in known:
        state["known"] = [*known, name][-MAX_REMEMBERED:]
    return name not in known


def _score(name: str, description: str, asked: set[str]) -> int:
    named = _words(name)
    return len(asked & (named | _words(description))) + (bool(named) and named <= asked)


def _words(text: str) -> set[str]:
    words = set(re.findall(r"[^\W\d_]{3,}", text[:_READ_CHARACTERS].lower()))
    common = set(_COMMON.split())
    return {word.removesuffix("s") for word in words - common} - common
