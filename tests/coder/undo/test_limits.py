"""What undo cannot do, it says."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from tests.coder.undo.harness import bash, contents, edit, eventually, write
from tests.support.command import git
from treadle.coder.undo import expiry
from treadle.coder.undo.session_lock import undo_folder
from treadle.errors import TreadleError


def sql(project, statement):
    with closing(sqlite3.connect(undo_folder(project) / "undo.sqlite")) as db, db:
        return db.execute(statement).fetchall()


def is_saved(project, data):
    return any(data in stored for (stored,) in sql(project, "SELECT data FROM objects"))


async def test_large_files_and_build_output_are_named_and_never_saved(start, project, configure):
    configure(max_file_mb=1)
    (project / ".gitignore").write_text("dump\nbuild/\n")
    (project / "dump").write_bytes(b"hunter2" + os.urandom(2 << 20))
    (project / "build").mkdir()
    (project / "large").write_bytes(bytes(2 << 20))
    agent = await start()
    await agent.turn(bash("rm dump large; echo built > build/out; touch new"))
    report = await agent.undo()
    assert (report.not_restored, report.generated) == (["dump", "large"], ["build"])
    assert "dump (ignored)" in report.text and "large (too large)" in report.text
    assert report.text.startswith("Partly undid") and not report.ok
    assert not is_saved(project, b"hunter2") and not is_saved(project, b"built")


async def test_ignored_files_can_be_left_out_altogether(start, project, configure):
    configure(max_ignored_mb=0)
    (project / ".gitignore").write_text(".env\n")
    (project / ".env").write_text("hunter2")
    await (await start()).turn(bash("touch new"))
    assert not is_saved(project, b"hunter2")


async def test_an_ignored_folder_too_large_to_watch_is_named(agent, project, monkeypatch):
    monkeypatch.setattr("treadle.coder.undo.scan.WATCHED_PER_FOLDER", 2)
    (project / ".gitignore").write_text("data\n")
    (project / "data/a/b/c").mkdir(parents=True)
    await agent.turn(bash("touch new data/a/b/c/x"))
    assert "any change there stays:\n  data/" in (await agent.undo()).text


async def test_a_tracked_file_is_covered_whatever_the_ignore_rules_say(start, project, configure):
    configure(max_ignored_mb=0)
    agent = await start()
    (project / ".gitignore").write_text("dist/\n")
    (project / "dist").mkdir()
    (project / "dist/kept").write_text("1")
    (project / "dist/other").write_text("1")
    git(project, "add", "-f", "dist/kept")
    await agent.turn(bash("rm dist/*"))
    report = await agent.undo()
    assert (report.changed, report.not_restored) == (["dist/kept"], ["dist/other"])


async def test_gits_other_ignore_files_count(start, project, home, configure):
    configure(max_ignored_mb=0)
    agent = await start()
    (home / "ignored").write_text("a\n")
    git(project, "config", "core.excludesFile", "~/ignored")
    (project / ".git/info/exclude").write_text("b\n")
    await agent.turn(bash("touch a b c"))
    assert (await agent.undo()).not_restored == ["a", "b"]


@pytest.mark.usefixtures("either_pace")
@pytest.mark.parametrize("watched", [0, 1000])
async def test_a_turn_that_changes_the_ignore_rules_loses_nothing(
    agent, project, monkeypatch, watched
):
    monkeypatch.setattr("treadle.coder.undo.scan.WATCHED_PER_FOLDER", watched)
    (project / ".gitignore").write_text("local\ndata/\n")
    for name in ("local", "data/set", "src/main"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("precious")
    before = contents(project)
    await agent.turn(bash("printf 'src\\n*.md' > .gitignore"), bash("tee src/main README.md"))
    assert (await agent.undo()).changed == [".gitignore", "README.md", "src/main"]
    assert contents(project) == before


async def test_an_ignored_file_that_was_moved_into_view_goes_back(agent, project):
    (project / ".gitignore").write_text("local\n")
    (project / "local").write_text("precious")
    before = contents(project)
    await agent.turn(bash("mv local shared"))
    await agent.undo()
    assert contents(project) == before


async def test_an_unreadable_file_or_folder_is_never_taken_for_a_missing_one(
    agent, project, monkeypatch
):
    (project / "closed").mkdir()
    for name in ("closed/file", "sealed"):
        (project / name).write_text("precious")
    real_open = os.open

    def deny(path, *arguments, **options):  # modes would not stop root
        if path in (b"closed", b"sealed") and not (project / "unlocked").exists():
            raise PermissionError
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", deny)
    await agent.turn(bash("touch unlocked; echo more >> sealed"))
    report = await agent.undo()
    assert (report.changed, report.not_restored) == (["unlocked"], ["sealed"])
    assert (project / "closed/file").exists() and (project / "sealed").exists()


async def test_a_pipe_holds_up_nothing(agent, project):
    os.mkfifo(project / "pipe")
    await agent.turn(bash("rm pipe; mkfifo .gitignore"))
    assert (await agent.undo()).not_restored == [".gitignore", "pipe"]


@pytest.mark.parametrize("limit", ["max_files", "max_total_mb"])
async def test_a_huge_folder_is_reported_and_file_tools_can_still_be_undone(
    start, project, configure, limit
):
    configure(**{limit: 4})
    for number in range(5):
        (project / f"file-{number}").write_bytes(b"precious" + os.urandom(1 << 20))
    agent = await start()
    await agent.turn(bash("touch by-shell"), edit("README.md", "Demo", "Other"))
    assert [f"undo.{limit}" in notice for notice in agent.notices if "undo" in notice] == [True]
    assert not is_saved(project, b"precious")
    report = await agent.undo()
    assert (report.changed, report.ok) == (["README.md"], False)
    assert "What commands changed is not undone" in report.text


async def test_a_huge_new_folder_does_not_cost_the_rest_of_the_turn(start, project, configure):
    configure(max_files=20)
    agent = await start()
    await agent.turn(bash("mkdir -p vendor/a; touch vendor/a/{1..30}; rm README.md"), bash("true"))
    report = await agent.undo()
    assert (report.changed, report.not_restored) == (["README.md"], ["vendor"])


async def test_treadles_own_data_is_no_part_of_a_snapshot(start, home):
    (home / ".cache").mkdir()
    agent = await start(home)
    await agent.turn(bash("touch new"), bash("true"))
    assert (await agent.undo()).changed == ["new"]


@pytest.mark.parametrize("damage", ["DELETE FROM objects", "UPDATE objects SET data = x'0078'"])
async def test_a_missing_snapshot_is_an_error_and_changes_nothing(agent, project, damage):
    await agent.turn(edit("README.md", "Demo", "Other"), write("a.txt", "new"))
    after = contents(project)
    sql(project, damage)
    with pytest.raises(TreadleError, match="missing or damaged, so nothing was changed"):
        await agent.undo()
    assert contents(project) == after


async def test_the_next_turn_mends_what_was_lost(agent, project):
    (project / "long").write_text("line\n" * 1000)
    await agent.turn(bash("touch first"))
    for table in ("objects", "trees"):
        sql(project, f"DELETE FROM {table}")
    await agent.turn(bash("rm long README.md"))
    assert (await agent.undo()).changed == ["README.md", "long"]


async def test_nothing_changes_files_while_undo_cannot_save_them(agent, project):
    await agent.turn(bash("touch first"))
    sql(project, "PRAGMA user_version = 99")
    stored = (undo_folder(project) / "undo.sqlite").read_bytes()
    await agent.turn(bash("touch second"), failing=True)
    assert "format 99" in agent.errors[0] and not (project / "second").exists()
    with pytest.raises(TreadleError, match="upgrade Treadle"):
        await agent.undo()
    assert (undo_folder(project) / "undo.sqlite").read_bytes() == stored


async def test_undo_can_be_turned_off(start, project, configure):
    configure(enabled=False)
    agent = await start()
    await agent.turn(bash("touch new"))
    assert not undo_folder(project).exists()
    assert "`undo.enabled` setting is off" in (await agent.undo()).text


async def test_snapshots_are_private(agent, project):
    def check():
        folder = undo_folder(project)
        modes.update({p.name: p.stat().st_mode & 0o077 for p in (folder, *folder.rglob("*"))})

    modes = {}
    await agent.turn(bash("touch new"), check)
    assert "undo.sqlite-wal" in modes and not any(modes.values())


async def test_the_first_snapshot_is_taken_while_the_model_thinks(agent, project):
    def taken():
        journals = undo_folder(project).glob("journals/*")
        return any(b'"snapshot"' in journal.read_bytes() for journal in journals)

    await agent.turn(lambda: eventually(taken))
    assert not taken()


async def test_another_projects_history_expires_by_its_own_setting(start, tmp_path, configure):
    folders = {days: tmp_path / f"kept-for-{days}" for days in (5, 30)}
    ten_days_ago = time.time() - 10 * 86_400
    for days, folder in folders.items():
        folder.mkdir()
        configure(keep_days=days)
        await (await start(folder)).turn(write("new", "x"))
    for folder in folders.values():
        os.utime(undo_folder(folder) / "lock", (ten_days_ago, ten_days_ago))
    configure(keep_days=1)
    await (await start()).turn(write("new", "x"))
    assert [days for days, folder in folders.items() if undo_folder(folder).exists()] == [30]


async def test_old_turns_expire_and_newer_ones_stay(start, project, monkeypatch):
    (project / "old").write_text("from long ago")
    (project / "recent").write_text("from today")
    agent = await start()
    await agent.turn(bash("rm old"))
    between = time.time_ns()
    await agent.turn(bash("rm recent"))
    sql(project, "DELETE FROM records WHERE key = 'expiry/last'")
    expire = expiry._expire
    monkeypatch.setattr(expiry, "_expire", lambda objects, oldest: expire(objects, between))
    await agent.turn(bash("rm README.md"))
    assert not is_saved(project, b"from long ago")
    assert (await agent.undo_since(0)).changed == ["README.md", "recent"]
