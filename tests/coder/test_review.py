"""`/review`: what the reviewer is given, and what becomes of its findings."""

import json

import pytest

from tests.support.command import git
from tests.support.model_server import Failure, call
from tests.support.sessions import scripted_session, write
from treadle.coder.review.changes import changes_for
from treadle.errors import ConfigError

FINDINGS = [
    {"file": "a.py", "line": 2, "severity": "low", "title": "Unused import"},
    {"file": "a.py", "line": 7, "severity": "high", "title": "Off by one", "detail": "Try n=0."},
]


def test_a_fresh_read_only_reviewer_finds_and_the_picked_finding_is_fixed(treadle, model, project):
    treadle("-p", "An earlier secret plan")
    write(project / "a.py", "new code\n")
    model.play(call("write", path="a.py", content=""), json.dumps({"findings": FINDINGS}))
    run = treadle("-p", "-c", "--mode", "yolo", "/review")
    assert run.returncode == 0, run.stderr
    assert "1. `a.py:7` (high) Off by one\n   Try n=0.\n\n2. `a.py:2`" in run.stdout
    seen = json.dumps(model.requests[-1])
    assert "+new code" in seen
    assert "secret plan" not in seen
    assert (project / "a.py").read_text() == "new code\n"

    treadle("-p", "-c", "/review fix 1")
    asked = json.dumps(model.requests[-1]["messages"][-1])
    assert "a.py:7: Off by one" in asked
    assert "Unused" not in asked


def test_a_review_that_fails_is_not_taken_for_a_clean_one(treadle, model, project):
    write(project / "a.py", "new code\n")
    model.play(Failure(400, "no such luck"))
    run = treadle("-p", "/review")
    assert (run.returncode, run.stdout) == (1, "")
    assert "no such luck" in run.stderr


async def test_each_target_gives_its_own_change_and_never_a_hidden_file(project):
    git(project, "switch", "-qc", "topic")
    for name in ("first", "second"):
        write(project / name, f"{name}\n")
        write(project / "vault/key", f"hidden {name}\n")
        git(project, "add", ".")
        git(project, "commit", "-qm", name)
    async with scripted_session(project, deny=("read(vault/**)",)) as session:

        async def added(arguments):
            lines = (await changes_for(session, arguments)).diff.split("\n")
            return [line[1:] for line in lines if line[:1] == "+" and line[:3] != "+++"]

        assert await added("") == ["first", "second"]
        write(project / "third", "third\n")
        assert await added("") == await added("mind the locking") == ["third"]
        assert await added("main") == ["first", "second", "third"]
        assert await added("topic") == await added("main..topic") == ["first", "second"]
        assert await added("HEAD~1") == ["first"]
        assert await added("HEAD~2") == ["# Demo"]
        for wrong in ("topci", "--output=x"):
            with pytest.raises(ConfigError, match="no branch or commit"):
                await added(wrong)
