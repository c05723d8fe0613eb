"""A session's skills: their index in the prompt, the `skill` tool, and their slash commands."""

from functools import partial
from pathlib import Path

from treadle.coder.access import Access
from treadle.coder.command import Answer, Command
from treadle.coder.frontmatter import DocumentError, read_document
from treadle.coder.link_check import link_refusal
from treadle.coder.permissions import Permissions
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.shell import Shell
from treadle.coder.skills.discovery import Found, Skill, discover
from treadle.coder.turn import Turn
from treadle.coder.undo import Undo
from treadle.llm import Text
from treadle.llm.text import escape_surrogates
from treadle.runner import PromptSource
from treadle.tools import RunContext, Tool, ToolError, ToolSource, tool

MAX_INDEX_CHARACTERS = 16_000


class Skills(PromptSource, ToolSource):
    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._found = Found()
        self._commands: dict[str, Command] = {}

    @property
    def for_model(self) -> dict[str, Skill]:
        return {name: skill for name, skill in self._found.skills.items() if skill.for_model}

    async def reload(self) -> None:
        session = self._session
        self._found = discover(session.workspace, self._check_link)
        for problem in self._found.problems:
            session.warn(problem)
        for name, command in self._commands.items():
            if session.commands.get(name) is command:
                del session.commands[name]
        self._commands = {}
        for name, skill in self._found.skills.items():
            if skill.personal and skill.bundled:
                session.get(Access).grant_read(skill.path.parent.resolve())
            if skill.for_person:
                command = Command(name, skill.description, partial(self._call, skill), skill.hint)
                # /skills tells of one whose name is taken, so that need not warn each time.
                session.commands.setdefault(name, self._commands.setdefault(name, command))

    async def system_prompt(self, ctx: RunContext) -> str:
        if not (skills := self.for_model):
            return ""
        width = max(60, MAX_INDEX_CHARACTERS // len(skills))
        lines = [f"- {name}: {skill.description[:width]}" for name, skill in sorted(skills.items())]
        heading = "When a task matches one of these skills, load it with the skill tool first."
        return escape_surrogates("\n".join([heading, *lines]))

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        return [self.skill] if self.for_model else []

    @tool(subject="name", read_only=True, parallel=False, repeatable=False)
    async def skill(self, name: str, ctx: RunContext, arguments: str = "") -> str:
        """Load a skill's instructions."""
        skills = self.for_model
        if (skill := skills.get(name.removeprefix("/"))) is None:
            raise ToolError(f"There is no skill {name!r}. Use one of: {', '.join(skills)}.")
        has_bash = any(offered.name == "bash" for offered in ctx.conversation.tools)
        return await self._render(skill, arguments, ctx.deps, may_run=has_bash)

    def report_command(self) -> Command:
        async def report(arguments: str) -> Answer:
            lines = [self._describe(skill) for skill in self._found.skills.values()]
            return Answer(text="\n".join(lines + self._found.problems) or "No skills were found.")

        description = "List skills and custom commands"
        return Command("skills", description, report, while_busy=True, doctor=True)

    def _describe(self, skill: Skill) -> str:
        line = f"{'/' if skill.for_person else ''}{skill.name}: {skill.description} ({skill.path})"
        hidden = self._session.commands.get(skill.name) is not self._commands.get(skill.name)
        return f"{line}; a built-in command has this name" if skill.for_person and hidden else line

    def _check_link(self, real: Path) -> str | None:
        return link_refusal(self._session, self._session.workspace, real)

    async def _call(self, skill: Skill, arguments: str) -> Answer:
        prompt = await self._render(skill, arguments, self._session.workspace)
        # Not `prompt`: what its inline commands printed is data, and attaches nothing.
        return Answer(turn=Turn([Text(prompt)]), mentions=read_document(skill.path).body)

    async def _render(
        self, skill: Skill, arguments: str, workspace: Workspace, *, may_run: bool = True
    ) -> str:
        from treadle.coder.skills.expand import expand

        try:
            # Checked again, since a command may have swapped the file for a link.
            if not skill.personal and (reason := self._check_link(skill.path.resolve())):
                raise DocumentError(reason)
            body = read_document(skill.path).body or skill.description
        except DocumentError as error:
            raise ToolError(f"Cannot load {skill.path}: {error}.") from error
        folder = str(skill.path.parent)
        body = body.replace("${CLAUDE_SKILL_DIR}", folder)
        prompt = await expand(body, arguments, partial(self._run_inline, workspace, may_run))
        return f"{prompt}\n\n(This skill's files are in {folder}.)" if skill.bundled else prompt

    async def _run_inline(self, workspace: Workspace, may_run: bool, command: str) -> str:
        """Only what needs no approval runs unseen. The model can ask for the rest."""
        if not may_run:
            return f"(`{command}` was not run, because you have no bash tool.)"
        permissions = self._session.get(Permissions)
        if await permissions.judge("bash", {"command": command}, workspace) is not None:
            return f"(`{command}` was not run, because it needs approval.)"
        async with self._session.get(Undo).changing():  # the skill tool itself counts as a read
            finished = await self._session.get(Shell).run(command, workspace)
        return finished.output.strip()
