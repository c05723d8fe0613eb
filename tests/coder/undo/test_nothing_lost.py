"""Undo removes content only if it restores what that came from, or the user confirms."""

import gzip
import os
import sqlite3

import pytest

from tests.coder.undo.harness import bash, contents, edit, write
from tests.support.command import git
from treadle.coder.undo import Undo
from treadle.errors import TreadleError
from treadle.review import Review

LARGE = b"row\n" * 300_000


class Approving:
    async def review(self, request):
        return Review(request.id, "approve")


@pytest.fixture(autouse=True)
def files(project, configure, monkeypatch):
    """An ignored folder that is too large to look into, a file too large to save, and more."""
    configure(max_file_mb=1)
    monkeypatch.setattr("treadle.coder.undo.scan.WATCHED_PER_FOLDER", 10)
    (project / ".gitignore").write_text(".env\n*.db*\ndata/\nlocal/\n")
    names = [".env", "app/.env", "app/main.py", "app/node_modules/x/index.js", "local/settings"]
    for name in (*names, *(f"data/set/{number}" for number in range(12))):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(f"{name}\n")
    (project / "dump.sql").write_bytes(LARGE)
    git(project, "init", "-q", "--template=", "app/lib")
    (project / "app/lib/code").write_text("code\n")


def everything(project):
    return {p: v for p, v in contents(project, skip=()).items() if not p.startswith(b".git/")}


@pytest.mark.parametrize(
    "command",
    [
        "mv data dataset",
        "mv data data.old && mkdir data && echo new > data/new",
        "mv dump.sql backup.sql",
        "mv .env config.ini && echo more >> config.ini",
        "mv app web",
        "mv app web && sed -i s/app/web/ web/main.py && echo x > web/new && rm web/.env",
        "mv app t && mv data app && mv t data",
        "mkdir pkg && mv app data dump.sql pkg",
        "mv app/lib lib",
        "mv app old && mkdir app && cp old/main.py app",
        "mv app t && mkdir app && mv t app/inner",
        "mv local build && echo build >> .gitignore",
        "git clean -fdx -e data -e dump.sql -e app",
    ],
)
async def test_it_all_goes_back_whole_and_forth_again(agent, project, command):
    before = everything(project)
    await agent.turn(bash(command))
    after = everything(project)
    assert not [notice for notice in agent.notices if "Undo cannot" in notice]
    report = await agent.undo()
    assert (everything(project), report.ok) == (before, True), report.text
    report = await agent.redo()
    assert (everything(project), report.ok) == (after, True), report.text


async def test_a_moved_folder_takes_the_users_later_work_back_with_it(agent, project):
    inode = (project / "app").stat().st_ino
    await agent.turn(bash("mv app web"))
    (project / "web/main.py").write_text("mine\n")
    (project / "web/mine").write_text("new\n")
    report = await agent.undo()
    assert report.ok and "\n  moved     web/ to app/\nNot watched" in report.text
    assert [(project / "app" / name).read_text() for name in ("main.py", "mine")] == [
        "mine\n",
        "new\n",
    ]
    assert (project / "app").stat().st_ino == inode and not (project / "web").exists()


@pytest.mark.parametrize(
    ("command", "survivor"),
    [
        ("gzip dump.sql", "dump.sql.gz"),
        ("tar czf data.tgz data && rm -r data", "data.tgz"),
        ("tar czf set.tgz data/set && rm data/set/*", "set.tgz"),
        ("head -1 dump.sql >> README.md && : > dump.sql", "README.md"),
        ("mv data/set/1 picked", "picked"),
        ("tar czf lib.tgz app/lib && rm -rf app/lib", "lib.tgz"),
        ("tar czf deps.tgz app/node_modules && rm -r app/node_modules", "deps.tgz"),
        ("cp app/node_modules/x/index.js copy && rm -r app/node_modules", "copy"),
        ("mv ../outside brought", "brought"),
    ],
)
async def test_what_may_be_the_only_copy_stays_until_confirmed(start, project, command, survivor):
    agent = await start(reviewer=Approving())
    (project.parent / "outside").write_text("the only copy\n")
    await agent.turn(bash(command, sandbox="outside" not in command))
    made = (project / survivor).read_bytes()
    preview = await agent.undo(dry_run=True)
    assert f"# Only if you confirm:\ndiff --git a/{survivor}" in preview.diff
    report = await agent.undo()
    assert (report.held, report.ok) == ([survivor], False), report.text
    assert (project / survivor).read_bytes() == made
    assert survivor in (await agent.undo(confirm=report.confirmation)).changed
    await agent.redo()
    assert (project / survivor).read_bytes() == made


@pytest.mark.parametrize(
    ("command", "held"),
    [
        ("git stash pop -q", True),
        ("git stash apply -q", False),
        ("git restore -s topic README.md && git branch -D topic", True),
        ("git merge -q topic && git branch -d topic", False),
    ],
)
async def test_work_from_a_stash_or_branch_stays_if_that_is_gone(agent, project, command, held):
    git(project, "switch", "-qc", "topic")
    (project / "README.md").write_text("on a branch\n")
    git(project, "commit", "-qam", "Topic")
    git(project, "switch", "-q", "main")
    (project / "README.md").write_text("stashed\n")
    git(project, "stash", "-q")
    await agent.turn(bash(command))
    report = await agent.undo()
    assert (report.held, report.ok) == (["README.md"] * held, not held), report.text


async def test_a_confirmation_covers_only_what_was_shown(agent, project):
    await agent.turn(bash("gzip dump.sql"))
    report = await agent.undo(dry_run=True)
    (project / "dump.sql.gz").write_bytes(b"changed since")
    for token in (report.confirmation, "000000"):
        with pytest.raises(TreadleError, match="nothing was changed"):
            await agent.undo(confirm=token)
    assert (project / "dump.sql.gz").exists()


@pytest.mark.parametrize("who", ["a later turn", "the user"])
async def test_a_copy_stays_once_its_source_is_gone(agent, project, who):
    await agent.turn(bash("gzip -k dump.sql"))
    if who == "the user":
        (project / "dump.sql").unlink()
    else:
        await agent.turn(bash("rm dump.sql"))
        await agent.undo()
    assert (await agent.undo()).held == ["dump.sql.gz"]
    assert gzip.decompress((project / "dump.sql.gz").read_bytes()) == LARGE


async def test_code_that_was_moved_stays_if_its_old_file_cannot_take_it_back(agent, project):
    function = "def f():\n    one()\n    two()\n"
    (project / "old.py").write_text(f"first\n{function}last\n")
    await agent.turn(edit("old.py", function, ""), write("new.py", function), write("other", "x"))
    (project / "old.py").write_text("rewritten\n")
    report = await agent.undo()
    assert (report.changed, report.conflicts, report.held) == (["other"], ["old.py"], ["new.py"])


@pytest.mark.usefixtures("either_pace")
async def test_a_loss_is_told_during_the_turn_but_a_hidden_file_not_to_the_model(start, project):
    (project / "secret.sql").write_bytes(LARGE)
    agent = await start(reviewer=Approving(), deny=("read(secret.sql)", "read(.env)"))
    await agent.turn(bash("rm *.sql .env; rm -r app/node_modules", sandbox=False), bash("true"))
    [notice] = [notice for notice in agent.notices if "Undo cannot" in notice]
    assert "dump.sql" in notice and "secret.sql" in notice and "node_modules" not in notice
    assert "dump.sql (deleted or replaced" in agent.provider.requests[1].messages[-1].text
    service = agent.session.get(Undo)
    assert ".env" in await service.diff() and ".env" not in await service.diff(for_model=True)
    assert "restored  .env" in (await agent.undo()).text
    await agent.turn()
    told = "".join(message.text for message in agent.provider.requests[-1].messages)
    assert "Partly undid" in told and "secret" not in told and ".env" not in told


async def test_caches_and_dependencies_do_not_make_an_undo_partial(agent, project):
    cache = "mkdir -p .pytest_cache/v; cd .pytest_cache; echo '*' > .gitignore; touch CACHEDIR.TAG"
    await agent.turn(bash(f"echo x > new; rm -r app/node_modules/x; {cache}"))
    report = await agent.undo()
    assert report.text.startswith("Undid") and report.ok
    assert (report.changed, report.generated) == (["new"], [".pytest_cache", "app/node_modules"])


async def test_a_small_database_comes_back_but_not_from_under_its_program(agent, project):
    db = sqlite3.connect(project / "dev.db", isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
    db.close()
    before = (project / "dev.db").read_bytes()
    await agent.turn(bash("echo damage >> dev.db"))
    (project / "dev.db-wal").write_bytes(os.urandom(64))
    assert (await agent.undo(dry_run=True)).conflicts == ["dev.db"]
    (project / "dev.db-wal").unlink()
    assert (await agent.undo()).ok and (project / "dev.db").read_bytes() == before
