"""/sandbox and /add-dir."""

import asyncio
import shlex
from typing import TYPE_CHECKING

from treadle.coder.access import Access
from treadle.coder.command import Answer
from treadle.coder.config.saving import save_permissions, save_personal
from treadle.coder.sandbox.policy import policy_for
from treadle.coder.sandbox.process import START_SECONDS, LaunchError
from treadle.coder.sandbox.report import describe
from treadle.coder.session import CodingSession
from treadle.errors import ConfigError
from treadle.llm.text import clip, escape_controls
from treadle.tools import in_thread

if TYPE_CHECKING:
    from treadle.coder.sandbox.service import Sandbox

_CHANGES: dict[str, tuple[str, bool | None]] = {
    "on": ("enabled", True),
    "off": ("enabled", False),
    "network on": ("network", True),
    "network off": ("network", False),
    "network ask": ("network", None),
    "ports on": ("publish_ports", True),
    "ports off": ("publish_ports", False),
}
_SAVE = "--save"


async def sandbox_command(session: CodingSession, sandbox: "Sandbox", arguments: str) -> Answer:
    """Show the sandbox, or change it for the session, or with `--save` for the project."""
    words = arguments.lower().split()
    if not words:
        return Answer(text=escape_controls(await _report(session, sandbox)))
    change = _CHANGES.get(" ".join(word for word in words if word != _SAVE))
    if change is None:
        raise ConfigError(f"/sandbox takes one of: {', '.join(_CHANGES)}; and {_SAVE} keeps it")
    if session.get(Access).unconfined:
        raise ConfigError("this session is unconfined: start another to have a sandbox")
    key, value = change
    bans = session.settings.bans
    forbidding = {
        ("enabled", False): bans.leaving_sandbox or bans.running_without_sandbox,
        ("network", True): bans.unlisted_hosts or bans.personal_hosts,
    }
    if origin := forbidding.get((key, bool(value))):
        raise ConfigError(f"{origin} forbids that")
    lasts = "for this session"
    if _SAVE in words:
        changes = {"sandbox": {key: value}}
        lasts = f"in {await in_thread(save_personal, changes, project=session.project.cwd)}"
    await sandbox.change(**{key: value})
    lines = [f"Changed {lasts}. {sandbox.summary()}"]
    if key == "network" and not value and sandbox.manager.jobs_on_users_network:
        lines.append("Jobs that started with an open network keep it until they end.")
    return Answer(text="\n".join(lines))


async def add_dir_command(session: CodingSession, sandbox: "Sandbox", arguments: str) -> Answer:
    """Open a folder to edits and commands, for the session or with `--save` for the project."""
    access = session.get(Access)
    name = f" {arguments} ".replace(f" {_SAVE} ", " ").strip()
    if not name:
        folders = "\n".join(map(str, access.writable_folders))
        return Answer(
            text=escape_controls(folders) or "No other folder is open. Use /add-dir PATH."
        )
    folder = access.add_folder(_as_typed(name, session), "/add-dir")
    lasts = "for this session"
    if _SAVE in arguments.split():
        key = "additional_directories"
        file = await in_thread(save_permissions, key, [str(folder)], session.project.cwd)
        lasts = f"as saved in {file}"
    await sandbox.change()
    session.note(f"The user opened {folder} to your edits and commands.")
    return Answer(text=escape_controls(f"{folder} is open to edits and commands, {lasts}."))


def _as_typed(name: str, session: CodingSession) -> str:
    """A path that is dropped on a terminal arrives quoted, as for a shell."""
    if session.workspace.resolve(name).exists():
        return name
    try:
        words = shlex.split(name)
    except ValueError:
        return name
    return words[0] if len(words) == 1 else name


async def _report(session: CodingSession, sandbox: "Sandbox") -> str:
    access = session.get(Access)
    if access.unconfined:
        text = "Backend: none, and no limits on paths: the session is unconfined. Deny rules hold."
    elif not sandbox.enabled:
        text = "Backend: none, so commands ask first: the settings turn it off."
    else:
        support = await sandbox.manager.support()
        network = bool(sandbox.settings.network)
        policy = await in_thread(policy_for, session.workspace, access, network=network)
        hosts = [rule for rule in access.rules if rule.tool == "network"]
        text = describe(support, policy, sandbox.settings, hosts)
    return f"{text}\nTrial command: {await _try_a_command(session, sandbox)}"


async def _try_a_command(session: CodingSession, sandbox: "Sandbox") -> str:
    output = bytearray()
    argv = ["/bin/sh", "-c", "echo ran"]
    launch = sandbox.manager.foreground(argv, session.workspace, {}, output.extend, confined=True)
    try:
        async with launch as started:
            try:
                await asyncio.wait_for(started.process.ended.wait(), START_SECONDS)
            finally:
                await started.process.stop()
    except (LaunchError, TimeoutError) as error:
        return f"FAILED: {str(error) or 'it did not end'}"
    if output == b"ran\n":
        return "ran confined" if started.instance else "ran"
    said = clip(output.decode(errors="replace").strip(), 400) or "no output"
    return f"FAILED, with exit code {started.process.exit_code}: {said}"
