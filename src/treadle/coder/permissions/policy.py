"""The order in which the mode, the rules and the sandbox decide about a call."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from treadle.coder.access import Access
from treadle.coder.config.rules import EDIT_TOOLS, READ_TOOLS, TASK_TOOLS, Rule
from treadle.coder.permissions.file_calls import FileCall
from treadle.coder.permissions.ruling import (
    PLAN_DENIAL,
    Ruling,
    ask,
    by_rule,
    concerns,
    first,
    offerable,
)
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.llm import Json

if TYPE_CHECKING:
    from treadle.coder.permissions.shell_calls import ShellCall

_CHANGE_NOTHING = ("task", "skill", "todo", "exit_plan_mode", *TASK_TOOLS)
_WEB_TOOLS = ("web_fetch", "web_search")


class Evaluation:
    """One call. `thorough` looks for an allow rule even where the sandbox makes it needless."""

    def __init__(
        self,
        session: CodingSession,
        tool: str,
        arguments: Json,
        workspace: Workspace,
        *,
        read_only: bool = False,
        thorough: bool = False,
    ) -> None:
        self._session = session
        self._mode = session.mode
        self._access = session.get(Access)
        self._tool = tool
        self._arguments = arguments
        self._workspace = workspace
        self._read_only = read_only
        self._thorough = thorough
        self._rules = [rule for rule in self._access.rules if concerns(rule, tool)]

    async def rule(self) -> Ruling:
        if self._tool == "bash":
            return await self._bash()
        if self._tool not in (*READ_TOOLS, *EDIT_TOOLS):
            return self._other()
        try:
            call = FileCall(self._tool, self._text("path") or ".", self._workspace, self._access)
        except ValueError as error:
            return Ruling("deny", f"that cannot be a file's name: {error}.")
        if self._tool in READ_TOOLS:
            decided = call.unreadable() or self._by_rules(call.rules, call.name)
            return decided or Ruling("allow", "Reading needs no approval.")
        refusal = call.unchangeable() or self._plan_denial() or call.out_of_bounds()
        return refusal or call.placed(self._by_rules(call.rules, call.name) or await self._edit())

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
        if await self._session.get(Sandbox).confines():
            return Ruling("allow", "Edits in the project are allowed while a sandbox works.")
        return ask(f"{self._no_sandbox()}, so edits ask.", ["edit"], flag="--mode accept-edits")

    def _other(self) -> Ruling:
        tool = subject = always = self._tool
        named = {"task": self._text("agent") or "general-purpose", "skill": self._text("name")}
        value = named.get(tool, "")
        if tool == "web_fetch":
            value = _host(self._text("url"))
            if not value:
                return Ruling("deny", "give a full URL that starts with http:// or https://.")
            always = f"web_fetch(domain:{value})"
        subject += f"({value})" if value else ""
        rules = [rule for rule in self._rules if _names(rule, value)]
        if denial := first(rules, "deny"):
            return by_rule(denial, subject)
        harmless = tool not in _WEB_TOOLS and (self._read_only or tool in _CHANGE_NOTHING)
        isolated = tool == "task" and self._arguments.get("isolation") not in (None, "", "none")
        if (isolated or not (harmless or tool in _WEB_TOOLS)) and (refusal := self._plan_denial()):
            return refusal
        if decided := self._by_rules(rules, subject):
            return decided
        if harmless:
            return Ruling("allow", f"{tool} changes nothing by itself.")
        effect = "reaches the network" if tool in _WEB_TOOLS else "may change things"
        offered = offerable([always], tool)
        flag = "" if offered else "--mode yolo"
        return ask(f"{subject} {effect}, outside the sandbox.", offered, flag=flag)

    # Commands

    async def _bash(self) -> Ruling:
        blanket = [rule for rule in self._rules if rule.pattern is None]
        if denial := first(blanket, "deny"):
            return by_rule(denial, "bash")
        works = await self._session.get(Sandbox).confines()
        leaves = works and not self._arguments.get("sandbox", True)
        confined = works and not leaves
        guards_files = any(r.effect == "deny" and r.tool in EDIT_TOOLS for r in self._access.rules)
        restricted = any(rule.effect != "allow" for rule in self._rules) or guards_files
        sandboxed = Ruling("allow", "It runs in the sandbox.")
        if confined and not (restricted or self._mode == "plan" or self._thorough):
            return sandboxed

        from treadle.coder.permissions.shell_calls import ShellCall

        call = ShellCall(self._text("command"), self._rules, self._workspace, self._access)
        denied = call.restricted("deny")
        if guards_files or not confined:
            denied = denied or call.file_access.forbidden_write()
        if not confined:
            denied = denied or call.file_access.forbidden_read()
        if denied:
            return denied
        if self._mode == "plan" and (why := call.why_not_read_only()):
            return Ruling("deny", f"{why}, and {PLAN_DENIAL}")
        if question := self._question(call, first(blanket, "ask"), leaves):
            return question
        if not confined:
            return self._unconfined(call, leaves)
        rules = call.allowed_by(self._rules) if self._thorough else None
        return _allowed(rules) if rules else sandboxed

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
        usable = [rule for rule in self._rules if not (leaves and "/.claude/" in rule.origin)]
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
        if not self._session.settings.sandbox.enabled:
            return "The sandbox is turned off in the settings"
        return "No sandbox works on this machine (`treadle doctor` says why)"

    def _text(self, name: str) -> str:
        value = self._arguments.get(name)
        return value if isinstance(value, str) else ""


def _allowed(rules: list[Rule]) -> Ruling:
    return Ruling("allow", f"It is allowed by {' and '.join(map(str, rules))}.")


def _names(rule: Rule, value: str) -> bool:
    """Whether a rule's pattern names this host, agent or skill."""
    if rule.pattern is None:
        return True
    if rule.tool == "web_fetch":
        pattern = rule.pattern if rule.pattern.isascii() else _host(f"http://{rule.pattern}")
        return fnmatchcase(value, pattern) or fnmatchcase(value, f"*.{pattern}")
    name = value.strip().lstrip("/").lower()
    pattern = rule.pattern.lower()
    return fnmatchcase(name, pattern) or name == re.sub(r"[: ]\*$", "", pattern)  # any arguments


def _host(url: str) -> str:
    """As the client that fetches it will see it. Empty if there is none."""
    import httpx2

    with suppress(httpx2.InvalidURL, ValueError):
        host = httpx2.URL(url.strip()).raw_host.decode().lower().rstrip(".")
        return host if re.fullmatch(r"[\w.:-]+", host) else ""
    return ""
