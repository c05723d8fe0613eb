"""Refusing commands that wreck a machine. It catches blunders; only a sandbox stops an attacker."""

import os
import re
from collections.abc import Collection

from treadle.guardrails.shell_syntax import Command
from treadle.llm.messages import ToolUse
from treadle.runner import Deny, Guardrail, Verdict
from treadle.tools import RunContext, Tool

SHELL_TOOLS = ("bash",)
_POWER = ("shutdown", "reboot", "halt", "poweroff")
_DISK_TOOLS = ("mke2fs", "mkswap", "wipefs", "blkdiscard", "shred", "tee")
_RECURSIVE_TOOLS = ("rm", "chmod", "chown", "chgrp")
# Only a line that matches is worth the import and the time of a real parse.
_SUSPICIOUS = rf"\b(?:{'|'.join((*_RECURSIVE_TOOLS, *_POWER))}|mv|kill)\b|-delete\b|/dev/(?!null)"
_DISK = r"/dev/(?:[shv]d[a-z]|xvd[a-z]|nvme\d|mmcblk\d|r?disk[\d/]|mapper/|md\d|dm-\d)"
_FORK_BOMB = r"(?:^|[;\n])\s*([\w:]{1,40})\s*\(\)\s*\{\s*\1\s*\|\s*\1\s*&\s*\}\s*;\s*\1"
_SYSTEM_FOLDERS = (
    "/ /bin /boot /dev /etc /home /lib /lib64 /opt /root /sbin /usr /usr/bin /usr/lib /usr/local "
    "/var /var/lib /Applications /Library /System /Users"
)
_UNSELECTIVE = ("-delete", "-depth", "-xdev", "-mindepth", "-type", "-print")  # options of find


class ShellPolicy(Guardrail):
    """Denies wiping the root, a system folder, the home directory or a disk; a fork bomb; killing
    every process; and turning the machine off.

    It reads the `command` argument of `tools`. By default it also reads the subject of every tool
    of the kind `execute`.
    """

    def __init__(self, *, tools: Collection[str] = SHELL_TOOLS) -> None:
        self._tools = tools

    async def before(self, call: ToolUse, ctx: RunContext) -> Verdict:
        """Deny a command that would do such harm."""
        for line in self._lines(call, ctx.tool):
            if harm := _harm_in(line):
                return Deny(f"this command would {harm}. If that is meant, the user must run it.")
        return None

    def _lines(self, call: ToolUse, tool: Tool | None) -> list[str]:
        is_named = call.name in self._tools
        is_declared = tool is not None and tool.kind == "execute" and tool.subject is not None
        if tool and is_declared and (is_named or self._tools is SHELL_TOOLS):
            return tool.subjects(call.input)
        line = call.input.get("command")
        return [line] if is_named and isinstance(line, str) else []


def _harm_in(line: str) -> str | None:
    if "&" in line and re.search(_FORK_BOMB, line):
        return "start processes without end"
    if not re.search(_SUSPICIOUS, line):
        return None
    from treadle.guardrails.shell_parse import parse

    script = parse(line)
    for redirect in script.redirects:
        if redirect.writes and re.match(_DISK, redirect.target.text):
            return f"overwrite the disk {redirect.target.text}"
    folder = ""  # where the line's own `cd`s have led
    for command in script.commands:
        if command.program == "cd":
            folder = _place(command.argv[-1] if command.argv[1:] else "~", folder)
        elif harm := _harm_of(command, folder):
            return harm
    return None


def _harm_of(command: Command, folder: str) -> str | None:
    program = command.program
    arguments = command.argv[1:]
    if arguments in (["--help"], ["--version"]):
        return None
    if program in _POWER or (program == "systemctl" and set(arguments) & set(_POWER)):
        local = "/" in command.argv[0] and "bin/" not in command.argv[0]  # as in ./shutdown
        return None if local else "turn off or restart the machine"
    if program == "kill" and "-1" in arguments[1:]:
        return "kill every process"
    for disk in _written_by(program, arguments):
        if re.match(_DISK, disk):
            return f"overwrite the disk {disk}"
    for target in _swept_by(program, arguments):
        if _is_vital(place := _place(target, folder)):
            return f"{'change' if program.startswith('ch') else 'remove'} everything in {place}"
    return None


def _written_by(program: str, arguments: list[str]) -> list[str]:
    if program == "dd":
        return [argument[3:] for argument in arguments if argument.startswith("of=")]
    if program == "cp":
        return arguments[-1:]
    return arguments if program in _DISK_TOOLS or program.startswith("mkfs") else []


def _swept_by(program: str, arguments: list[str]) -> list[str]:
    options = [argument for argument in arguments if argument.startswith("-")]
    operands = [argument for argument in arguments if not argument.startswith("-")]
    if program in _RECURSIVE_TOOLS:
        letter = "[rR]" if program == "rm" else "R"
        recursive = any(re.fullmatch(rf"-\w*{letter}\w*|--recursive", o) for o in options)
        return operands if recursive else []
    if program == "mv" and not any(option.startswith(("-t", "--target")) for option in options):
        return operands[:-1]
    if program == "find" and "-delete" in options and set(options) <= set(_UNSELECTIVE):
        return operands
    return []


def _place(written: str, folder: str) -> str:
    home = os.path.expanduser("~")
    path = re.sub(r"^(?:~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: home, written)
    return os.path.join(folder, path)


def _is_vital(path: str) -> bool:
    if not path.startswith("/"):
        return False
    folder = os.path.normpath("/" + re.sub(r"/\.?\*+/?$", "/", path).lstrip("/"))
    return folder in _SYSTEM_FOLDERS.split() or folder == os.path.expanduser("~")
