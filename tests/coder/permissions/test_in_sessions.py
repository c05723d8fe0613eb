"""Permissions and plan mode in whole sessions, with real tools."""

import json
import subprocess
import sys

import pytest

from treadle.coder import Options, Project, open_session
from treadle.coder.approvals import approvals_of
from treadle.coder.config.loading import personal_path
from treadle.coder.permissions import Permissions
from treadle.headless import run_headless
from treadle.llm import Text, ToolResult
from treadle.runner import Guardrail
from treadle.testing import ScriptedProvider, call
from treadle.tools import tool


class Person:
    def __init__(self, answer=lambda request: request.approve()):
        self.answer, self.asked = answer, []

    async def review(self, request):
        self.asked.append(request)
        return self.answer(request)


@pytest.fixture(autouse=True)
def no_sandbox(personal):
    personal(sandbox={"enabled": False})


def opened(project, person, *turns, **options):
    options = Options(model=ScriptedProvider(*turns, then="Done."), **options)
    return open_session(Project(project), options, person)


def blocks(session, kind):
    return [b for m in session.conversation.messages for b in m.blocks if isinstance(b, kind)]


def plan_notes(session):
    return [b.text for b in blocks(session, Text) if b.text.startswith("Plan mode")]


async def test_always_applies_at_once_and_in_the_next_session_of_this_project_only(project):
    person = Person(lambda request: request.approve(always=True))
    async with await opened(
        project, person, *(call("bash", command=f"touch {n}") for n in "ab")
    ) as s:
        await s.prompt("go")
    async with await opened(project, person, call("bash", command="touch c")) as s:
        await s.prompt("go")
    assert [request.details["rule"] for request in person.asked] == ["bash(touch *)"]
    assert all((project / name).exists() for name in "abc")
    saved = json.loads(personal_path(project).read_text())
    assert saved == {"version": 1, "permissions": {"allow": ["bash(touch *)"]}}
    assert "touch" not in personal_path().read_text()


async def test_always_holds_for_the_session_even_if_it_cannot_be_saved(project):
    person, path = Person(lambda request: request.approve(always=True)), personal_path(project)
    async with await opened(
        project, person, *(call("bash", command=f"touch {n}") for n in "ab")
    ) as s:
        path.parent.mkdir()
        path.write_text("{broken")
        events = []
        s.subscribe(events.append)
        await s.prompt("go")
    assert (len(person.asked), path.read_text()) == (1, "{broken")
    assert any("only until Treadle exits" in getattr(event, "text", "") for event in events)


async def test_the_question_about_an_edit_shows_its_diff_and_with_no_reviewer_pauses(project):
    async with await opened(project, None, call("write", path="n.txt", content="new\n")) as session:
        result = await session.prompt("go")
    [request] = result.pending
    assert "+new" in request.details["diff"]
    assert (request.details["rule"], request.details["flag"]) == ("edit", "--mode accept-edits")
    assert not (project / "n.txt").exists()


async def test_a_write_outside_lands_only_where_a_rule_names(project):
    writes = [call("write", path=f"../{name}/x", content="x") for name in ("named", "other")]
    async with await opened(project, None, *writes, mode="yolo", allow=("edit(../named/**)",)) as s:
        await s.prompt("go")
    assert (project.parent / "named/x").exists()
    assert not (project.parent / "other").exists()


async def test_an_earlier_approval_lifts_a_question_but_no_denial(project):
    class Approve(Guardrail):
        async def before(self, call, ctx):
            approvals_of(ctx).by_hook = True

    turns = [call("bash", command="touch a"), call("bash", command="mkdir b")]
    async with await opened(project, None, *turns, deny=("bash(mkdir*)",)) as session:
        guardrails = session.parts.guardrails
        guardrails.insert(guardrails.index(session.get(Permissions)), Approve())
        await session.prompt("go")
    assert ((project / "a").exists(), (project / "b").exists()) == (True, False)


async def test_another_tool_asks_unless_it_is_read_only(project):
    @tool(read_only=True)
    def look() -> str:
        """Look."""
        return "seen"

    @tool
    def poke() -> str:
        """Poke."""
        return "poked"

    async with await opened(project, person := Person(), call("look"), call("poke")) as session:
        session.parts.tools += [look, poke]
        await session.prompt("go")
    assert [request.action for request in person.asked] == ["poke"]


@pytest.mark.parametrize("name", ["Edit", "ls"])
async def test_always_is_not_offered_where_its_rule_would_allow_another_tool(project, name):
    @tool(name=name)
    def poke() -> str:
        """Poke."""
        return "poked"

    person = Person(lambda request: request.approve(always=True))
    async with await opened(project, person, call(name)) as session:
        session.parts.tools.append(poke)
        await session.prompt("go")
    assert [result.output for result in blocks(session, ToolResult)] == ["poked"]
    assert person.asked[0].details == {"flag": "--mode yolo"}
    assert not personal_path(project).exists()


async def test_always_is_not_offered_for_a_command_that_no_rule_can_spell(project):
    person = Person(lambda request: request.approve(always=True))
    async with await opened(project, person, call("bash", command="echo '\x1b' > made")) as session:
        await session.prompt("go")
    assert person.asked[0].details == {"flag": "--allow bash"}
    assert (project / "made").exists() and not personal_path(project).exists()


async def test_an_approved_plan_ends_plan_mode_and_a_refused_one_does_not(project):
    def answer(request):
        return request.approve() if request.details["plan"] == "B" else request.deny("Not A.")

    turns = [call("exit_plan_mode", plan="A"), call("write", path="early", content="x")]
    turns += [call("exit_plan_mode", plan="B"), call("write", path="late", content="x")]
    options = {"mode": "accept-edits", "interactive": True, "allow": ("exit_plan_mode",)}
    async with await opened(project, Person(answer), *turns, **options) as session:
        await session.set_mode("plan")
        await session.prompt("go")
    assert session.mode == "accept-edits"
    assert ((project / "early").exists(), (project / "late").exists()) == (False, True)
    assert "Not A." in blocks(session, ToolResult)[0].output
    assert len(plan_notes(session)) == 1


async def test_each_change_of_mode_is_one_note_and_the_tools_stay_the_same(project):
    async with await opened(project, Person(), interactive=True) as session:
        for mode in ("default", "plan", "plan", "default", "yolo"):
            await session.set_mode(mode)
            await session.prompt("go")
        requests = session.models.get().requests
    assert [note.split(":")[0] for note in plan_notes(session)] == [
        "Plan mode is on",
        "Plan mode is off",
    ]
    assert all((r.tools, r.system) == (requests[0].tools, requests[0].system) for r in requests)


async def test_a_child_in_plan_mode_is_told_and_can_neither_write_nor_end_it(project):
    child = [call("write", path="x.txt", content="x"), call("exit_plan_mode", plan="P"), "No."]
    turns = [call("task", prompt="Write x."), *child]
    async with await opened(
        project, person := Person(), *turns, mode="plan", interactive=True
    ) as s:
        await s.prompt("go")
        childs_first = s.models.get().requests[1].messages[0]
    assert any("Plan mode is on" in block.text for block in childs_first.blocks)
    assert (s.mode, person.asked, (project / "x.txt").exists()) == ("plan", [], False)


async def test_headless_the_plan_is_the_answer(project, capsys):
    model = ScriptedProvider(call("exit_plan_mode", plan="1. Fix it"))
    assert (
        await run_headless("go", Options(model=model, mode="plan"), project=Project(project)) == 0
    )
    assert capsys.readouterr().out == "1. Fix it\n"


async def test_the_way_out_of_plan_mode_is_not_offered_where_it_cannot_be_needed(project):
    async with await opened(project, None) as session:
        await session.prompt("go")
    assert "exit_plan_mode" not in [spec.name for spec in session.conversation.tools]


async def test_the_reports_name_each_rule_and_file(project):
    (project / ".claude").mkdir()
    shared = project / ".claude/settings.json"
    shared.write_text('{"permissions": {"deny": ["Read(.env)"], "allow": ["Bash"]}}')
    async with await opened(project, None, allow=("bash(make*)",)) as session:
        rules = (await session.command("permissions")).text
        files = (await session.command("settings")).text
    assert f"--allow\n  allow bash(make*)\n{shared}\n  deny  Read(.env)\n" in rules
    assert f"{shared} (shared)\n  sets: permissions\n" in files and "not trusted: grants" in files


async def test_the_trust_command_shows_and_then_pins(project):
    (project / ".mcp.json").write_text('{"mcpServers": {"db": {"command": "db-server"}}}')
    async with await opened(project, None) as session:
        question = await session.command("trust")
        assert "db-server" in question.text
        await session.command("trust", question.choices[-1].arguments)
        assert list(Project(project).settings.mcp_servers) == ["db"]
        await session.command("trust", "revoke")
        assert not Project(project).settings.mcp_servers


def test_a_sandboxed_command_with_no_rules_is_not_parsed(project, personal):
    personal()
    program = """
import asyncio, sys
from treadle.coder import CodingSession, Options, Project, access, sandbox, shell
from treadle.coder.permissions import Permissions

async def confines(self):
    return True

async def main():
    sandbox.Sandbox.confines = confines
    for deny in ((), ("bash(rm*)",)):
        session = CodingSession(Project(), Options(deny=deny), None)
        await access.install(session)
        await sandbox.install(session)
        await shell.install(session)
        verdict = await Permissions(session).judge("bash", {"command": "make"}, session.workspace)
        print(verdict, "tree_sitter" in sys.modules)

asyncio.run(main())
"""
    run = subprocess.run(
        [sys.executable, "-c", program], cwd=project, capture_output=True, text=True
    )
    assert run.stdout == "None False\nNone True\n", run.stderr
