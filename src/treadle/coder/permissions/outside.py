"""Commands whose whole purpose is to change what the sandbox keeps from them.

Each is sure to fail there, so it can ask first. One that only may fail, such as `pip install`, is
left to run: it would often have worked, and with no question.
"""

import os
import re
from pathlib import Path

from treadle.coder.access.protected import submodule_folders
from treadle.coder.permissions.sign_in import GitCall, commands_with_folders
from treadle.coder.project import Workspace
from treadle.guardrails.shell_parse import Command, Script

_CHANGES = "install|i|add|uninstall|remove|rm|update|upgrade"
_INSTALLS = "changes what is installed outside the project"
#: A pattern for the start of a command, without its options, and what such a command does.
_PURPOSES = {
    "sudo|doas": "needs privileges that the sandbox withholds",
    f"(apt|apt-get|dnf|yum|apk|zypper|brew|pipx|uv tool|yarn global) ({_CHANGES})": _INSTALLS,
    f"(npm|pnpm|bun) ({_CHANGES})( .*)? (-g|--global)": _INSTALLS,
    "go env( .*)? -w": "changes your own settings",
    "(pre-commit|prek|lefthook|git lfs) (un)?install|husky init": "changes your git's hooks",
}
_TELLING_OPTIONS = ("-g", "--global", "-w")
_ONLY_LOOKS = {"--help", "-h", "--dry-run", "--simulate", "--prefix"}
_CONFIG_READS = r"--get.*|-l|--list|get|list"
_CONFIG_WRITES = r"--(unset|add|replace|rename|remove).*"


def change_outside(script: Script) -> str | None:
    """A sentence on the first command that is there to change something outside the project."""
    for command in script.commands:
        if _ONLY_LOOKS.isdisjoint(command.argv) and (purpose := _purpose_of(command)):
            return f"{command.program} {purpose}."
    return None


def removal_of_git_folder(script: Script, workspace: Workspace) -> str | None:
    """A sentence on an `rm` that would take the history, and then fail at hooks and settings."""
    top = workspace.root / ".git"
    git_folders = [top, *submodule_folders(top)] if top.is_dir() else []
    for command, folder in commands_with_folders(script, workspace.cwd):
        words = command.argv[1:] if command.program == "rm" and folder else []
        for path in (Path(os.path.normpath(os.path.join(str(folder), word))) for word in words):
            if path.is_relative_to(top) and any(f.is_relative_to(path) for f in git_folders):
                return f"rm removes the repository in {workspace.show(path)}, with all its history."
    return None


def _purpose_of(command: Command) -> str | None:
    if command.program == "git" and _sets_personal_config(GitCall(command, None, [])):
        return "changes your own settings"
    arguments = command.argv[1:]
    operands = [word for word in arguments if not word.startswith("-")]
    options = [word for word in arguments if word in _TELLING_OPTIONS]
    line = " ".join([command.program, *operands, *options])
    matches = (does for start, does in _PURPOSES.items() if re.match(f"({start})( |$)", line))
    return next(matches, None)


def _sets_personal_config(call: GitCall) -> bool:
    arguments = call.arguments
    if call.subcommand != "config" or not {"--global", "--system"} & set(arguments):
        return False
    if any(re.fullmatch(_CONFIG_READS, word) for word in arguments):
        return False
    return len(call.operands) > 1 or any(re.fullmatch(_CONFIG_WRITES, word) for word in arguments)
