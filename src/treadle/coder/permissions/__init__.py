"""What runs, what asks and what is denied."""

from functools import partial

from treadle.coder.command import Answer, Command
from treadle.coder.permissions.plan import PlanMode
from treadle.coder.permissions.service import Permissions, Remembering
from treadle.coder.session import CodingSession

__all__ = ["Permissions", "install"]


async def install(session: CodingSession) -> None:
    parts = session.parts
    plan = PlanMode(session)
    permissions = session.provide(Permissions(session))
    parts.guardrails += [permissions, plan]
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

    reports = {"permissions": "Show the mode and the rules", "settings": "Show the settings files"}
    for name, summary in reports.items():
        session.add_command(
            Command(name, summary, partial(run, name), while_busy=True, doctor=True)
        )
    summary = "Let this project's hooks and servers run"
    session.add_command(Command("trust", summary, partial(run, "trust_project"), "[revoke]"))
