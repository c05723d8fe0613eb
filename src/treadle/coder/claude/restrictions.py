"""Enforcing what Claude Code's settings and flags forbid, where no rule can say it."""

import functools

from treadle.coder.access import Access
from treadle.coder.agents import Definition
from treadle.coder.config.claude.layers import FLAGS_ORIGIN
from treadle.coder.config.rules import Rule, nearest_tool, parse_rule
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.tools import Tool


def install(session: CodingSession) -> None:
    """Raises `ConfigError` if the session was asked to start in a way that is forbidden."""
    bans = session.settings.bans
    if (ban := bans.unconfined or bans.yolo) and session.get(Access).unconfined:
        raise ConfigError(f"{ban} forbids running unconfined")
    session.check_mode(session.mode)

    async def check_mode() -> None:  # a program may have assigned it
        session.check_mode(session.mode)

    session.parts.preconditions.append(check_mode)
    if session.reviewer and (bans.questions or bans.unlisted_hosts):
        session.reviewer = _Refusals(session, session.reviewer)
    if bans.running_without_sandbox:

        async def require_sandbox() -> None:
            if not await session.get(Sandbox).confines():
                advice = "and none works here: `treadle doctor` says why"
                raise ConfigError(f"{bans.running_without_sandbox} demands a sandbox, {advice}")

        session.parts.preconditions.append(require_sandbox)
    flagged = (rule for rule in session.settings.rules if rule.origin == FLAGS_ORIGIN)
    if barred := [rule for rule in flagged if rule.effect == "deny" and not rule.pattern]:
        session.parts.tool_filters.append(functools.partial(_why_barred, barred))
    if session.options.tools is not None:
        session.parts.tool_filters.append(_OnlyTools(session.options.tools).why_withheld)


def _why_barred(rules: list[Rule], tool: Tool, workspace: Workspace) -> str | None:
    """A tool that --disallowedTools names whole is not even offered."""
    from treadle.coder.permissions.ruling import concerns

    rule = next((rule for rule in rules if concerns(rule, tool.name, tool.kind)), None)
    return f"{tool.name} is forbidden by {rule}." if rule else None


class _Refusals(Reviewer):
    """Denies what the person must not even be asked."""

    def __init__(self, session: CodingSession, person: Reviewer) -> None:
        self._bans = session.settings.bans
        self._person = person

    async def review(self, request: ReviewRequest) -> Review | None:
        if self._bans.unlisted_hosts and request.action == "network":
            return request.deny(f"Only the hosts that {self._bans.unlisted_hosts} lists are open.")
        if self._bans.questions:
            return request.deny(f"{request.summary} The mode dontAsk denies all that would ask.")
        return await self._person.review(request)


class _OnlyTools:
    """`--tools`, which limits the built-in tools and leaves those of MCP servers alone."""

    def __init__(self, names: tuple[str, ...]) -> None:
        rules = [parse_rule(name, "allow", "--tools") for name in names]
        for rule in rules:
            if rule.pattern:
                raise ConfigError(f"--tools takes only names: put {rule.text} in --allowedTools")
            if not (rule.built_in or rule.likely_claudes) and nearest_tool(rule.name):
                raise ConfigError(rule.no_such_tool())
        listed = (*(rule.tool for rule in rules), "mcp__*", "*_mcp_resource*")
        self._definition = Definition(name="", description="", tools=(listed,))

    def why_withheld(self, tool: Tool, workspace: Workspace) -> str | None:
        return None if self._definition.has_tool(tool.name) else f"--tools leaves out {tool.name}."
