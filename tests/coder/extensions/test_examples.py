"""The extensions in examples/. `outline` is tested through every front end instead."""

import shutil

import pytest

from tests.support import model_server
from tests.support.programs import ROOT
from tests.support.sessions import outputs, scripted_session, write
from tests.support.terminal import IDLE, Terminal
from treadle.coder.undo import Undo
from treadle.testing import call


def example(name):
    return str(ROOT / f"examples/extensions/{name}.py")


async def test_an_applied_migration_needs_approval_and_a_new_one_does_not(project):
    old = write(project / "migrations/001.sql", "old")
    edit = call("edit", path="migrations/001.sql", old_string="old", new_string="new")
    create = call("write", path="migrations/002.sql", content="next")
    options = {"extensions": (example("frozen_migrations"),), "mode": "yolo"}
    async with scripted_session(project, edit, create, **options) as session:
        await session.prompt("Go")
    assert "may have been applied already" in outputs(session)[0]
    assert (old.read_text(), old.with_name("002.sql").read_text()) == ("old", "next")


@pytest.mark.parametrize(("second", "reminders"), [("CHANGELOG.md", 0), ("b.txt", 1)])
async def test_the_changelog_gate_asks_once(project, second, reminders):
    writes = [call("write", path=path, content="x") for path in ("a.txt", second)]
    options = {"extensions": (example("changelog"),), "mode": "yolo"}
    async with scripted_session(project, writes, **options) as session:
        assert (await session.prompt("Go")).reason == "completed"
    assert "would notice in CHANGELOG.md" in session.requests[0].system
    assert str(session.requests[-1].messages).count("Add a line on this change") == reminders


def test_the_counter_shows_in_the_terminals_footer(treadle, model, project):
    model.play([model_server.call("read", path=path) for path in ("README.md", ".env")])
    with Terminal(
        project, "--extension", example("call_counter"), "--deny", "read(.env)"
    ) as screen:
        screen.wait_for(IDLE)
        screen.enter("Go")
        screen.wait_for("calls: 2, denied: 1")


def test_an_extensions_provider_can_be_the_model(treadle, model):
    flags = ["-p", "--extension", example("parrot"), "--model"]
    assert treadle(*flags, "parrot/loud", "hello").stdout.startswith("HELLO")
    wrong = treadle(*flags, "parrot/blue", "hello")
    assert wrong.returncode == 2
    assert "use parrot/quiet or parrot/loud" in wrong.stderr
    assert model.requests == []


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
async def test_make_obeys_command_rules_and_can_be_undone(project):
    write(project / "Makefile", "built:\n\ttouch built\ndeploy:\n\ttouch deployed\n")
    calls = [call("make", target="built"), call("make", target="deploy")]
    options = {"extensions": (example("make_targets"),), "deny": ("bash(make *deploy)",)}
    async with scripted_session(project, calls, mode="yolo", **options) as session:
        await session.prompt("Go")
        assert (project / "built").exists()
        await session.get(Undo).undo()
    assert outputs(session)[1].startswith("Denied")
    assert not (project / "built").exists()
    assert not (project / "deployed").exists()
