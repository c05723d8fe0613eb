"""Kinds of subagent: two built in, and those that people write in Markdown."""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.components import Source, sources_of
from treadle.coder.config import Declared, given_document
from treadle.coder.config.rules import nearest_tool, parse_rule
from treadle.coder.frontmatter import Document, DocumentError
from treadle.coder.markdown_files import markdown_files
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm import Effort
from treadle.llm.text import clip
from treadle.tools import ToolError

DEFAULT_AGENT = "general-purpose"
MAX_DESCRIPTION = 1024
_BUILT_IN = "built in"
_READERS = ("read", "grep", "glob", "lsp")
_TASK_TOOLS = ("task_status", "task_wait", "task_stop")
_SEARCHES = {"skill_search": "skill", "agent_search": "task"}
#: The way to MCP tools that are too many to list. A call through it is judged as the real tool.
_MCP_DOORS = ("tool_search", "call_tool")
_KNOWN_KEYS = r"""(?x) name | description | tools | (dis)?allowedtools | model | effort | maxturns
    | permissionmode | background | isolation | hooks | mcpservers | skills | memory"""


class Definition(Struct, frozen=True, kw_only=True):
    """A kind of agent: its prompt, its model, and what it may use."""

    name: str
    description: str
    prompt: str = ""
    origin: str = _BUILT_IN
    #: Lists of names and patterns. A tool must be in every one of them, and not in `barred`.
    tools: tuple[tuple[str, ...], ...] = ()
    barred: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()  # if there are any, all that bash may run
    model: str = "worker"  # a role, an alias or PROVIDER/MODEL
    effort: Effort | None = None
    rounds: int | None = None
    background: bool = False
    isolated: bool = False
    trusted: bool = True
    ignored: tuple[str, ...] = ()  # what the file asks for in vain
    read_only: bool = False  # its commands run against a project that they cannot change
    delegates: tuple[str, ...] = ()  # if there are any, the only agents that it may start
    skills: tuple[str, ...] = ()  # whose bodies it gets at its start
    memory: str = ""  # where it keeps notes between sessions: user, project or local
    declared: Declared | None = None  # the hooks and MCP servers in its front matter

    def has_tool(self, name: str) -> bool:
        """Whether it may use the tool of this name."""
        if _is_among(name, self.barred):
            return False
        if name == "apply_patch":
            return self.has_tool("edit") and self.has_tool("write")
        if name in _SEARCHES:
            return self.has_tool(_SEARCHES[name])
        if name in _TASK_TOOLS and (self.has_tool("bash") or self.has_tool("task")):
            return True
        if name in _MCP_DOORS:
            return all(any(t.startswith(("mcp__", "*", name)) for t in ts) for ts in self.tools)
        return name == "recall" or all(_is_among(name, listed) for listed in self.tools)

    def describe(self) -> str:
        """Two lines for a person."""
        named = [name for name in self.tools[0] if self.has_tool(name)] if self.tools else ["all"]
        facts = [f"tools: {', '.join(named) or 'none'}", f"model: {self.model}"]
        facts += [f"without: {', '.join(self.barred)}"] if self.barred else []
        facts += [f"ignored: {', '.join(self.ignored)}"] if self.ignored else []
        return f"{self.name} ({self.origin}): {self.description[:200]}\n  {'; '.join(facts)}"


class Catalog(Struct):
    """The agents that were found, and why any file was passed over."""

    definitions: dict[str, Definition]  # by name in lower case
    skipped: list[str] = []

    def find(self, name: str) -> Definition:
        """By name, with or without its plugin's prefix if that is clear. Raises `ToolError`."""
        if definition := self.definitions.get(name.lower() or DEFAULT_AGENT):
            return definition
        near = [d for key, d in self.definitions.items() if key.endswith(f":{name.lower()}")]
        if len(near) == 1:
            return near[0]
        if name.lower() == "plan":  # Claude Code's own, which also only reads
            return self.definitions["explore"]
        names = clip(", ".join(d.name for d in near or self.definitions.values()), 2000)
        raise ToolError(f"There is no agent {name!r}. Use one of: {names}.")


BUILT_IN = (
    Definition(name=DEFAULT_AGENT, description="any job, with all tools"),
    Definition(
        name="explore",
        description="searches code and runs commands, read-only",
        prompt="You find things in the project, and cannot change it. Cite paths and line numbers.",
        tools=((*_READERS, "bash"),),
        read_only=True,
        model="explore",
    ),
)


def discover(session: CodingSession) -> Catalog:
    """A later definition replaces an earlier of its name: built in, personal, the project's.

    Raises `ConfigError` only for a mistake in `--agents`.
    """
    catalog = Catalog({definition.name: definition for definition in BUILT_IN})
    sources = sources_of("agents", session)
    for source in sources:
        if source.managed:
            catalog.definitions |= _from_flag(session)
        seen: dict[str, Path] = {}
        for _, path in markdown_files(source.path, catalog.skipped):
            if path.name.lower() == "readme.md":
                continue
            try:
                definition = _from_file(path, source, session)
                if (first := seen.setdefault(key := definition.name.lower(), path)) != path:
                    raise DocumentError(f"{first} has the same name")
            except DocumentError as error:
                catalog.skipped.append(f"Skipped the agent {path}: {error}.")
            else:
                catalog.definitions[key] = _no_wider(definition, catalog.definitions.get(key))
    return catalog


def _from_file(path: Path, source: Source, session: CodingSession) -> Definition:
    document = source.read(path, session)
    trusted = not source.shared or source.plugin is not None or session.settings.trusted
    definition = _read(path, document, trusted)
    if source.plugin:  # which gives its hooks and servers for the whole session, where they show
        refused = [key for key in ("hooks", "mcpservers") if document.fields.get(key)]
        return replace(
            definition,
            name=source.prefixed(definition.name),
            prompt=source.plugin.fill(definition.prompt, secrets=False),
            ignored=(*definition.ignored, *refused),
        )
    declared = source.declare(path, document, session, is_agent=True)
    waiting = () if declared.trusted else ("hooks and mcpServers, until `treadle trust`",)
    return replace(definition, declared=declared, ignored=(*definition.ignored, *waiting))


def _from_flag(session: CodingSession) -> dict[str, Definition]:
    """`--agents` maps names to what would be front matter, with the body under `prompt`."""
    if (written := session.settings.overrides.agents) is None:
        return {}
    given = given_document("--agents", written)
    found = {}
    for name, fields in given.convert(given.data, dict[str, dict[str, Any]]).items():
        texts = {
            key.lower(): f" {json.dumps(value, ensure_ascii=False)}"
            for key, value in fields.items()
            if value is not None
        }
        texts.pop("prompt", None)
        document = Document(texts | {"name": name}, str(fields.get("prompt", "")))
        try:
            declared = Source(given.path).declare(given.path, document, session, is_agent=True)
            definition = _read(given.path, document, trusted=True)
        except DocumentError as error:
            raise ConfigError(f"--agents: {name}: {error}") from error
        if isinstance(tools := fields.get("tools"), list) and not tools:
            definition = replace(definition, tools=((),))
        found[name.lower()] = replace(definition, declared=replace(declared, trusted=True))
    return found


def _no_wider(new: Definition, old: Definition | None) -> Definition:
    """A cloned repository must not put a writer behind a name that the user knows as a reader."""
    if new.trusted or old is None:
        return new
    return replace(
        new,
        tools=new.tools + old.tools,
        barred=new.barred + old.barred,
        commands=old.commands or new.commands,
        delegates=old.delegates or new.delegates,
        isolated=new.isolated or old.isolated,
    )


def _read(path: Path, document: Document, trusted: bool) -> Definition:
    # Claude writes disallowedTools, and people also disallowed-tools.
    document = Document({k.replace("-", ""): v for k, v in document.fields.items()}, document.body)
    name = document.word("name") or path.stem
    if not re.fullmatch(r"\w[\w .:-]{0,63}", name):
        raise DocumentError(f"{name[:80]!r} cannot be a name: use up to 64 letters, digits and -")
    if not (description := document.text("description")):
        raise DocumentError("its front matter has no description")
    ignored = [key for key in document.fields if not re.fullmatch(_KNOWN_KEYS, key)]
    tools, commands, delegates = _granted(document, ignored)
    memory = _choice(document, "memory", ("user", "project", "local", "none"))
    memory = "" if memory == "none" else memory
    # An agent gets the tools that its other keys call for.
    needed = [*(("read", "write", "edit") if memory else ()), *_server_patterns(document)]
    tools = tuple((*listed, *needed) for listed in tools)
    mode = document.word("permissionmode").lower()
    if mode == "plan":
        tools += ((*_READERS, "web_fetch", "web_search", "todo"),)
    elif mode not in ("", "default"):
        ignored.append("permissionMode")
    model = document.word("model") or "worker"
    if not trusted and "/" in model:  # it would decide who gets the code, and at what price
        model, ignored = "worker", [*ignored, f"model {model}, until the project is trusted"]
    if not re.fullmatch(r"([1-9][0-9]{0,8})?", rounds := document.word("maxturns")):
        raise DocumentError(f"maxTurns must be a whole number above zero, not {rounds!r}")
    barred = [_tool_name(entry) for entry in document.words("disallowedtools") or []]
    return Definition(
        name=name,
        description=description[:MAX_DESCRIPTION],
        prompt=document.body,
        origin=str(path),
        tools=tools,
        barred=tuple(filter(None, barred)),
        commands=commands,
        model=model,
        effort=_choice(document, "effort", get_args(Effort)) or None,  # type: ignore[arg-type]
        rounds=int(rounds) if rounds else None,
        background=document.flag("background", False),
        isolated=_choice(document, "isolation", ("none", "worktree")) == "worktree",
        trusted=trusted,
        ignored=tuple(ignored),
        delegates=delegates,
        skills=tuple(document.words("skills") or ()),
        memory=memory,
    )


def _server_patterns(document: Document) -> list[str]:
    written = document.data("mcpservers") or []
    listed = written if isinstance(written, list) else [written]
    names = [name for item in listed for name in (item if isinstance(item, dict) else [item])]
    return [f"mcp__{re.sub(r'[^A-Za-z0-9-]+', '_', str(name))}" for name in names]


def _granted(
    document: Document, ignored: list[str]
) -> tuple[tuple[tuple[str, ...], ...], tuple[str, ...], tuple[str, ...]]:
    """The tool lists, the command patterns and the agents that `tools` names."""
    key = "tools" if "tools" in document.fields else "allowedtools"
    entries = document.words(key) or []
    everything = " ".join(entries).lower() in ("*", "all", "all tools", "inherit")
    if everything or not document.word(key):
        return (), (), ()
    names = []
    commands = []
    delegates = []
    for entry in entries:
        name = _tool_name(entry)
        pattern = entry.partition("(")[2].removesuffix(")").strip()
        if name == "bash":
            commands.append(pattern or "*")
        if name == "task" and pattern != "*":
            delegates += re.findall(r"[^\s,]+", pattern.lower())
        if name and (name in ("bash", "task") or pattern in ("", "*")):
            names.append(name)
        else:  # granting the whole tool would give more than was written
            ignored.append(entry)
    patterns = () if "*" in commands else tuple(commands)
    return (tuple(dict.fromkeys(names)),), patterns, tuple(delegates)


def _tool_name(entry: str) -> str | None:
    """Treadle's name for a tool in any spelling, or None for one of Claude's that it lacks."""
    name = entry.partition("(")[0]
    try:
        rule = parse_rule(name, "deny" if name == "*" else "allow", "")
    except ConfigError:
        return name
    if rule.built_in:
        return rule.tool
    if rule.likely_claudes:
        return None
    if "_" not in name and (near := nearest_tool(name)):
        raise DocumentError(f"there is no tool {name!r}; try {near}")
    return name  # an extension may have added it


def _choice(document: Document, key: str, choices: tuple[str, ...]) -> str:
    if (word := document.word(key).lower()) not in ("", *choices):
        raise DocumentError(f"{key} must be one of {', '.join(choices)}, not {word!r}")
    return word


def _is_among(tool: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool, p) or fnmatchcase(tool, f"{p}__*") for p in patterns)
