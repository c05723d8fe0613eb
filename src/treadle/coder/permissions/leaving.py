"""Commands that run outside the sandbox: which must, and when a rule is enough for that."""

import contextlib
import os
import re
import shlex
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.config.rules import Rule
from treadle.coder.project import Workspace
from treadle.coder.sandbox import Sandbox
from treadle.coder.session import CodingSession
from treadle.coder.shell import Shell
from treadle.llm import Json, ToolUse
from treadle.runner import Guardrail
from treadle.tools import RunContext, Tool, in_thread

if TYPE_CHECKING:
    from treadle.coder.permissions.replaceable import Programs
    from treadle.coder.permissions.ruling import Ruling
    from treadle.guardrails.shell_parse import Script

#: Only a line with these words is parsed, which spares most commands the import of the parser.
_MAY_NEED_SIGN_IN = (
    r"\b(gh|glab|docker|podman)\b|\bgit\b[^\n;&|]*\s(push|pull|fetch|clone|ls-remote|submodule"
    r"|remote|commit|tag|merge|rebase|cherry-pick|revert|am|worktree|switch|checkout|reset|stash"
    r"|restore|sparse-checkout|clean)\b"
)
#: The same for the commands of `outside.py`.
_MAY_CHANGE_OUTSIDE = (
    r"\b(sudo|doas|apt|dnf|yum|apk|zypper|brew|pipx|uv tool|global|env -w|prek|lefthook|husky"
    r"|pre-commit|lfs)\b|\s--system\b|\b(p?npm|bun)\b[^\n;&|]*\s-g\b|\brm\b[^\n;&|]*\.git\b"
)
_LEAVES = "This command would run outside the sandbox."
_IN_TMP = r"(?<![\w.}/-])/tmp/[\w.@+/-]+"


class Leaving(Guardrail):
    """Sends out the commands that cannot work in the sandbox. `Permissions` then asks."""

    def __init__(self, session: CodingSession) -> None:
        self._session = session
        self._began_ns = time.time_ns()

    async def rewrite(self, call: ToolUse, ctx: RunContext) -> ToolUse:
        """Set `sandbox: false` where it is needed, and lead such a command to the private /tmp."""
        return replace(call, input=await self.as_it_will_run(ctx.tool, call.input, ctx.deps))

    async def as_it_will_run(
        self, tool: Tool | None, arguments: Json, workspace: Workspace
    ) -> Json:
        """A call's arguments after `rewrite`."""
        if (command := _command_of(tool, arguments)) is None:
            return arguments
        frozen = workspace.read_only or self._session.mode == "plan"
        if arguments.get("sandbox", True):
            if frozen or not await self.reason(command, _place_of(arguments, workspace)):
                return arguments
            arguments = arguments | {"sandbox": False}

        def real_file(match: re.Match[str]) -> str:
            real = workspace.temp.locate(match[0], workspace) if workspace.temp else match[0]
            return real if os.path.exists(real) and re.fullmatch(r"[\w.@+/-]+", real) else match[0]

        return arguments | {"command": re.sub(_IN_TMP, real_file, command)}

    async def reason(self, command: str, workspace: Workspace) -> str | None:
        """A sentence on why the line cannot work in the sandbox, if that is known."""
        line = command.replace("\\\n", " ")
        signs_in = re.search(_MAY_NEED_SIGN_IN, line)
        changes = re.search(_MAY_CHANGE_OUTSIDE, line)
        if not (signs_in or changes):
            return None
        if not await (sandbox := self._session.get(Sandbox)).confines():
            return None
        from treadle.coder.permissions.sign_in import why_it_must_leave
        from treadle.guardrails.shell_parse import parse

        access = self._session.get(Access)
        script = parse(command)
        private = sandbox.has_private_tmp()
        need = await in_thread(why_it_must_leave, script, workspace, access, private_tmp=private)
        if need is None and changes:
            return await in_thread(self._change_to_ask_about, command, script, workspace)
        return need

    def _change_to_ask_about(
        self, command: str, script: "Script", workspace: Workspace
    ) -> str | None:
        """A rule may have been meant for a confined command, so none sends such a one out."""
        from treadle.coder.permissions import outside
        from treadle.coder.permissions.shell_calls import ShellCall

        access = self._session.get(Access)
        rules = _own_allow_rules(access)
        if any(rule.pattern is None for rule in rules):
            return None
        if ShellCall(command, rules, workspace, access).allowed_by(rules):
            return None
        # With nobody to ask, the rest of the line can still do its work.
        can_ask = self._session.options.interactive
        change = outside.change_outside(script) if can_ask else None
        return change or outside.removal_of_git_folder(script, workspace)

    async def refine(
        self, ruling: "Ruling", tool: Tool, arguments: Json, workspace: Workspace
    ) -> "Ruling":
        """Say why a command would leave, and keep a rule from running a planted program."""
        command = _command_of(tool, arguments)
        stays = arguments.get("sandbox", True) or ruling.effect == "deny"
        if command is None or stays or not await self._session.get(Sandbox).confines():
            return ruling
        workspace = _place_of(arguments, workspace)
        access = self._session.get(Access)
        rules = _own_allow_rules(access)
        if ruling.effect == "allow" and any(rule.pattern is None for rule in rules):
            return ruling  # any program may leave
        from treadle.coder.permissions.sign_in import CHANGES_A_CLOSED_FILE

        programs = self._programs(command, workspace)
        doubt = await in_thread(programs.never_covered)
        need = await self.reason(command, workspace)
        if need and need.endswith(CHANGES_A_CLOSED_FILE):
            doubt = (
                doubt or "No rule covers that, since a command may have made up the new version."
            )
        flag = "--allow bash"
        if ruling.effect == "allow" and doubt is None:
            from treadle.coder.permissions.shell_calls import ShellCall

            call = ShellCall(command, rules, workspace, access)
            # A flag means the programs as they are when Treadle starts.
            pinned = not call.allowed_by([rule for rule in rules if rule.origin == "--allow"])
            name = await in_thread(programs.changed, began_ns=self._began_ns, pinned=pinned)
            if name is None:
                return ruling
            doubt = f"{name} has changed, and a command in the sandbox can have done that."
            used = call.allowed_by(rules) or []
            flag = " ".join(f"--allow {shlex.quote(rule.text)}" for rule in used) or flag
        question = ruling.reason if ruling.effect == "ask" else _LEAVES
        # A hook that allowed the call saw a command that would stay in the sandbox.
        routine = ruling.routine and not (need or doubt)
        ruling = replace(ruling, reason=" ".join(filter(None, [need, question, doubt])))
        if doubt is not None:
            ruling = replace(ruling, effect="ask", always=(), flag=flag, risk="high")
        return replace(ruling, routine=routine)

    @contextlib.asynccontextmanager
    async def around(self, call: ToolUse, ctx: RunContext) -> AsyncIterator[None]:
        """Pin the programs of a command that was allowed out, with the changes that it makes."""
        command = _command_of(ctx.tool, call.input)
        sandbox = self._session.get(Sandbox)
        if command is None or call.input.get("sandbox", True) or not await sandbox.confines():
            yield
            return
        programs = self._programs(command, _place_of(call.input, ctx.deps))
        stamps = await in_thread(programs.stamps)
        alone = not sandbox.manager.runs_confined_commands
        try:
            yield
            if stamps and alone and not sandbox.manager.runs_confined_commands:
                stamps = await in_thread(programs.stamps)
        finally:
            programs.pin(stamps)

    def _programs(self, command: str, workspace: Workspace) -> "Programs":
        from treadle.coder.permissions.replaceable import Programs
        from treadle.guardrails.shell_parse import parse

        variables = {
            **os.environ,
            **self._session.get(Shell).environment,
            **dict(workspace.variables),
        }
        path = variables.get("PATH", os.defpath)
        return Programs(parse(command), workspace, self._session.get(Access), path)


def _own_allow_rules(access: Access) -> list[Rule]:
    """Those that can let a command out, which Claude Code's cannot."""
    return [r for r in access.rules if (r.effect, r.tool, r.claude) == ("allow", "bash", False)]


def _command_of(tool: Tool | None, arguments: Json) -> str | None:
    """The command line of a call that can be told to leave the sandbox."""
    can_leave = tool and tool.confined and "sandbox" in tool.parameters.get("properties", {})
    command = arguments.get("command")
    typed = arguments.get("job")  # into a job that already runs
    return command if can_leave and isinstance(command, str) and not typed else None


def _place_of(arguments: Json, workspace: Workspace) -> Workspace:
    folder = arguments.get("cwd")
    with contextlib.suppress(ValueError):
        if folder and isinstance(folder, str):
            return replace(workspace, cwd=Path(workspace.resolve(folder)))
    return workspace
