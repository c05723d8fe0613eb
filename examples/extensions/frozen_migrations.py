"""A guardrail: an edit to a migration that exists already needs the user's approval.

It goes by what tools declare, so it covers `edit`, `write`, `apply_patch` and any tool of the
kind `edit` that another extension adds. It does not see what a shell command changes.
"""

from treadle import Ask, Guardrail, RunContext
from treadle.coder import CodingSession, Workspace
from treadle.llm import ToolUse

REQUIRED = True  # a guard that is broken must stop Treadle, not be skipped


class FrozenMigrations(Guardrail):
    async def before(self, call: ToolUse, ctx: RunContext[Workspace]) -> Ask | None:
        if ctx.tool is None or ctx.tool.kind != "edit":
            return None
        for path in ctx.tool.paths(call.input):
            file = ctx.deps.resolve(path)
            if file.parent.name == "migrations" and file.exists():
                return Ask(f"{path} may have been applied already.", risk="high")
        return None


async def install(session: CodingSession) -> None:
    session.parts.guardrails.append(FrozenMigrations())
