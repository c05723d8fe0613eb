"""The guardrail that applies the mode and the rules, and the memory of "always"."""

from typing import TYPE_CHECKING

from treadle.coder.access import Access
from treadle.coder.approvals import approvals_of
from treadle.coder.files import preview
from treadle.coder.permissions.leaving import Leaving
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.llm import Json, ToolUse
from treadle.review import Review, Reviewer, ReviewRequest
from treadle.runner import Ask, Deny, Guardrail, Verdict
from treadle.tools import RunContext, Tool

if TYPE_CHECKING:
    from treadle.coder.permissions.ruling import Ruling


class Permissions(Guardrail):
    """Applies the mode and the rules to every call, by what its tool declares."""

    def __init__(self, session: CodingSession) -> None:
        self.leaving = Leaving(session)
        self._session = session
        self._rules_checked = False

    async def before(self, call: ToolUse, ctx: RunContext[Workspace]) -> Verdict:
        """Deny the call, ask about it, or let it pass."""
        ruling = await self.rule(ctx.tool or call.name, call.input, ctx.deps)
        approvals = approvals_of(ctx)
        approvals.outside_project = ruling.outside
        if ruling.routine and approvals.by_hook:
            return None
        approvals.private_host = ruling.private_host
        return await _verdict(ruling, call, ctx.deps, ctx.tool)

    async def judge(self, tool_name: str, arguments: Json, workspace: Workspace) -> Verdict:
        """The verdict on a call outside the loop."""
        ruling = await self.rule(tool_name, arguments, workspace)
        tool = self._session.parts.find_tool(tool_name)
        return await _verdict(ruling, ToolUse("", tool_name, arguments), workspace, tool)

    async def rule(
        self, tool: Tool | str, arguments: Json, workspace: Workspace, *, thorough: bool = False
    ) -> "Ruling":
        """The decision with its reason, even when it allows.

        `thorough` names the allow rule, if there is one, even where the sandbox makes it needless.
        """
        from treadle.coder.permissions.policy import Evaluation

        if isinstance(tool, str):
            tool = self._session.parts.find_tool(tool) or Tool(tool, "", {}, _never_run)
        if thorough:  # as `treadle explain` asks, with no rewrite before it
            arguments = await self.leaving.as_it_will_run(tool, arguments, workspace)
        evaluation = Evaluation(self._session, tool, arguments, workspace, thorough=thorough)
        return await self.leaving.refine(await evaluation.rule(), tool, arguments, workspace)

    async def check_rules(self) -> None:
        """Raise `ConfigError` if a restriction names no tool. Of an allowance, only warn.

        It waits until the first turn, since a program may add tools after opening a session.
        """
        session = self._session
        rules = [rule for rule in session.get(Access).rules if not rule.built_in]
        if rules and not self._rules_checked:
            from treadle.coder.permissions.rule_check import check_rules

            await check_rules(rules, session)
        self._rules_checked = True


async def _never_run(arguments: Json, ctx: RunContext) -> None:
    """The handler of a stand-in for a tool that is judged by its name alone."""


class Remembering(Reviewer):
    """Makes an answer of "always" into allow rules, in the personal settings for the project."""

    def __init__(self, reviewer: Reviewer, session: CodingSession) -> None:
        self._reviewer = reviewer
        self._session = session

    async def review(self, request: ReviewRequest) -> Review | None:
        review = await self._reviewer.review(request)
        if review and review.always and review.decision == "approve":
            await self.remember(request)
        elif review and review.for_session and review.decision == "approve":
            await self._session.get(Access).grant("allow", _rules_of(request), save=False)
        return review

    async def remember(self, request: ReviewRequest) -> str | None:
        """Allow such calls from now on. Returns why no rule was saved, if none was."""
        if not (texts := _rules_of(request)):
            return "no rule can cover this call, so it is allowed only once"
        if problem := await self._session.get(Access).grant("allow", texts, save=True):
            self._session.warn(f"{', '.join(texts)} is allowed only until Treadle exits: {problem}")
        return problem


def _rules_of(request: ReviewRequest) -> list[str]:
    details = request.details  # another guardrail's question may name a rule too
    return details.get("rules") or list(filter(None, [details.get("rule")]))


async def _verdict(
    ruling: "Ruling", call: ToolUse, workspace: Workspace, tool: Tool | None
) -> Verdict:
    if ruling.effect != "ask":
        return Deny(ruling.reason) if ruling.effect == "deny" else None
    details: Json = {"flag": ruling.flag}
    if ruling.always:
        details |= {"rule": ", ".join(ruling.always), "rules": list(ruling.always)}
        details |= {"session": True} if ruling.for_session else {}
    if diff := await preview(call, workspace, tool):
        details["diff"] = diff
    return Ask(ruling.reason, ruling.risk, details)
