"""Permission rules as they are written, in Treadle's spelling or Claude Code's."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from treadle.errors import ConfigError

Effect = Literal["allow", "ask", "deny"]
EFFECTS: tuple[Effect, ...] = ("deny", "ask", "allow")

MAX_ALTERNATIVES = 256

#: The built-in names that rules are checked against as they are read, before any tool is loaded.
#: They decide nothing about a call: its tool's own declaration does.
_PATH_RULES = ("read", "grep", "glob", "lsp", "edit", "write")
_PLAIN_RULES = ("task_status", "task_wait", "task_stop", "web_search", "todo", "exit_plan_mode")
_TOOLS = (*_PATH_RULES, *_PLAIN_RULES, "bash", "web_fetch", "task", "skill", "network")

#: Every spelling of a tool, in lower case and without underscores.
_SPELLINGS = {tool.replace("_", ""): tool for tool in _TOOLS} | {
    "multiedit": "edit",
    "ls": "glob",
    "agent": "task",
    "todowrite": "todo",
    "bashoutput": "task_status",
    "taskoutput": "task_status",
    "killshell": "task_stop",
    "killbash": "task_stop",
}
#: Claude's tools that Treadle lacks, and whose names could pass for slips of the pen.
_CLAUDE_ONLY = ("TodoRead", "TaskGet", "TaskList", "TaskCreate", "TaskUpdate", "EnterPlanMode")


class Rule(Struct, frozen=True):
    """One permission rule, such as the deny rule `read(.env)`."""

    effect: Effect
    tool: str  # Treadle's name for it; for MCP, a server or a pattern too
    pattern: str | None  # None stands for every call
    text: str  # as written
    origin: str  # a file, or a flag
    claude: bool = False  # it comes from one of Claude Code's files
    built_in: bool = True  # if not, only an extension or an embedding program can have its tool
    place: str = ""  # its file, line and column, if it is not `built_in`

    def __str__(self) -> str:
        return f"the {self.effect} rule {self.text} ({self.origin})"

    @property
    def name(self) -> str:
        """The tool's name as the rule spells it."""
        return self.text.partition("(")[0].strip()

    def names(self, tool: str) -> bool:
        """Whether it is written for this very tool, in any case and with or without `_`."""
        return tool == self.tool or _plain(tool) == _plain(self.name)

    @property
    def likely_claudes(self) -> bool:
        """Whether it seems to be about a tool that Claude Code has and Treadle lacks."""
        if self.name in _CLAUDE_ONLY:
            return True
        return bool(re.fullmatch(r"[A-Z][A-Za-z]+", self.name)) and not nearest_tool(self.name)

    def no_such_tool(self, others: Iterable[str] = ()) -> str:
        """What to say when neither a built-in tool nor any of `others` has this rule's name."""
        name = self.name
        start = f"{self.place or self.origin}: there is no tool {name!r}"
        if near := nearest_tool(name, others):
            return f"{start}. Did you mean {near}?"
        advice = f"write bash({name}*) for a command, read({name}) for a file, or mcp__SERVER__TOOL"
        return f"{start}: {advice}"


def parse_rule(text: str, effect: Effect, origin: str) -> Rule:
    """Raises `ConfigError` if it is no rule. Whether its tool exists is checked later."""
    text = text.strip()
    if not text.isprintable():  # as pasted from a web page
        text = re.sub(r"\s", " ", re.sub("[\u200b\ufeff]", "", text))
        if re.search("[\x00-\x1f\ud800-\udfff]", text):
            raise ConfigError(f"{text!r} is not a rule: it holds a control character")
    name, bracket, rest = text.partition("(")
    name = name.strip()
    if not re.fullmatch(r"[\w.*-]+", name) or (bracket and not rest.endswith(")")):
        raise ConfigError(f"{text!r} is not a rule: write TOOL or TOOL(PATTERN), as in bash(make*)")
    pattern = rest[:-1].strip() if bracket else None
    built_in = _built_in_name(name, effect)
    tool = built_in or name
    if not built_in and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", name):
        raise ConfigError(Rule(effect, name, None, text, "").no_such_tool().removeprefix(": "))
    if pattern == "":
        raise ConfigError(f"{text!r} has an empty pattern: write {name} for every call")
    if pattern == "*" and (effect != "allow" or tool not in ("edit", "write")):
        pattern = None
    if pattern is not None:
        pattern = _checked_pattern(tool, pattern, text)
    return Rule(effect, tool, pattern, text, origin, built_in=built_in is not None)


def flag_rules(allow: Iterable[str], deny: Iterable[str]) -> list[Rule]:
    """The rules of `--allow` and `--deny`."""
    given: list[tuple[Effect, str]] = [("allow", text) for text in allow]
    given += [("deny", text) for text in deny]
    rules = []
    for effect, text in given:
        try:
            rules.append(parse_rule(text, effect, f"--{effect}"))
        except ConfigError as error:
            raise ConfigError(f"--{effect}: {error}") from error
    return rules


def reject_unknown_tools(rules: Iterable[Rule]) -> None:
    """Raise `ConfigError` for a restriction with a slip in it, where only built-in tools exist."""
    for rule in rules:
        plausible = rule.likely_claudes or ("_" in rule.name and not nearest_tool(rule.name))
        if rule.effect != "allow" and not rule.built_in and not plausible:
            raise ConfigError(rule.no_such_tool())


def nearest_tool(name: str, others: Iterable[str] = ()) -> str | None:
    """The tool, built in or among `others`, of which `name` may be a misspelling."""
    import difflib

    spellings = _SPELLINGS | {_plain(other): other for other in others}
    near = difflib.get_close_matches(_plain(name), spellings, n=1, cutoff=0.75)
    return spellings[near[0]] if near else None


def host_pattern(pattern: str) -> str:
    """The host that a pattern such as `domain:example.com` names."""
    return re.sub(r"^(domain:\s*)?(https?://)?", "", pattern.lower()).rstrip("/.")


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _built_in_name(name: str, effect: Effect) -> str | None:
    if name.startswith("mcp__") and len(name) > len("mcp__"):
        return name
    if name == "*" and effect != "allow":
        return name
    return _SPELLINGS.get(_plain(name))


def _checked_pattern(tool: str, pattern: str, text: str) -> str:
    if tool in _PLAIN_RULES or tool == "*" or tool.startswith("mcp__"):
        raise ConfigError(f"{text!r} cannot have a pattern: write {tool} alone")
    if re.match(r"[^('\"]*\)\s*[, ]\s*\w+\(", pattern):
        raise ConfigError(f"{text!r} is several rules: give each one separately")
    if tool == "web_fetch":
        return _domain(pattern, text)
    if tool == "network":
        return _host_and_port(pattern, text)
    if tool in _PATH_RULES or tool not in _TOOLS:  # another tool's subject may be a path
        if math.prod(part.count(",") + 1 for part in pattern.split("{")[1:]) > MAX_ALTERNATIVES:
            raise ConfigError(f"{text[:80]!r} has over {MAX_ALTERNATIVES} alternatives in braces")
        if pattern.startswith("!"):
            raise ConfigError(f"{text!r}: a path pattern cannot be negated")
        if pattern[0] in "'\"" and pattern[-1] == pattern[0] and len(pattern) > 2:
            return pattern[1:-1]
    return pattern


def _host_and_port(pattern: str, text: str) -> str:
    """In the spelling that connections are compared in. Every loopback address is `localhost`."""
    import ipaddress

    written = host_pattern(pattern)
    written = f"[{written}]" if written.count(":") > 1 and "[" not in written else written
    parts = re.fullmatch(r"(\[[0-9a-f:.]+\]|[\w*.-]+?)\.?(?::(\d{1,5}|\*))?", written)
    try:
        if not parts or not (parts[2] in (None, "*") or 0 < int(parts[2]) < 65536):
            raise ValueError
        host = parts[1].encode("idna").decode()
        if host.startswith("[") or re.fullmatch(r"[\d.]+", host):
            address = ipaddress.ip_address(host.strip("[]"))
            host = f"[{address}]" if address.version == 6 else str(address)
            host = "localhost" if address.is_loopback else host
    except ValueError as error:
        examples = "network(example.com), network(*.example.com) or network(localhost:5432)"
        raise ConfigError(f"{text!r} must name a host, as in {examples}") from error
    return host if parts[2] in (None, "*") else f"{host}:{int(parts[2])}"


def _domain(pattern: str, text: str) -> str:
    host = host_pattern(pattern)
    if not re.fullmatch(r"[\w*.-]+|\[?[0-9a-f]*:[0-9a-f.]*:[0-9a-f:.]*\]?", host):
        raise ConfigError(f"{text!r} must name a host alone, as in web_fetch(domain:example.com)")
    return host.strip("[]")
