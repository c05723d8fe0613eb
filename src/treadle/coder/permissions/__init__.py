"""What runs, what asks and what is denied."""

from functools import partial

from treadle.coder.command import Answer, Command
from treadle.coder.permissions.plan import PlanMode
from treadle.coder.permissions.service import Permissions, Remembering
from treadle.coder.session import CodingSession

__all__ = ["Permissions", "Remembering", "install"]

NEEDS = ("access", "sandbox", "shell")


async def install(session: CodingSession) -> None:
    """Have each call judged by the session's mode and rules before it runs."""
    parts = session.parts
    plan = PlanMode(session)
    permissions = session.provide(Permissions(session))
    parts.guardrails += [permissions.leaving, permissions, plan]
    parts.preconditions.append(permissions.check_rules)
    parts.declared[plan.tool.name] = plan.tool
    parts.inboxes.append(plan)
    if plan.offered:
        parts.tools.append(plan.tool)
        parts.wrappers.append(plan.answer_with_plan)
    if session.reviewer is not None:
        session.reviewer = session.provide(Remembering(session.reviewer, session))

    async def run(name: str, arguments: str) -> Answer:
        from treadle.coder.permissions import commands

        answer: Answer = getattr(commands, name)(session, arguments)
        return answer

    async def rules(arguments: str) -> Answer:
        from treadle.coder.permissions import commands

        return await commands.permissions(session, arguments)

    summary = "Show the mode and the rules, or change a rule"
    hint = "[allow|ask|deny|remove RULE] [--save]"
    session.add_command(Command("permissions", summary, rules, hint, while_busy=True, doctor=True))
    summary = "Show the settings files"
    session.add_command(
        Command("settings", summary, partial(run, "settings"), while_busy=True, doctor=True)
    )
    summary = "Let this project's hooks and servers run"
    session.add_command(Command("trust", summary, partial(run, "trust_project"), "[revoke]"))
