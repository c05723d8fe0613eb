"""Finding skills and commands on disk, and reading their front matter."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.components import Source
from treadle.coder.config import Declared
from treadle.coder.config.claude.places import claude_dir
from treadle.coder.config.rules import Effect, Rule, parse_rule
from treadle.coder.frontmatter import Document, DocumentError
from treadle.coder.markdown_files import markdown_files, skill_files
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm import Effort

MAX_DESCRIPTION = 1024
_KNOWN_KEYS = r"""(?x) name | description | when-to-use | argument-hint | arguments | paths | hooks
    | disable-model-invocation | user-invocable | (dis)?allowed-tools | model | effort | context
    | agent | license | version | authors? | metadata | compatibility | tags | category"""


class Skill(Struct, frozen=True, kw_only=True):
    """A skill, or a command, which is a skill of one file."""

    name: str
    alias: str  # the name in its front matter, if that differs
    description: str
    path: Path
    source: Source
    bundled: bool  # it has a folder of its own
    hint: str
    for_model: bool
    for_person: bool
    paths: list[str]  # if there are any, it is listed only once a matching file is touched
    unhonoured: list[str]


class Behaviour(Struct, frozen=True, kw_only=True):
    """What calling a skill does, by its file as that is at the time of the call."""

    body: str
    argument_names: list[str]
    declared: Declared  # its hooks and what it allows
    rules: list[Rule]  # for the rest of the turn
    model: str
    effort: Effort | None
    agent: str | None  # the kind of subagent that runs it, if any


class Found(Struct):
    """Skills by name, and why any file was passed over."""

    skills: dict[str, Skill] = {}
    problems: list[str] = []

    def add(
        self, commands: Sequence[Source], skills: Sequence[Source], session: CodingSession
    ) -> None:
        """Later finds replace earlier ones, and skills replace commands."""
        for source, bundled in [*((s, False) for s in commands), *((s, True) for s in skills)]:
            finder = skill_files if bundled else markdown_files
            for name, path in finder(source.path, self.problems):
                try:
                    skill = _skill(name, path, source, bundled, session)
                except DocumentError as error:
                    self.problems.append(f"Skipped {path}: {error}.")
                    continue
                if not _beats(self.skills.get(skill.name), skill):
                    self.skills[skill.name] = skill

    def named(self, name: str) -> Skill | None:
        """By its name or alias, or by its short name if no other plugin has one of that."""
        others = [s for s in self.skills.values() if name in (s.alias, _short_name(s))]
        return self.skills.get(name) or (others[0] if len(others) == 1 else None)


def behaviour_of(skill: Skill, session: CodingSession) -> Behaviour:
    """Raises `DocumentError`. It reads the file again, which a command may have swapped."""
    document = skill.source.read(skill.path, session)
    declared = skill.source.declare(skill.path, document, session, is_agent=False)
    rules = _rules(document, "disallowed-tools", "deny", skill)
    if declared.trusted:
        rules += _rules(document, "allowed-tools", "allow", skill)
    model = document.word("model")
    if "/" in model and skill.source.shared and not session.settings.trusted:
        raise DocumentError(f"it names the model {model}, but the project is not trusted")
    efforts: dict[str, Effort] = {effort: effort for effort in get_args(Effort)}
    return Behaviour(
        body=document.body or skill.description,
        argument_names=[
            n for n in document.words("arguments") or [] if re.fullmatch(r"[^\W\d][\w-]*", n)
        ],
        declared=declared,
        rules=rules,
        model="" if model == "inherit" else model,
        effort=efforts.get(document.word("effort").lower()),
        agent=document.word("agent") if document.word("context").lower() == "fork" else None,
    )


def _rules(document: Document, key: str, effect: Effect, skill: Skill) -> list[Rule]:
    """A broken allow rule is left out. A broken deny rule raises."""
    rules = []
    for text in document.words(key) or []:
        text = text.replace("${CLAUDE_SKILL_DIR}", str(skill.path.parent))
        text = skill.source.plugin.fill(text) if skill.source.plugin else text
        try:
            rules.append(replace(parse_rule(text, effect, str(skill.path)), claude=True))
        except ConfigError as error:
            if effect == "deny":
                raise DocumentError(f"{key}: {error}") from error
    return rules


def _skill(name: str, path: Path, source: Source, bundled: bool, session: CodingSession) -> Skill:
    document = source.read(path, session)
    description = " ".join(filter(None, map(document.text, ("description", "when-to-use"))))
    if not document.body and not description:
        raise DocumentError("it is empty")
    written = re.sub(r"[\s/]+", "-", document.word("name")) if bundled else ""
    name = re.sub(r"[\s/]+", "-", name)
    has_no_folder = path.parent.name == "skills" or (
        source.plugin and path.parent == source.plugin.root
    )
    if written and has_no_folder:
        folder = name
        name = written.removeprefix(source.prefixed(""))
        written = folder
    name = source.prefixed(name)
    shown = session.settings.claude.skill_overrides.get(name, "on")
    model_may = not document.flag("disable-model-invocation", False) and shown in (
        "on",
        "name-only",
    )
    first_line = document.body.partition("\n")[0].strip("# ")
    unhonoured = [key for key in document.fields if not re.fullmatch(_KNOWN_KEYS, key)]
    if ("hooks" in document.fields or "allowed-tools" in document.fields) and not source.declare(
        path, document, session, is_agent=False
    ).trusted:
        unhonoured.append("hooks and allowed-tools, until `treadle trust`")
    return Skill(
        name=name,
        alias=source.prefixed(written) if written else "",
        description="" if shown == "name-only" else (description or first_line)[:MAX_DESCRIPTION],
        path=path,
        source=source,
        bundled=bundled,
        hint=document.text("argument-hint"),
        # A command with no description was written for a person to type.
        for_model=model_may and bool(description or bundled),
        for_person=document.flag("user-invocable", True) and shown != "off",
        paths=document.globs("paths"),
        unhonoured=unhonoured,
    )


def _beats(earlier: Skill | None, later: Skill) -> bool:
    """Between Claude Code's own folders its order holds: the user's skill beats the project's."""
    if earlier is None or earlier.bundled != later.bundled or not later.source.shared:
        return False
    return earlier.source.path.parent == claude_dir() and later.source.path.parent.name == ".claude"


def _short_name(skill: Skill) -> str:
    return skill.name.partition(":")[2] if skill.source.plugin else skill.name
