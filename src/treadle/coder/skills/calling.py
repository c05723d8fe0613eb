"""Calling a skill: its hooks, rules and model, its inline commands, and its subagent."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.agents import Agents
from treadle.coder.command import Answer
from treadle.coder.config.rules import Rule
from treadle.coder.frontmatter import DocumentError
from treadle.coder.hooks import Hooks
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.skills.discovery import Behaviour, Skill, behaviour_of
from treadle.coder.turn import Proceed, Turn
from treadle.errors import ConfigError
from treadle.llm import Effort, Image, Provider, Text, ToolUse, new_id
from treadle.runner import Result, dispatch_call
from treadle.tools import RunContext, ToolError, ToolOutput

#: The section of a conversation's state that names the skills whose hooks are on.
STATE = "skill_hooks"
#: With these, exit status 1 is an answer and no failure.
_COMPARING = r"(?:^|[|;&]\s*)(?:[ef]?grep|rg|diff|test|\[|git (?:diff|grep))\s[^|;&]*$"


class _Typed(Struct, frozen=True):
    """A skill that the person called, whose turn has yet to start."""

    skill: Skill
    behaviour: Behaviour
    arguments: str
    preview: str  # its prompt, with the inline commands as they are written


class Calls:
    """Runs skills, and takes back what they changed once the turn ends."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._typed: _Typed | None = None
        self._rules: list[Rule] = []
        self._models: tuple[Provider, Provider] | None = None  # the session's, and a skill's
        self._efforts: tuple[Effort | None, Effort] | None = None

    def read(self, skill: Skill) -> Behaviour:
        """Raises `ToolError` if its file can no longer be used."""
        try:
            return behaviour_of(skill, self._session)
        except DocumentError as error:
            raise ToolError(f"Cannot load {skill.path}: {error}.") from error

    async def by_model(self, skill: Skill, arguments: str, ctx: RunContext) -> ToolOutput:
        """The skill's prompt, or the report of the subagent that it ran in."""
        behaviour = self.read(skill)
        output = await self._call(skill, behaviour, arguments, ctx)
        if "@" not in behaviour.body or behaviour.agent is not None or ctx.deps.agent:
            return output
        from treadle.coder.files.mentions import attach_mentions

        answer = await attach_mentions(Answer(turn=Turn([])), behaviour.body, self._session)
        blocks = answer.turn.blocks if answer.turn else []
        texts = [block.text for block in blocks if isinstance(block, Text)]
        images = tuple(block for block in blocks if isinstance(block, Image))
        return ToolOutput("\n\n".join([output.text, *texts]), images=images)

    async def by_person(self, skill: Skill, arguments: str) -> tuple[Turn, str]:
        """The turn for a slash command, and its body. What runs anything waits for that turn."""
        behaviour = self.read(skill)

        async def as_written(command: str) -> str:
            return f"!`{command}`"

        preview = await self._prompt(skill, behaviour, arguments, as_written)
        self._typed = _Typed(skill, behaviour, arguments, preview)
        return Turn([Text(preview)], command=f"/{skill.name} {arguments}".rstrip()), behaviour.body

    def add_hooks(self, skill: Skill, behaviour: Behaviour, agent: str | None) -> None:
        """Turn on the hooks in its front matter, for the rest of the context."""
        if hooks := behaviour.declared.value.get("hooks"):
            try:
                declared = replace(behaviour.declared, value=hooks)
                self._session.get(Hooks).add(declared, passing=True, agent=agent)
            except ConfigError as error:
                raise ToolError(f"Cannot load the skill: {error}") from error
            if agent is None:
                self._session.conversation.state.setdefault(STATE, {})[skill.name] = True

    async def preloaded(self, skill: Skill, ctx: RunContext[Workspace]) -> str:
        """Its prompt for an agent whose `skills` names it."""
        behaviour = self.read(skill)
        self.add_hooks(skill, behaviour, ctx.deps.agent)
        return await self._prompt(skill, behaviour, "", partial(self._run_inline, skill, ctx))

    async def start_typed(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """The innermost wrapper of a turn, so that hooks and undo cover inline commands."""
        typed = self._typed
        first = turn.blocks[0] if turn.blocks else None
        if not (typed and isinstance(first, Text) and typed.preview in first.text):
            return await proceed(turn)
        self._typed = None
        ctx = self.context(turn)
        ended: Result[Any] = Result(reason="cancelled", conversation=ctx.conversation)
        output = None
        async with turn.cancel.scope(turn.budget.seconds_left):
            try:
                await self._fire_expansion(typed)
                output = await self._call(typed.skill, typed.behaviour, typed.arguments, ctx)
            except ToolError as error:
                if isinstance(error, _BlockedError):
                    return replace(ended, reason="blocked", cause="hook", error=str(error))
                return replace(ended, reason="error", cause="command", error=str(error))
        if output is None:
            return ended if turn.cancel.cancelled else replace(ended, reason="limit", cause="time")
        prompt = output.text
        if typed.behaviour.agent is not None:
            command = f"/{typed.skill.name} {typed.arguments}".rstrip()
            prompt = f"{command}\n\nA subagent has carried this out. Pass on its report:\n{prompt}"
        said = replace(first, text=first.text.replace(typed.preview, prompt, 1))
        return await proceed(replace(turn, blocks=[said, *turn.blocks[1:]]))

    async def end_with_turn(self, turn: Turn, proceed: Proceed) -> Result[Any]:
        """The outermost wrapper of a turn, which takes back the skills' rules, model and effort."""
        session = self._session
        try:
            return await proceed(turn)
        finally:
            if self._rules:
                session.get(Access).remove_rules(self._rules)
            if self._models and session.models.get() is self._models[1]:
                await session.set_model(self._models[0])
            if self._efforts and session.effort == self._efforts[1]:
                await session.set_effort(self._efforts[0])
            self._rules = []
            self._models = self._efforts = None

    def context(self, turn: Turn | None) -> RunContext:
        """One for calls that no run makes."""
        session = self._session
        return RunContext(
            session.conversation,
            deps=session.workspace,
            emit=session.emit,
            provider=session.models.get(),
            reviewer=session.reviewer,
            budget=turn.budget if turn else None,
        )

    async def _fire_expansion(self, typed: _Typed) -> None:
        name = typed.skill.name
        fields = {
            "expansion_type": "slash_command",
            "command_name": name,
            "command_args": typed.arguments,
            "prompt": f"/{name} {typed.arguments}".rstrip(),
        }
        outcome = await self._session.get(Hooks).fire("UserPromptExpansion", fields, subject=name)
        if refusal := outcome.stop or outcome.objection or " ".join(outcome.questions):
            raise _BlockedError(refusal)
        for context in outcome.context:
            self._session.note(context)

    async def _call(
        self, skill: Skill, behaviour: Behaviour, arguments: str, ctx: RunContext[Workspace]
    ) -> ToolOutput:
        session = self._session
        self.add_hooks(skill, behaviour, ctx.deps.agent)
        if behaviour.rules and session.busy:
            self._rules += behaviour.rules
            session.get(Access).add_rules(behaviour.rules)
        prompt = await self._prompt(
            skill, behaviour, arguments, partial(self._run_inline, skill, ctx)
        )
        if behaviour.agent is not None:
            agents = session.get(Agents)
            definition = agents.find(behaviour.agent, ctx.deps)
            model = behaviour.model or definition.model
            definition = replace(
                definition, model=model, effort=behaviour.effort or definition.effort
            )
            return await agents.manager.delegate(definition, prompt, False, False, ctx)
        if ctx.deps.agent is None:
            await self._switch_model(behaviour)
        return ToolOutput(prompt)

    async def _switch_model(self, behaviour: Behaviour) -> None:
        from treadle.coder.agents.child_config import model_named

        session = self._session
        usual = self._models[0] if self._models else session.models.get()
        if behaviour.model and (model := model_named(behaviour.model, session, usual)) is not usual:
            await session.set_model(model)
            self._models = (usual, model)
        if behaviour.effort:
            self._efforts = (
                self._efforts[0] if self._efforts else session.effort,
                behaviour.effort,
            )
            await session.set_effort(behaviour.effort)

    async def _prompt(
        self,
        skill: Skill,
        behaviour: Behaviour,
        arguments: str,
        run: Callable[[str], Awaitable[str]],
    ) -> str:
        from treadle.coder.skills.expand import expand

        session = self._session
        folder = str(skill.path.parent)
        variables = {
            "CLAUDE_SKILL_DIR": folder,
            "CLAUDE_SESSION_ID": session.id,
            "CLAUDE_PROJECT_DIR": str(session.project.root),
            "CLAUDE_EFFORT": behaviour.effort or session.effort or "",
        }
        body = re.sub(r"\$\{(\w+)\}", lambda m: variables.get(m[1], m[0]), behaviour.body)
        if skill.source.plugin:
            body = skill.source.plugin.fill(body, secrets=False)
        prompt = await expand(body, arguments, run, behaviour.argument_names)
        return f"{prompt}\n\n(This skill's files are in {folder}.)" if skill.bundled else prompt

    async def _run_inline(self, skill: Skill, ctx: RunContext[Workspace], command: str) -> str:
        """As a bash call of the agent's own: hooks, rules, the sandbox and undo all apply."""
        session = self._session
        if session.settings.claude.disable_skill_shell_execution and not skill.source.managed:
            return "[The settings forbid running this command.]"
        call = ToolUse(new_id("inline"), "bash", {"command": command, "timeout": 120})
        tools, guardrails = session.get(Agents).seams_of(ctx.deps)
        output = await dispatch_call(call, ctx, tools, guardrails)
        answered = output.details.get("exit_code") == 1 and re.search(_COMPARING, command)
        # In a pipe, a refused connection may leave the status 0 and an error page as the output.
        if (output.is_error and not answered) or "refused_hosts" in output.details:
            raise ToolError(f"/{skill.name} failed at its command `{command}`: {output.text}")
        return output.text.strip()


class _BlockedError(ToolError):
    pass
