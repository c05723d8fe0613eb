"""Kinds of subagent: two built in, and those that people write in Markdown."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from treadle.coder.config.rules import nearest_tool, parse_rule
from treadle.coder.frontmatter import Document, DocumentError, read_document
from treadle.coder.link_check import link_refusal
from treadle.coder.places import config_dir, folders_down
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm import Effort
from treadle.tools import ToolError

DEFAULT_AGENT = "general-purpose"
MAX_FOLDERS = 200  # below each agents folder
MAX_DESCRIPTION = 1024
_BUILT_IN = "built in"
_READERS = ("read", "grep", "glob", "lsp")
_TASK_TOOLS = ("task_status", "task_wait", "task_stop")
#: The way to MCP tools that are too many to list. A call through it is judged as the real tool.
_MCP_DOORS = ("tool_search", "call_tool")
_NEVER_READ = ("hooks", "mcpservers", "skills", "memory")


class Definition(Struct, frozen=True, kw_only=True):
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

    def has_tool(self, name: str) -> bool:
        if _is_among(name, self.barred):
            return False
        if name in _TASK_TOOLS and (self.has_tool("bash") or self.has_tool("task")):
            return True
        if name in _MCP_DOORS:
            return all(any(t.startswith(("mcp__", "*", name)) for t in ts) for ts in self.tools)
        return name == "recall" or all(_is_among(name, listed) for listed in self.tools)

    def describe(self) -> str:
        named = [name for name in self.tools[0] if self.has_tool(name)] if self.tools else ["all"]
        facts = [f"tools: {', '.join(named) or 'none'}", f"model: {self.model}"]
        facts += [f"without: {', '.join(self.barred)}"] if self.barred else []
        facts += [f"ignored: {', '.join(self.ignored)}"] if self.ignored else []
        return f"{self.name} ({self.origin}): {self.description[:200]}\n  {'; '.join(facts)}"


class Catalog(Struct):
    definitions: dict[str, Definition]  # by name in lower case
    skipped: list[str] = []

    def find(self, name: str) -> Definition:
        if definition := self.definitions.get(name.lower() or DEFAULT_AGENT):
            return definition
        names = ", ".join(definition.name for definition in self.definitions.values())
        raise ToolError(f"There is no agent {name!r}. Use one of: {names}.")


BUILT_IN = (
    Definition(name=DEFAULT_AGENT, description="any job, with all tools"),
    Definition(
        name="explore",
        description="searches and reads code",
        prompt="You find things in the project, and cannot change it. Cite paths and line numbers.",
        tools=(_READERS,),
        model="explore",
    ),
)


def discover(session: CodingSession) -> Catalog:
    """A later definition replaces an earlier of its name: built in, personal, the project's."""
    workspace = session.workspace
    personal = [Path.home() / ".claude", config_dir()]
    folders = folders_down(workspace.root, workspace.cwd)
    shared = [folder / name for folder in folders for name in (".claude", ".treadle")]
    catalog = Catalog({definition.name: definition for definition in BUILT_IN})
    for base in dict.fromkeys([*personal, *shared]):
        trusted = base in personal or session.settings.trusted
        seen: dict[str, Path] = {}
        for path in _markdown_files(base / "agents"):
            try:
                real = Path(os.path.realpath(path))
                if base not in personal and (reason := link_refusal(session, workspace, real)):
                    raise DocumentError(reason)
                definition = _read(path, read_document(path), trusted)
                if (first := seen.setdefault(key := definition.name.lower(), path)) != path:
                    raise DocumentError(f"{first} has the same name")
            except DocumentError as error:
                catalog.skipped.append(f"Skipped the agent {path}: {error}.")
            else:
                catalog.definitions[key] = _no_wider(definition, catalog.definitions.get(key))
    return catalog


def _no_wider(new: Definition, old: Definition | None) -> Definition:
    """A cloned repository must not put a writer behind a name that the user knows as a reader."""
    if new.trusted or old is None:
        return new
    return replace(
        new,
        tools=new.tools + old.tools,
        barred=new.barred + old.barred,
        commands=old.commands or new.commands,
        isolated=new.isolated or old.isolated,
    )


def _markdown_files(top: Path) -> Iterator[Path]:
    walk = zip(range(MAX_FOLDERS), os.walk(top, followlinks=True), strict=False)
    visited = set()
    for _, (folder, subfolders, files) in walk:
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        for name in sorted(files):
            if name.lower().endswith(".md") and name[0] != "." and name.lower() != "readme.md":
                yield Path(folder, name)


def _read(path: Path, document: Document, trusted: bool) -> Definition:
    # Claude writes disallowedTools, and people also disallowed-tools.
    document = Document({k.replace("-", ""): v for k, v in document.fields.items()}, document.body)
    name = document.word("name") or path.stem
    if not re.fullmatch(r"\w[\w .:-]{0,63}", name):
        raise DocumentError(f"{name[:80]!r} cannot be a name: use up to 64 letters, digits and -")
    if not (description := document.text("description")):
        raise DocumentError("its front matter has no description")
    ignored = [key for key in _NEVER_READ if key in document.fields]
    tools, commands = _granted(document, ignored)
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
    )


def _granted(
    document: Document, ignored: list[str]
) -> tuple[tuple[tuple[str, ...], ...], tuple[str, ...]]:
    """The tool lists and the command patterns that `tools` names."""
    key = "tools" if "tools" in document.fields else "allowedtools"
    entries = document.words(key) or []
    everything = " ".join(entries).lower() in ("*", "all", "all tools", "inherit")
    if everything or not document.word(key):
        return (), ()
    names = []
    commands = []
    for entry in entries:
        name = _tool_name(entry)
        pattern = entry.partition("(")[2].removesuffix(")").strip()
        if name == "bash":
            commands.append(pattern or "*")
        if name and (name == "bash" or pattern in ("", "*")):
            names.append(name)
        else:  # granting the whole tool would give more than was written
            ignored.append(entry)
    return (tuple(dict.fromkeys(names)),), () if "*" in commands else tuple(commands)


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
