"""A session's skills: their index in the prompt, the `skill` tool, and their slash commands."""

import contextlib
import copy
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.agents import Definition
from treadle.coder.command import Answer, Command
from treadle.coder.components import project_sources, sources_of
from treadle.coder.files.patterns import matches_any
from treadle.coder.listing import best_matches, listing, search_tool
from treadle.coder.places import folders_down
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.coder.skills.calling import STATE, Calls
from treadle.coder.skills.discovery import Found, Skill
from treadle.llm import Json, ToolUse
from treadle.llm.text import escape_surrogates
from treadle.runner import Guardrail, PromptSource
from treadle.tools import RunContext, Tool, ToolError, ToolOutput, ToolSource, tool

MAX_INDEX_BYTES = 6500
#: Built-in commands that only send a prompt, and so give way to the user's own of that name.
_REPLACEABLE = ("init", "review")
_TOLD = "skills_told"


class Skills(Guardrail, PromptSource, ToolSource):
    """As a guardrail it tells the model of skills that belong to the files which it touches."""

    def __init__(self, session: CodingSession) -> None:
        self.calls = Calls(session)
        self._session = session
        self._found = Found()
        self._commands: dict[str, Command] = {}
        self._replaced: dict[str, Command] = {}
        self._searched: set[Path] = set()  # subfolders
        #: The `skill` tool, which a rule restricts under either name of a skill.
        self.tool = copy.copy(self.skill)
        self.tool.subject = self._names_in
        self._search = search_tool("skill_search", "skills", self._descriptions)

    @property
    def for_model(self) -> dict[str, Skill]:
        """Those that the model may call, by name."""
        return {name: skill for name, skill in self._found.skills.items() if skill.for_model}

    @property
    def names(self) -> list[str]:
        """Those of the skills that have a folder, as against commands."""
        return [name for name, skill in self._found.skills.items() if skill.bundled]

    async def reload(self) -> None:
        """Look for skills again, and offer their commands."""
        session = self._session
        self._found = Found()
        self._searched = set(folders_down(session.workspace.root, session.workspace.cwd))
        if not session.settings.overrides.no_skills:
            self._found.add(sources_of("commands", session), sources_of("skills", session), session)
        for problem in self._found.problems:
            session.warn(problem)
        self._offer_commands()
        for name in list(session.conversation.state.get(STATE, ())):  # it was resumed
            if skill := self._found.skills.get(name):
                with contextlib.suppress(ToolError):
                    self.calls.add_hooks(skill, self.calls.read(skill), None)

    def find_command(self, name: str) -> Command | None:
        """A skill's command under its alias, or without its plugin's prefix."""
        skill = self._found.named(name)
        return self._command(skill) if skill and skill.for_person else None

    async def system_prompt(self, ctx: RunContext) -> str:
        ctx.conversation.state.pop(_TOLD, None)
        offered = any(spec.name == "skill" for spec in ctx.conversation.tools)
        if not offered or not (listed := self._descriptions(conditional=False)):
            return ""
        heading = "When a task matches one of these skills, load it with the skill tool first."
        return escape_surrogates(f"{heading}\n{listing(listed, MAX_INDEX_BYTES)[0]}")

    async def list_tools(self, ctx: RunContext) -> list[Tool]:
        if not self.for_model:
            return []
        _, complete = listing(self._descriptions(conditional=False), MAX_INDEX_BYTES)
        return [self.tool] if complete else [self.tool, self._search]

    async def resolve(self, call: ToolUse, ctx: RunContext) -> tuple[Tool, ToolUse] | None:
        if call.name == self._search.name:
            return self._search, call
        if call.name != "skill" or not self.for_model:
            return None
        # Rules and hooks must see the name that the skill really has.
        skill = self._found.named(str(call.input.get("name", "")).removeprefix("/"))
        return self.tool, replace(call, input=call.input | {"name": skill.name}) if skill else call

    @tool(shows="name", read_only=True, parallel=False, repeatable=False, timeout=None)
    async def skill(self, name: str, ctx: RunContext, arguments: str = "") -> ToolOutput:
        """Load a skill's instructions."""
        skill = self._found.named(name.removeprefix("/"))
        if skill is None or not skill.for_model:
            near = best_matches(self._descriptions(), name) or ", ".join(list(self.for_model)[:50])
            raise ToolError(f"There is no skill {name!r}. Use one of:\n{near}")
        return await self.calls.by_model(skill, arguments, ctx)

    async def after(self, call: ToolUse, output: ToolOutput, ctx: RunContext[Workspace]) -> None:
        workspace = ctx.deps
        for named in ctx.tool.paths(call.input) if ctx.tool and not output.is_error else ():
            path = workspace.resolve(named)
            conditional = [s for s in self.for_model.values() if s.paths]
            nothing_new = not conditional and path.parent in self._searched
            if nothing_new or not path.is_relative_to(workspace.root):
                continue
            relative = str(path.relative_to(workspace.root))
            self._tell([s for s in conditional if matches_any(s.paths, relative)], ctx)
            for folder in folders_down(workspace.root, path.parent):
                if folder not in self._searched and workspace.root == self._session.project.root:
                    self._searched.add(folder)
                    self._tell(self._add_subfolder(folder), ctx)

    async def equip_agent(self, definition: Definition, workspace: Workspace) -> str | None:
        """The bodies of the skills that an agent's front matter names."""
        ctx = self.calls.context(self._session.turn)
        ctx.deps = workspace
        bodies = []
        for name in definition.skills:
            in_plugin = self._found.named(f"{definition.name.partition(':')[0]}:{name}")
            if skill := in_plugin or self._found.named(name):
                bodies.append(f"The skill {skill.name}:\n{await self.calls.preloaded(skill, ctx)}")
            else:
                self._session.warn(
                    f"The agent {definition.name} wants the skill {name}, which is missing."
                )
        return "\n\n".join(bodies) or None

    async def report(self, arguments: str) -> Answer:
        """The `/skills` command."""
        lines = [self._describe(skill) for skill in self._found.skills.values()]
        return Answer(text="\n".join(lines + self._found.problems) or "No skills were found.")

    def _names_in(self, arguments: Json) -> list[str]:
        asked = str(arguments.get("name", ""))
        skill = self._found.named(asked.removeprefix("/"))
        return list(dict.fromkeys(filter(None, [skill.name, skill.alias]))) if skill else [asked]

    def _descriptions(self, conditional: bool = True) -> dict[str, str]:
        skills = sorted(self.for_model.items())
        return {name: s.description for name, s in skills if conditional or not s.paths}

    def _add_subfolder(self, folder: Path) -> list[Skill]:
        """Its skills are added, but replace none: the model may be relying on those."""
        session = self._session
        settings = session.settings
        overrides = settings.overrides
        if overrides.bare or overrides.no_skills or settings.claude.only_plugins_give("skills"):
            return []
        found = Found()
        found.add([], project_sources("skills", folder), session)
        for problem in found.problems:
            session.warn(problem)
        new = {name: s for name, s in found.skills.items() if name not in self._found.skills}
        if new:
            self._found.skills |= new
            self._offer_commands()
        return [skill for skill in new.values() if skill.for_model]

    def _tell(self, skills: list[Skill], ctx: RunContext) -> None:
        if not (
            fresh := [s for s in skills if s.name not in ctx.conversation.state.get(_TOLD, ())]
        ):
            return
        ctx.state(_TOLD).update(dict.fromkeys((skill.name for skill in fresh), True))
        has_tool = any(spec.name == "skill" for spec in ctx.conversation.tools)
        lines = [f"- {s.name if has_tool else s.path}: {s.description}" for s in fresh]
        how = "Load one with the skill tool" if has_tool else "Read one"
        ctx.note(
            "\n".join(
                [f"These skills are for the files that you work on. {how} if it fits.", *lines]
            )
        )

    def _offer_commands(self) -> None:
        session = self._session
        for name, command in self._commands.items():
            if session.commands.get(name) is command:
                del session.commands[name]
        session.commands |= self._replaced
        self._commands = {}
        for name, skill in self._found.skills.items():
            if not skill.source.shared and skill.bundled:
                session.get(Access).grant_read(skill.path.parent.resolve())
            if not skill.for_person:
                continue
            if name in _REPLACEABLE and name in session.commands:
                self._replaced[name] = session.commands.pop(name)
            session.add_command(self._commands.setdefault(name, self._command(skill)))

    def _command(self, skill: Skill) -> Command:
        return Command(skill.name, skill.description, partial(self._call, skill), skill.hint)

    async def _call(self, skill: Skill, arguments: str) -> Answer:
        turn, body = await self.calls.by_person(skill, arguments)
        return Answer(turn=turn, mentions=body)

    def _describe(self, skill: Skill) -> str:
        slash = "/" if skill.for_person else ""
        line = f"{slash}{skill.name}: {skill.description[:200]} ({skill.path})"
        hidden = self._session.commands.get(skill.name) is not self._commands.get(skill.name)
        line += "; a built-in command has this name" if skill.for_person and hidden else ""
        return line + (f"; ignored: {', '.join(skill.unhonoured)}" if skill.unhonoured else "")
