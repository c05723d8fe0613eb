"""Hooks as they are declared in settings."""

import re
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from treadle.coder.config import Declared
from treadle.coder.config.layer import chosen
from treadle.coder.config.rules import Rule, nearest_tool, parse_rule
from treadle.errors import ConfigError

EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "UserPromptExpansion",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "Notification",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "StopFailure",
    "PreCompact",
    "PostCompact",
    "SessionEnd",
)
#: A hook of these can prevent something, so it is never dropped for a mistake.
GUARDING = (
    "UserPromptSubmit",
    "UserPromptExpansion",
    "PreToolUse",
    "PermissionRequest",
    "Stop",
    "SubagentStop",
)
_NEEDS = {
    "command": "command",
    "prompt": "prompt",
    "agent": "prompt",
    "http": "url",
    "mcp_tool": "tool",
}


class Handler(Struct, frozen=True, rename="camel"):
    """What a hook runs, and how."""

    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None  # with these, `command` is a program and no shell is used
    prompt: str = ""
    model: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    allowed_env_vars: tuple[str, ...] = ()
    timeout: Annotated[float, Meta(gt=0)] | None = None
    background: bool = field(default=False, name="async")
    condition: str | None = field(default=None, name="if")
    on_failure: str = "continue"
    server: str = ""
    tool: str = ""
    input: dict[str, Any] = {}
    shell: str = "bash"
    once: bool = False
    async_rewake: bool = False  # in the background, but exit status 2 still reaches the model
    rewake_message: str = ""

    @property
    def label(self) -> str:
        """A short form of what it runs."""
        return " ".join((self.command or self.url or self.prompt or self.tool).split())[:120]


class _Group(Struct):
    hooks: list[Handler]
    matcher: str | None = None


class Hook(Struct, frozen=True):
    """One handler for one event."""

    event: str
    matcher: str
    handler: Handler
    condition: Rule | None
    declared: Declared
    passing: bool = False  # a skill or an agent brought it, so it ends with the context
    agent: str | None = None  # the only child that it is for, or "" for the main agent alone

    def matches(self, *names: str) -> bool:
        """Plain names must match whole; anything else is a regular expression, unanchored."""
        if self.matcher in ("", "*") or not names:
            return True
        if re.fullmatch(
            r"[\w|, -]+\.?", self.matcher
        ):  # in any case: a guard that misses is silent
            if any(chosen(name, names) for name in re.split("[|,]", self.matcher)):
                return True
            if not self.matcher.endswith("."):
                return False
        return any(re.search(self.matcher, name) for name in names)


class Declarations:
    """A mistake in a guard raises `ConfigError`: one that is dropped lets everything through."""

    def __init__(self, declared: Declared) -> None:
        self.hooks: list[Hook] = []
        self.unsupported: list[str] = []
        self.mistakes: list[str] = []
        for event, written in declared.value.items():
            self._read_event(event, written, declared)

    def _read_event(self, event: str, written: Any, declared: Declared) -> None:
        place = f"{declared.origin}: hooks.{event}"
        if event not in EVENTS:
            import difflib

            spellings = {name.lower(): name for name in EVENTS}
            if near := difflib.get_close_matches(event.lower(), spellings, n=1, cutoff=0.87):
                meant = spellings[near[0]]
                self._mistake(meant, f"{place}: there is no such event. Did you mean {meant}?")
            else:
                self.unsupported.append(f"{event} ({declared.origin}): Treadle has no such event")
            return
        for group in written if isinstance(written, list) else [written]:
            try:
                self._read_group(event, msgspec.convert(group, _Group, strict=False), declared)
            except (msgspec.ValidationError, re.error, ConfigError) as error:
                self._mistake(event, f"{place}: {error}")

    def _read_group(self, event: str, group: _Group, declared: Declared) -> None:
        matcher = (group.matcher or "").strip()
        if matcher != "*":
            re.compile(matcher)
        origin = declared.origin
        for handler in group.hooks:
            if handler.type not in _NEEDS:
                raise ConfigError(f"type must be one of {', '.join(_NEEDS)}: {handler.type!r}")
            if not getattr(handler, _NEEDS[handler.type]).strip():
                raise ConfigError(f"a {handler.type} hook needs a `{_NEEDS[handler.type]}`")
            rule = parse_rule(handler.condition, "ask", origin) if handler.condition else None
            if (
                rule
                and not rule.built_in
                and (near := nearest_tool(rule.name))
                and not rule.likely_claudes
            ):
                raise ConfigError(f"there is no tool {rule.name!r}. Did you mean {near}?")
            self.hooks.append(Hook(event, matcher, handler, rule, declared))

    def _mistake(self, event: str, text: str) -> None:
        if event in GUARDING:
            raise ConfigError(text)
        self.mistakes.append(text)
