"""What Claude Code's settings and flags ask of a session, beyond what other features read."""

import os

from msgspec.structs import replace

from treadle.coder.claude import restrictions
from treadle.coder.command import Answer, Command
from treadle.coder.prompt import GUIDANCE
from treadle.coder.sandbox.keys import key_variables
from treadle.coder.session import CodingSession
from treadle.coder.shell import Shell
from treadle.coder.store import Store
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.claude.report import describe_set_up
else:
    __getattr__ = lazy_exports(__name__, report=["describe_set_up"])

__all__ = ["describe_set_up", "install"]

NEEDS = ("access", "agents", "hooks", "mcp", "sandbox", "shell", "skills", "store")
AFTER = ("instructions", "mcp", "memory", "permissions", "skills")


async def install(session: CodingSession) -> None:
    """Raises `ConfigError` if a flag asks for what the settings forbid."""
    restrictions.install(session)
    # The id is taken now, and /new and /fork open their sessions with these options.
    session.options = replace(session.options, session_id=None)
    session.get(Shell).environment |= _command_variables(session)
    _change_prompt(session)
    if not session.options.persist:
        _keep_nothing(session)
    if session.settings.status_line and session.options.interactive:
        from treadle.coder.claude.status_line import StatusLine

        StatusLine(session, session.settings.status_line).start()
    if "fallbackModel" in session.settings.overrides.flags:
        for problem in session.models.unusable_fallbacks:
            session.warn(problem)

    async def report(arguments: str) -> Answer:
        from treadle.coder.claude.report import claude_report

        return Answer(text=claude_report(session))

    async def plugins(arguments: str) -> Answer:
        from treadle.coder.plugins import list_plugins

        advice = "\n`treadle plugin` installs, updates and removes them." if arguments else ""
        return Answer(text=list_plugins(session.settings) + advice)

    about = "Show what in Claude Code's files has no effect here"
    session.add_command(Command("claude", about, report, while_busy=True, doctor=True))
    session.add_command(
        Command("plugins", "List the plugins", plugins, while_busy=True, doctor=True)
    )


def _command_variables(session: CodingSession) -> dict[str, str]:
    settings = session.settings
    keys = key_variables(settings)
    variables = {name: text for name, text in settings.claude.variables.items() if name not in keys}
    if folders := [str(plugin.programs) for plugin in settings.plugins if plugin.programs]:
        # Last, so that a plugin's program never stands in for one that a rule allows.
        usual = variables.get("PATH") or os.environ.get("PATH", os.defpath)
        variables["PATH"] = os.pathsep.join([usual, *folders])
    return variables


def _change_prompt(session: CodingSession) -> None:
    options = session.options
    system = session.parts.system
    if options.system_prompt is not None:
        system[system.index(GUIDANCE)] = options.system_prompt
    if options.append_system_prompt:
        system.append(options.append_system_prompt)
    # A resumed session would keep the prompt and the tools that it began with.
    if (stored := session.conversation.system) is not None:
        texts = (options.system_prompt or "", options.append_system_prompt)
        if options.tools is not None or not all(text in stored for text in texts):
            session.conversation.new_context()


def _keep_nothing(session: CodingSession) -> None:
    import shutil

    store = session.get(Store)
    session.parts.sinks.remove(store.file)
    if not store.path.exists():  # else it was resumed, and what it had stays
        session.exit_stack.callback(shutil.rmtree, store.folder, ignore_errors=True)
