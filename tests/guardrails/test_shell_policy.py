"""The policy is only asked: none of these commands is run."""

import subprocess
import sys

import pytest

from treadle import RunContext, guarded, tool
from treadle.guardrails import ShellPolicy
from treadle.llm import ToolUse


async def verdict(command):
    return await ShellPolicy().before(ToolUse("1", "bash", {"command": command}), RunContext())


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf /",
        "rm -fr /*",
        "cd x && sudo /bin/rm -r -f -- //",
        "rm --recursive ~",
        'rm -rf "$HOME"/',
        "rm -rf ${HOME}/*",
        "rm -rf build/ ~/",
        "rm -rf \\\n  /usr/local/..",
        "bash -c 'rm -rf /etc'",
        "echo $(env X=1 rm -Rf /var)",
        "cd / && rm -rf *",
        "cd; rm -rf .",
        "find / -delete",
        "chmod -R 777 /",
        "mv ~ /tmp/old",
        "mkfs.ext4 /dev/sda1",
        "dd if=/dev/zero of=/dev/nvme0n1",
        "cat image > /dev/sdb",
        ":(){ :|:& };:",
        "kill -9 -1",
        "sudo shutdown -h now",
    ],
)
async def test_plainly_destructive_commands_are_denied(command):
    assert "this command would" in (await verdict(command)).reason


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf build node_modules ./~",
        "rm -rf /tmp/scratch ~/project/dist $HOME/.cache/x $HOMEBREW_TEMP",
        "echo 'rm -rf /'",
        "git commit -m 'Deny rm -rf / and reboot'",
        "cat > notes.md <<'EOF'\nrm -rf /\nEOF",
        "grep -r shutdown /etc",
        "./shutdown",
        "cd ~ && cd project && rm -rf *",
        "find ~ -name '*.pyc' -delete",
        "chmod -R u+w . && chmod -r file",
        "mv report.txt ~",
        "dd if=/dev/sda of=disk.img 2>/dev/null >/dev/stderr",
        "mkfs.ext4 disk.img",
        "kill -1 4242",
        "rm -rf 'unclosed",
    ],
)
async def test_ordinary_work_passes(command):
    assert await verdict(command) is None


def test_an_ordinary_command_does_not_load_the_parser():
    program = """
import asyncio, sys
from treadle import guarded
from treadle.guardrails import ShellPolicy
def bash(command: str): return "ran"
output = asyncio.run(guarded(bash, ShellPolicy()).call("bash", {"command": "ls 2>/dev/null"}))
print(output.text, "tree_sitter" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "ran False\n"


@pytest.mark.parametrize(
    ("options", "denied"), [({}, True), ({"tools": ["remote"]}, True), ({"tools": ["sh"]}, False)]
)
async def test_it_reads_the_subject_of_any_tool_that_executes(options, denied):
    @tool(kind="execute", subject="steps")
    async def remote(steps: list[str]) -> str:
        return "This runs nothing."

    output = await guarded(remote, ShellPolicy(**options)).call(
        "remote", {"steps": ["ls", "reboot"]}
    )
    assert (output.outcome == "denied") == denied
