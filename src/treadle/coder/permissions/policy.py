"""The order in which the mode, the rules and the sandbox decide about a call."""

import itertools
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.access.hosts import rules_for_host
from treadle.coder.config.rules import Rule, host_pattern, parse_rule
from treadle.coder.permissions.file_calls import FileCall
from treadle.coder.permissions.ruling import (
    PLAN_DENIAL,
    Ruling,
    ask,
    by_rule,
    concerns,
    first,
    offerable,
    strictest,
)
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.llm import Json
from treadle.tools import FILE_KINDS, PATH_ARGUMENTS, Tool, ToolKind, texts_in

if TYPE_CHECKING:
    from treadle.coder.permissions.shell_calls import ShellCall

#: Tools of these kinds change nothing by themselves. What a subagent changes is judged then.
_HARMLESS = ("read", "search", "delegate", "think", "switch_mode")
#: The commands that count as edits in Claude Code's `acceptEdits` mode.
_FILE_COMMANDS = [
    f"bash({name} *)" for name in ("mkdir", "touch", "cp", "mv", "rm", "rmdir", "sed")
]


class Evaluation:
    """The ruling on one call, from what its tool declares.

    `thorough` looks for an allow rule even where the sandbox makes it needless.
    """

    def __init__(
        self,
        session: CodingSession,
        tool: Tool,
        arguments: Json,
        workspace: Workspace,
        *,
        thorough: bool = False,
    ) -> None:
        self._session = session
        self._mode = session.mode
        self._bans = session.settings.bans
        self._access = session.get(Access)
        self._tool = tool
        self._arguments = arguments
        self._subjects = tool.subjects(arguments)
        self._workspace = workspace
        self._thorough = thorough
        self._rules = [rule for rule in self._access.rules if concerns(rule, tool.name, tool.kind)]

    async def rule(self) -> Ruling:
        """Whether the call runs, asks or is denied."""
        tool = self._tool
        if tool.kind == "execute" and tool.confined:
            return await self._bash()
        if tool.kind in FILE_KINDS and self._subjects:
            return strictest([await self._file(path) for path in self._subjects])
        if tool.kind == "execute" and self._subjects:
            return self._own_command()
        rulings = [self._other(subject) for subject in self._subjects or [""]]
        return strictest([*rulings, *self._undeclared_paths()])

    async def _file(self, path: str) -> Ruling:
        tool = self._tool
        if tool.kind == "edit":
            await self._session.get(Sandbox).confines()  # which decides where /tmp is
        try:
            call = FileCall(tool.name, tool.kind, path, self._workspace, self._access)
        except ValueError as error:
            return Ruling("deny", f"that cannot be a file's name: {error}.")
        if tool.kind != "edit":
            decided = call.unreadable() or self._by_rules(call.rules, call.name)
            return decided or Ruling("allow", "Reading needs no approval.")
        refusal = call.unchangeable() or self._plan_denial() or call.out_of_bounds()
        return refusal or call.placed(self._by_rules(call.rules, call.name) or await self._edit())

    def _undeclared_paths(self) -> Iterator[Ruling]:
        """A tool that declares no kind may still take a path, so rules on paths restrict it."""
        if self._tool.kind != "other":
            return
        kinds: list[ToolKind] = ["read"] if self._tool.read_only else ["read", "edit"]
        paths = [path for key in PATH_ARGUMENTS for path in texts_in(self._arguments.get(key))]
        for path, kind in itertools.product(paths, kinds):
            with suppress(ValueError):  # then it names no file
                call = FileCall(self._tool.name, kind, path, self._workspace, self._access)
                call.rules = [r for r in call.rules if r.pattern and r.effect != "allow"]
                if ruling := call.unreadable() or self._by_rules(call.rules, call.name):
                    yield ruling

    def _by_rules(self, rules: list[Rule], subject: str) -> Ruling | None:
        """What is left to decide once nothing denies the call."""
        if self._mode == "yolo":
            return Ruling("allow", "Yolo mode allows all that is not denied.")
        rule = first(rules, "ask") or first(rules, "allow")
        return by_rule(rule, subject) if rule else None

    def _plan_denial(self) -> Ruling | None:
        return Ruling("deny", PLAN_DENIAL) if self._mode == "plan" else None

    async def _edit(self) -> Ruling:
        if self._mode == "accept-edits":
            return Ruling("allow", "Accept-edits mode allows edits in the project.")
        if not self._bans.unasked_commands and await self._session.get(Sandbox).confines():
            return Ruling("allow", "Edits in the project are allowed while a sandbox works.")
        return ask(f"{self._no_sandbox()}, so edits ask.", ["edit"], flag="--mode accept-edits")

    def _other(self, value: str) -> Ruling:
        tool = self._tool
        always = tool.name
        fetches = tool.kind == "fetch"
        if fetches and tool.subject:
            value = _host(value)
            if not value:
                return Ruling("deny", "give a full URL that starts with http:// or https://.")
            always = f"{tool.name}(domain:{value})"
        subject = f"{tool.name}({value})" if value else tool.name
        rules = [rule for rule in self._rules if _matches(rule, tool, value)]
        if fetches and value:  # a host that commands may not reach is closed to fetches too
            rules += [r for r in rules_for_host(self._access.rules, value, 0, "deny") if r.pattern]
        if denial := first(rules, "deny"):
            return by_rule(denial, subject)
        harmless = not fetches and (tool.read_only or tool.kind in _HARMLESS)
        isolation = self._arguments.get("isolation") if tool.kind == "delegate" else None
        changes = isolation not in (None, "", "none") or not (harmless or tool.read_only)
        if changes and (refusal := self._plan_denial()):
            return refusal
        if decided := self._by_rules(rules, subject):
            return decided
        if harmless:
            return Ruling("allow", f"{tool.name} changes nothing by itself.")
        if fetches and _is_private(value):
            question = ask(f"{value} is a private address.", offerable([always], tool.name))
            return replace(question, risk="high", private_host=True)
        effect = "reaches the network" if fetches else "may change things"
        offered = offerable([always], tool.name)
        flag = "" if offered else "--mode yolo"
        return ask(f"{subject} {effect}, outside the sandbox.", offered, flag=flag)

    # Commands

    def _own_command(self) -> Ruling:
        """A tool that runs a command line itself, with no sandbox round it."""
        from treadle.coder.permissions.shell_calls import ShellCall

        name = self._tool.name
        blanket = [rule for rule in self._rules if rule.pattern is None]
        if denial := first(blanket, "deny"):
            return by_rule(denial, name)
        call = ShellCall("\n".join(self._subjects), self._rules, self._workspace, self._access)
        files = call.file_access
        if denied := call.restricted("deny") or files.forbidden_write() or files.forbidden_read():
            return denied
        if not self._tool.read_only and (refusal := self._plan_denial()):
            return refusal
        if question := self._question(call, first(blanket, "ask"), leaves=False):
            return question
        if decided := self._by_rules(blanket, name):
            return decided
        if rules := call.allowed_by(self._rules):
            return _allowed(rules)
        return ask(f"{name} runs a command outside the sandbox.", [name])

    async def _bash(self) -> Ruling:
        blanket = [rule for rule in self._rules if rule.pattern is None]
        if denial := first(blanket, "deny"):
            return by_rule(denial, "bash")
        works = await self._session.get(Sandbox).confines()
        leaves = works and not self._arguments.get("sandbox", True)
        confined = works and not leaves
        if not confined and (ban := self._bans.leaving_sandbox):
            return Ruling("deny", f"{ban} forbids commands outside the sandbox.")
        guards_files = any(
            r.effect == "deny" and r.tool in ("edit", "write") for r in self._access.rules
        )
        restricted = any(rule.effect != "allow" for rule in self._rules) or guards_files
        restricted = restricted or bool(self._bans.unasked_commands)
        sandboxed = Ruling("allow", "It runs in the sandbox.")
        read_only = self._mode == "plan" or self._workspace.read_only
        if confined and not (restricted or read_only or self._thorough):
            return sandboxed

        from treadle.coder.permissions.shell_calls import ShellCall

        call = ShellCall(self._command_line(), self._rules, self._workspace, self._access)
        denied = call.restricted("deny")
        if guards_files or not confined:
            denied = denied or call.file_access.forbidden_write()
        if not confined:
            denied = denied or call.file_access.forbidden_read()
        if denied:
            return denied
        frozen = confined and await self._session.get(Sandbox).confines_read_only()
        if read_only and not frozen and (why := call.why_not_read_only()):
            rule = PLAN_DENIAL if self._mode == "plan" else "this agent may change nothing."
            return Ruling("deny", f"{why}, and {rule}")
        if question := self._question(call, first(blanket, "ask"), leaves):
            return question
        if not confined and self._arguments.get("job") and (leaves or self._mode != "yolo"):
            # A rule about shell commands says nothing of what the same words mean to a debugger.
            return ask("This types into a job outside the sandbox.", [], flag="--mode yolo")
        if not confined:
            return self._unconfined(call, leaves)
        if self._bans.unasked_commands and self._mode != "plan":
            if self._mode == "accept-edits":
                self._rules += (
                    parse_rule(rule, "allow", "accept-edits") for rule in _FILE_COMMANDS
                )
            return self._unconfined(call, leaves=False)
        rules = call.allowed_by(self._rules) if self._thorough else None
        return _allowed(rules) if rules else sandboxed

    def _command_line(self) -> str:
        """The command, after a `cd` if it starts elsewhere, so that its paths are judged there."""
        line = "\n".join(self._subjects)
        cwd = self._arguments.get("cwd")
        folder = self._workspace.resolve(cwd) if isinstance(cwd, str) else self._workspace.cwd
        return line if folder == self._workspace.cwd else f"cd {shlex.quote(str(folder))} && {line}"

    def _question(self, call: "ShellCall", blanket: Rule | None, leaves: bool) -> Ruling | None:
        """What the rules ask about, whether or not the command is confined."""
        reason = call.doubt("deny")
        flag = ""
        if reason is None and self._mode != "yolo":
            ruling = by_rule(blanket, "bash") if blanket else call.restricted("ask")
            reason = ruling.reason if ruling else call.doubt("ask")
            flag = "--mode yolo"
        if reason is None:
            return None
        if leaves:
            return Ruling("ask", f"{reason} It would run outside the sandbox.", risk="high")
        return Ruling("ask", reason, flag=flag)

    def _unconfined(self, call: "ShellCall", leaves: bool) -> Ruling:
        if self._mode == "yolo" and not leaves:
            return Ruling("allow", "Yolo mode allows all that is not denied.")
        # Claude's rules were written to spare prompts, not to open Treadle's sandbox.
        usable = [rule for rule in self._rules if not (leaves and rule.claude)]
        if blanket := first((rule for rule in usable if rule.pattern is None), "allow"):
            return by_rule(blanket, "bash")
        rules = call.allowed_by(usable)
        if rules:
            return _allowed(rules)
        if rules is not None and not leaves:
            return Ruling("allow", "It only reads, and only what the read tool could.")
        always = offerable(call.suggestions(usable), "bash")
        flag = "" if always else "--allow bash"
        if leaves:
            return ask(
                "This command would run outside the sandbox.", always, flag=flag, risk="high"
            )
        return ask(f"{self._no_sandbox()}, so commands ask.", always, flag=flag)

    def _no_sandbox(self) -> str:
        if origin := self._bans.unasked_commands:
            return f"By {origin}, only what a rule allows runs unasked"
        if not self._session.get(Sandbox).enabled:
            return "The sandbox is turned off in the settings"
        return "No sandbox works on this machine (`treadle doctor` says why)"


def _allowed(rules: list[Rule]) -> Ruling:
    return Ruling("allow", f"It is allowed by {' and '.join(map(str, rules))}.")


def _matches(rule: Rule, tool: Tool, value: str) -> bool:
    """Whether a rule's pattern covers this subject, such as a host, an agent or a skill."""
    if rule.pattern is None:
        return True
    if tool.subject is None:  # there is nothing to compare, so a restriction of it holds
        return rule.effect != "allow" and rule.names(tool.name)
    if tool.kind == "fetch":
        pattern = host_pattern(rule.pattern)
        pattern = pattern if pattern.isascii() else _host(f"http://{pattern}")
        return fnmatchcase(value, pattern) or fnmatchcase(value, f"*.{pattern}")
    name = value.strip().lstrip("/").lower()
    pattern = rule.pattern.lower().lstrip("/")
    return fnmatchcase(name, pattern) or name == re.sub(r"[: ]\*$", "", pattern)  # any arguments


def _is_private(host: str) -> bool:
    """Whether that is plain without a look-up."""
    from ipaddress import ip_address

    with suppress(ValueError):
        return not ip_address(host).is_global
    return host == "localhost" or host.endswith(".localhost")


def _host(url: str) -> str:
    """As the client that fetches it will see it. Empty if there is none."""
    import httpx2

    with suppress(httpx2.InvalidURL, ValueError):
        host = httpx2.URL(url.strip()).raw_host.decode().lower().rstrip(".")
        return host if re.fullmatch(r"[\w.:-]+", host) else ""
    return ""
