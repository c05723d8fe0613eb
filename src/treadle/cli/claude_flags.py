"""Claude Code's flags, so that its command lines run with only the program's name changed.

They are left out of `--help`. Where Treadle has the same flag under another name, that is used.
"""

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treadle.cli.flags import Kind
    from treadle.headless.claude import ClaudeFormat

_SYNONYMS = {
    # Click takes a short flag for a misspelt long one first, and loads difflib to suggest another.
    "-p": "--print",
    "-c": "--continue",
    "-r": "--resume",
    "-n": "--name",
    "-v": "--version",
    "-w": "--worktree",
    "--fork-session": "--fork",
    "--max-turns": "--max-rounds",
    "--max-budget-usd": "--max-cost",
    "--allowed-tools": "--allowedTools",
    "--disallowed-tools": "--disallowedTools",
}
_RULE = r"[^\s,(]+(?:\(.*?\)(?=$|[\s,]+[\w*]|,))?"
_TOOL_NAME = r"[A-Z][A-Za-z]+|mcp__\S+|\*"
_MODES = ("default", "manual", "auto", "dontAsk", "acceptEdits", "plan", "bypassPermissions")
_TEXTS = (
    "--agent",
    "--agents",
    "--append-system-prompt",
    "--fallback-model",
    "--json-schema",
    "--permission-prompt-tool",
    "--session-id",
    "--setting-sources",
    "--system-prompt",
)
_LISTS = (
    "--allowedTools",
    "--disallowedTools",
    "--tools",
    "--mcp-config",
    "--plugin-dir",
    "--settings",
)
_SWITCHES = (
    "--bare",
    "--dangerously-skip-permissions",
    "--disable-slash-commands",
    "--include-partial-messages",
    "--no-session-persistence",
    "--replay-user-messages",
    "--strict-mcp-config",
    "--verbose",
)
#: What they ask for is always so in Treadle.
_MOOT = ("--allow-dangerously-skip-permissions", "--no-chrome", "--forward-subagent-text")
#: They only add detail to Claude Code's own output or logs, so a run goes on without them.
_WITHOUT_EFFECT = ("--debug", "--include-hook-events", "--exclude-dynamic-system-prompt-sections")
#: What each flag takes.
KINDS: "dict[str, Kind]" = {
    **dict.fromkeys(_TEXTS, "text"),
    **dict.fromkeys(_LISTS, "list"),
    **dict.fromkeys((*_SWITCHES, *_MOOT, *_WITHOUT_EFFECT), "switch"),
    "--output-format": ("text", "json", "stream-json"),
    "--input-format": ("text", "stream-json"),
    "--permission-mode": _MODES,
    "--system-prompt-file": "file",
    "--append-system-prompt-file": "file",
}


class FlagError(Exception):
    """The flags contradict each other, or lack something."""


def translate(words: list[str], valued: set[str]) -> list[str]:
    """Put in Treadle's names, and repeat a flag to which Claude Code gives several values."""
    translated: list[str] = []
    rest = list(words)
    while rest and rest[0] != "--":
        written = rest.pop(0)
        name, equals, value = written.partition("=")
        flag = _SYNONYMS.get(name, name)
        if written == "-w" and rest and re.fullmatch(r"\w[\w./-]*", rest[0]):
            translated.append(f"{flag}={rest.pop(0)}")
            continue
        translated.append(flag + equals + value)
        takes_next = flag in valued and not equals and rest and flag != "--worktree"
        if takes_next and not (flag == "--resume" and rest[0].startswith("-")):
            translated.append(rest.pop(0))
            while rest and _is_another_value(flag, rest[0]):
                translated += [flag, rest.pop(0)]
    return translated + rest


class ClaudeFlags:
    """The values of the flags, taken out of `chosen`, which keeps Treadle's own."""

    def __init__(self, chosen: dict[str, Any]) -> None:
        names = [name for name in chosen if name.startswith("claude_")]
        self._values = {name: chosen.pop(name) for name in names}

    def __getitem__(self, flag: str) -> Any:
        return self._values[key_of(flag)]

    def check(self, headless: bool, output: str | None, chosen: dict[str, Any]) -> None:
        """Raises `FlagError` for flags that contradict each other."""
        for flag in (
            "--output-format",
            "--input-format",
            "--json-schema",
            "--permission-prompt-tool",
        ):
            if self[flag] is not None and not headless:
                raise FlagError(f"{flag} needs -p.")
            if self[flag] is not None and output:
                raise FlagError(f"Give --output or {flag}, not both.")
        streams = self["--output-format"] == "stream-json"
        for flag in ("--include-partial-messages", "--replay-user-messages"):
            if self[flag] and not streams:
                raise FlagError(f"{flag} needs --output-format stream-json.")
        if self["--permission-prompt-tool"] == "stdio" and not (streams and self.streams_input):
            raise FlagError("--permission-prompt-tool stdio needs stream-json in and out.")
        if chosen["mode"] and self._mode:
            raise FlagError("Give --mode or Claude Code's flag for the mode, not both.")
        if self["--system-prompt"] and self["--system-prompt-file"]:
            raise FlagError("Give --system-prompt or --system-prompt-file, not both.")
        if (session_id := self["--session-id"]) is not None:
            if not re.fullmatch(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}", session_id):
                raise FlagError("--session-id must be a UUID.")
            if (chosen["resume"] or chosen["resume_latest"]) and not chosen["fork"]:
                raise FlagError("--session-id with --resume or --continue needs --fork-session.")
        if wrong := set(self._sources) - {"user", "project", "local"}:
            raise FlagError(f"--setting-sources takes user, project and local, not {min(wrong)}.")
        for flag in _WITHOUT_EFFECT:
            if self[flag]:
                print(f"treadle: {flag} has no effect here.", file=sys.stderr)

    @property
    def streams_input(self) -> bool:
        """Whether standard input holds JSON lines, and so is no part of the prompt."""
        return bool(self["--input-format"] == "stream-json")

    def options(self) -> dict[str, Any]:
        """The fields of `Options` that the flags set."""
        from treadle.coder.config import OWN_MODES, Overrides

        overrides = Overrides(
            settings=self["--settings"],
            flags=self._as_settings(),
            sources=self._sources,
            mcp_configs=self["--mcp-config"],
            strict_mcp=self["--strict-mcp-config"],
            plugin_dirs=self["--plugin-dir"],
            agents=self["--agents"],
            bare=self["--bare"],
            no_skills=self["--disable-slash-commands"],
        )
        tools = _rules(self["--tools"])
        added = [self["--append-system-prompt"], _text_of(self["--append-system-prompt-file"])]
        return {
            "overrides": None if overrides == Overrides() else overrides,
            "system_prompt": _text_of(self["--system-prompt-file"]) or self["--system-prompt"],
            "append_system_prompt": "\n\n".join(filter(None, added)),
            "tools": tuple(tools) if self["--tools"] and tools != ["default"] else None,
            "session_id": self["--session-id"],
            "persist": not self["--no-session-persistence"],
            **({"mode": OWN_MODES[self._mode]} if self._mode else {}),
        }

    def format(self) -> "ClaudeFormat | None":
        """None unless a flag asks for Claude Code's input or output."""
        asked = ("--output-format", "--input-format", "--json-schema", "--permission-prompt-tool")
        if all(self[flag] is None for flag in asked):
            return None
        from treadle.coder.config import given_document
        from treadle.headless.claude import ClaudeFormat

        schema = self["--json-schema"]
        return ClaudeFormat(
            output=self["--output-format"] or "text",
            stream_input=self.streams_input,
            verbose=self["--verbose"],
            partial_messages=self["--include-partial-messages"],
            replay_user_messages=self["--replay-user-messages"],
            schema=None if schema is None else given_document("--json-schema", schema).data,
            permission_prompt_tool=self["--permission-prompt-tool"],
        )

    @property
    def _mode(self) -> str | None:
        skips = self["--dangerously-skip-permissions"]
        mode: str | None = self["--permission-mode"]
        return "bypassPermissions" if skips and mode != "plan" else mode

    @property
    def _sources(self) -> tuple[str, ...]:
        written = self["--setting-sources"]
        return tuple(re.findall(r"[^\s,]+", "user,project,local" if written is None else written))

    def _as_settings(self) -> str:
        permissions = {
            "allow": _rules(self["--allowedTools"]),
            "deny": _rules(self["--disallowedTools"]),
            "defaultMode": self._mode,
        }
        # A script that lists what is allowed, or asks for Claude's own default, counts on the
        # rest being denied. The sandbox alone must then not allow an edit or a command.
        is_strict = bool(self["--allowedTools"]) or self._mode in ("default", "manual")
        settings = {
            "permissions": {key: value for key, value in permissions.items() if value},
            "sandbox": {"autoAllowBashIfSandboxed": False} if is_strict else {},
            "agent": self["--agent"],
            "fallbackModel": self["--fallback-model"],
        }
        given = {key: value for key, value in settings.items() if value}
        return json.dumps(given) if given else ""


def key_of(flag: str) -> str:
    """The name of a flag's value among those of all flags."""
    return "claude_" + flag[2:].lower().replace("-", "_")


def _rules(values: tuple[str, ...]) -> list[str]:
    """Split at commas and spaces outside brackets."""
    return [rule for value in values for rule in re.findall(_RULE, value.strip(), re.DOTALL)]


def _is_another_value(flag: str, word: str) -> bool:
    """Claude Code takes every word up to the next flag. A prompt is told from them by its look."""
    if flag in ("--allowedTools", "--disallowedTools", "--tools"):
        names = [rule.partition("(")[0] for rule in _rules((word,))]
        return bool(names) and all(re.fullmatch(_TOOL_NAME, name) for name in names)
    if flag == "--mcp-config":
        return word.startswith("{") or (word.endswith(".json") and os.path.exists(word))
    return flag == "--add-dir" and "/" in word and os.path.isdir(word)


def _text_of(path: str | None) -> str | None:
    if path is None:
        return None
    from treadle.coder import decode_text

    return decode_text(Path(path).read_bytes()).strip()
