"""A tool that an extension adds is treated by what it declares."""

import pytest

from tests.support.sessions import outputs, scripted_session, write
from treadle.review import Policy
from treadle.testing import call

EXTENSION = """
from treadle import tool
from treadle.coder.diff import unified_diff

async def changes(arguments, workspace):
    before = workspace.resolve(arguments["path"]).read_text()
    return unified_diff(before, before.upper(), arguments["path"])

@tool(kind="edit", preview=changes)
def shout(path: str) -> str:
    return "This changes nothing."

@tool(kind="execute", subject="line")
def remote(line: str) -> str:
    return "This runs nothing."

async def install(session):
    session.add_tool(shout)
    session.add_tool(remote)
"""


async def asked_about(project, home, scripted):
    asked = []

    async def note(request):
        asked.append(request)
        return request.approve()

    write(home / ".config/treadle/config.json", '{"permissions": {"ask": ["shout"]}}')
    extensions = (str(write(home / "mine.py", EXTENSION)),)
    options = {"extensions": extensions, "reviewer": Policy(note)}
    async with scripted_session(project, scripted, **options) as session:
        await session.prompt("Go")
    return asked, outputs(session)[0]


@pytest.mark.parametrize(
    ("path", "diff"),
    [
        ("README.md", "--- a/README.md\n+++ b/README.md\n@@ -1,1 +1,1 @@\n-# Demo\n+# DEMO\n"),
        ("absent.md", None),
    ],
)
async def test_the_question_has_the_tools_own_diff_if_it_can_give_one(project, home, path, diff):
    [request], output = await asked_about(project, home, call("shout", path=path))
    assert request.details.get("diff") == diff and output.startswith("This changes nothing.")


async def test_the_shell_policy_sees_a_tool_that_executes(project, home):
    asked, output = await asked_about(project, home, call("remote", line="reboot"))
    assert not asked and "would turn off or restart the machine" in output
