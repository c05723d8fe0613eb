"""The model, tools and prompt that a definition gives a child."""

import contextlib
from fnmatch import fnmatchcase

from treadle.coder.agents.definitions import Definition
from treadle.coder.models import CLAUDE_PROVIDERS, ROLES
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm import Provider, ToolUse
from treadle.runner import Deny, Guardrail, Verdict
from treadle.tools import Registry, RunContext, Tool, ToolDeniedError, ToolSource

BRIEFING = (
    "You are a subagent. Another agent gave you this job, and sees only your last message, so make "
    "that a complete report. Nobody can answer questions."
)
#: Claude's aliases, each with the role that stands in for it where no Claude model is in use.
_STAND_INS = {"fable": "main", "opus": "main", "sonnet": "worker", "haiku": "explore"}


def model_for(definition: Definition, session: CodingSession, parent: Provider) -> Provider:
    """The model that a child of this definition runs on."""
    return model_named(definition.model, session, parent)


def model_named(name: str, session: CodingSession, usual: Provider) -> Provider:
    """The model that an agent, a skill or a hook names, or `usual` if that means nothing here.

    Raises `ConfigError` only for a model that is named in full, or a role that is set wrong.
    """
    models = session.models
    if name in session.settings.roles or name == "main" or "/" in name:
        return models.get(name)
    name = name.lower().removesuffix("[1m]")
    if family := next((alias for alias in _STAND_INS if alias in name.split("-")), None):
        if family in session.settings.roles:
            return models.get(family)
        if usual.name.partition("/")[0] in CLAUDE_PROVIDERS:
            with contextlib.suppress(ConfigError):
                named = models.get(name)
                if named.name.partition("/")[0] == usual.name.partition("/")[0]:
                    return named
            return usual
        name = _STAND_INS[family]
    return models.get(name) if name in ROLES and name in session.settings.roles else usual


class ChildTools(ToolSource):
    """The session's tools that a definition lists. Its parent's list plays no part."""

    def __init__(self, session: CodingSession, definition: Definition, may_delegate: bool) -> None:
        self._all = Registry(session.parts.offered_tools())
        self._definition = definition
        self._withheld = ("switch_mode",) if may_delegate else ("switch_mode", "delegate")

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        return [tool for tool in await self._all.list_tools(ctx) if self._has(tool)]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        found = await self._all.resolve(call, ctx)
        if found and not self._has(found[0]):
            name = found[0].name
            raise ToolDeniedError(f"the {self._definition.name} agent has no {name} tool.")
        return found

    def _has(self, tool: Tool) -> bool:
        return tool.kind not in self._withheld and self._definition.has_tool(tool.name)


class OnlyCommands(Guardrail):
    """Holds bash to a definition's patterns, as in `tools: Bash(git diff:*)`."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._written = patterns
        prefixes = [p[:-2] for p in patterns if p.endswith((":*", " *"))]
        self._patterns = [*patterns, *prefixes, *(f"{prefix} *" for prefix in prefixes)]

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        if not (ctx.tool and ctx.tool.kind == "execute" and self._written):
            return None
        from treadle.guardrails.shell_parse import parse

        script = parse("\n".join(ctx.tool.subjects(call.input)))
        writes = any(r.writes and r.target.text != "/dev/null" for r in script.redirects)
        lines = [" ".join(w.text for w in (*c.assignments, *c.words)) for c in script.commands]
        listed = all(any(fnmatchcase(line, p) for p in self._patterns) for line in lines)
        if listed and not (writes or script.problems or script.evaluates):
            return None
        return Deny(f"this agent may run only: {', '.join(self._written)}.")
