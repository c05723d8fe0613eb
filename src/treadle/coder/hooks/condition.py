"""A hook's `if`: a permission rule that narrows the calls which it sees."""

from treadle.coder.access import Access
from treadle.coder.config.rules import Rule
from treadle.coder.permissions.ruling import concerns
from treadle.coder.permissions.shell_calls import ShellCall
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession
from treadle.llm import ToolUse


def covers(rule: Rule, call: ToolUse, workspace: Workspace, session: CodingSession) -> bool:
    """Whether the rule matches the call. If unsure it does, since the hook may be a guard."""
    tool = session.parts.find_tool(call.name)
    if not concerns(rule, call.name, tool.kind if tool else "other"):
        return False
    if not (tool and rule.pattern):
        return True
    access = session.get(Access)
    if tool.kind == "execute":
        line = ShellCall("\n".join(tool.subjects(call.input)), [rule], workspace, access)
        return bool(line.restricted(rule.effect) or line.doubt(rule.effect))
    if paths := tool.paths(call.input):
        return any(access.matches(rule, workspace.resolve(path), workspace) for path in paths)
    return True
