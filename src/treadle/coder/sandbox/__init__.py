"""Confining commands with what the operating system offers."""

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.command import Answer, Command
from treadle.coder.sandbox.service import Sandbox
from treadle.coder.session import CodingSession
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.sandbox.keys import blank_in_proc, key_variables
else:
    __getattr__ = lazy_exports(__name__, keys=["blank_in_proc", "key_variables"])

__all__ = ["Sandbox", "blank_in_proc", "install", "key_variables"]

_UNCONFINED = "There is no sandbox: your tools may use the network, and any path on this machine."

AFTER = ("store",)  # so that it closes first, while the session file is still open

NEEDS = ("access",)


async def install(session: CodingSession) -> None:
    """Give the session the sandbox that its commands run in."""
    sandbox = session.provide(Sandbox(session))
    # Jobs end with their sandbox, so whoever keeps them closes it.
    (session.options.keep_jobs or session).exit_stack.push_async_callback(sandbox.aclose)
    session.parts.wrappers.append(sandbox.around_turn)
    session.workspace = replace(session.workspace, temp=sandbox.temp_files)
    if session.get(Access).unconfined:
        session.parts.system.append(_UNCONFINED)

    async def add_dir(arguments: str) -> Answer:
        from treadle.coder.sandbox.command import add_dir_command

        return await add_dir_command(session, sandbox, arguments)

    summary = "Show what the sandbox enforces here, or change it"
    hint = "[on|off | network on|off|ask | ports on|off] [--save]"
    session.add_command(
        Command("sandbox", summary, sandbox.report, hint, while_busy=True, doctor=True)
    )
    summary = "Open another folder to edits and commands"
    session.add_command(Command("add-dir", summary, add_dir, "PATH [--save]", while_busy=True))
    if session.options.interactive:
        sandbox.check_soon()
