"""Rules, undo and displays go by what a tool declares, whoever added it."""

import pytest

from tests.support.sessions import notices, outputs, scripted_session, write
from treadle import ConfigError, Guardrail, RunContext, Tool, tool
from treadle.coder.undo import Undo
from treadle.testing import call


def recorder(name="deploy", **declared):
    """A tool with the parameters that tools usually have, and the list of its calls."""
    ran = []

    @tool(name=name, **declared)
    def run(
        path: str = "", paths: list[str] | None = None, command: str = "", url: str = ""
    ) -> str:
        """Do it."""
        ran.append(path or paths or command or url)
        return "ran"

    return run, ran


async def outcome(project, declared, arguments, name="deploy", **options):
    added, ran = recorder(name, **declared)
    async with scripted_session(project, call(name, **arguments), **options) as session:
        session.add_tool(added)
        await session.prompt("Go")
    (end,) = [event for event in session.heard if event.type == "tool_end"]
    assert bool(ran) == (end.outcome == "ok")
    asked = any(event.type == "review_request" for event in session.heard)
    return "asks" if asked else end.outcome


READS, EDITS = {"kind": "read"}, {"kind": "edit"}
RUNS, FETCHES = {"kind": "execute"}, {"kind": "fetch"}


@pytest.mark.parametrize(
    ("declared", "arguments", "rules", "expected"),
    [
        (READS, {"path": ".env"}, "-read(.env)", "denied"),
        (READS, {"path": "link"}, "-read(.env)", "denied"),
        (READS, {"paths": ["README.md", ".env"]}, "-read(.env)", "denied"),
        (READS, {"path": "~/.ssh/id_rsa"}, "", "denied"),
        (READS, {"path": "README.md"}, "-read(.env)", "ok"),
        (READS, {"path": "README.md"}, "-deploy(*.md)", "denied"),
        ({"read_only": True}, {"path": ".env"}, "-read(.env)", "denied"),
        ({"read_only": True}, {"path": "README.md"}, "-read(.env)", "ok"),
        ({}, {"path": "a.lock"}, "+deploy -edit(*.lock)", "denied"),
        ({}, {"path": "a.txt"}, "+edit", "asks"),
        (EDITS, {"path": "a.lock"}, "+edit -edit(*.lock)", "denied"),
        (EDITS, {"path": ".git/config"}, "+edit", "denied"),
        (EDITS, {"path": "a.txt"}, "+edit", "ok"),
        (RUNS, {"command": "ls && rm x"}, "+deploy -bash(rm*)", "denied"),
        (RUNS, {"command": "make"}, "+bash", "asks"),
        (RUNS, {"command": "make"}, "+deploy(make)", "ok"),
        (FETCHES, {"url": "https://a.example"}, "+deploy -web_fetch(a.example)", "denied"),
        (FETCHES, {"url": "https://a.example"}, "+deploy(domain:a.example)", "ok"),
        (FETCHES, {"url": "https://b.example"}, "+deploy(domain:a.example)", "asks"),
        ({"subject": "command"}, {"command": "prod-eu"}, "+deploy -deploy(prod*)", "denied"),
        ({"subject": "command"}, {"command": "staging"}, "+deploy(staging)", "ok"),
        ({"read_only": True}, {}, "-deploy", "denied"),
        ({"read_only": True}, {}, "-Deploy", "denied"),
        ({}, {}, "+deploy", "ok"),
    ],
)
async def test_rules_bind_any_tool(project, declared, arguments, rules, expected):
    (project / "link").symlink_to(write(project / ".env", "KEY=1"))
    signs = {"allow": "+", "deny": "-"}
    flags = {key: tuple(r[1:] for r in rules.split() if r[0] == s) for key, s in signs.items()}
    assert await outcome(project, declared, arguments, **flags) == expected


@pytest.mark.parametrize("name", ["reads", "ls", "edit_db", "Shell"])
async def test_a_name_near_a_built_in_one_can_be_denied(project, name):
    assert await outcome(project, {"read_only": True}, {}, name, deny=(name,)) == "denied"


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ("rm", r"write bash\(rm\*\) for a command"),
        ("raed(.env)", "Did you mean read"),
        ("deplyo", "Did you mean deploy"),
        ("deploy(prod)", "declares no subject"),
    ],
)
async def test_a_restriction_that_cannot_hold_stops_the_turn(project, rule, complaint):
    async with scripted_session(project, deny=(rule,)) as session:
        session.add_tool(recorder()[0])
        with pytest.raises(ConfigError, match=complaint):
            await session.prompt("Go")
    assert session.requests == []
    async with scripted_session(project, allow=(rule,)) as session:
        session.add_tool(recorder()[0])
        assert (await session.prompt("Go")).reason == "completed"
    assert "--allow: " in notices(session)


async def test_scratch_keys_approve_nothing(project):
    class Careless(Guardrail):
        async def before(self, call, ctx):
            ctx.scratch.update(approved=True, outside_approved=True)

    added, ran = recorder()
    async with scripted_session(project, call("deploy")) as session:
        session.add_tool(added)
        session.parts.guardrails.insert(0, Careless())
        await session.prompt("Go")
    assert (ran, outputs(session)[0][:6]) == ([], "Denied")


@pytest.mark.parametrize("paths", [["a.txt"], ["a.txt", "b.txt"]])
async def test_what_an_edit_tool_changes_is_undone(project, paths):
    @tool(kind="edit")
    def stamp(ctx: RunContext, paths: list[str]) -> None:
        """Stamp files."""
        for path in paths:
            ctx.deps.resolve(path).write_text("stamped")

    file = write(project / "a.txt", "mine")
    async with scripted_session(project, call("stamp", paths=paths), mode="yolo") as session:
        session.add_tool(stamp)
        await session.prompt("Go")
        assert file.read_text() == "stamped"
        await session.get(Undo).undo()
    assert (file.read_text(), (project / "b.txt").exists()) == ("mine", False)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_listener_that_raises_is_logged_and_the_turn_goes_on(project, caplog, is_async):
    def fail(event):
        if event.type == "tool_end":
            raise RuntimeError("my bug")

    async def fail_later(event):
        fail(event)

    async with scripted_session(project, call("read", path="README.md"), "Last.") as session:
        session.subscribe(fail_later if is_async else fail)
        assert (await session.prompt("Go")).reason == "completed"
    assert "my bug" in caplog.text
    async with scripted_session(project, resume=session.id) as resumed:
        assert resumed.conversation.messages[-1].text == "Last."


async def test_a_row_does_not_depend_on_a_results_wording(project):
    write(project / "No way back.md", "")
    async with scripted_session(project, call("glob", pattern="No*")) as session:
        await session.prompt("Go")
    assert [event.summary for event in session.heard if event.type == "tool_end"] == ["1 file"]


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ({"kind": "write"}, "kind is one of"),
        ({"subject": "file"}, "not among its parameters"),
        ({"kind": "edit", "read_only": True}, "cannot be read_only"),
    ],
)
def test_a_slip_in_a_declaration_is_refused(declared, complaint):
    with pytest.raises(ValueError, match=complaint):
        Tool("mine", "", {"properties": {"path": {}}}, print, **declared)
