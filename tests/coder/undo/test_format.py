"""Every later version must open the stored sample. Never change it: add another."""

import os
import shutil
from pathlib import Path

import pytest

from tests.coder.undo.harness import contents
from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo.history import open_history
from treadle.coder.undo.session_lock import SessionLock, undo_folder
from treadle.errors import TreadleError

SAMPLE = Path(__file__).parent / "fixtures/format-1"


@pytest.fixture
def root(tmp_path):
    """As the sample left it: a finished turn, an undone one, and one whose process died."""
    shutil.copytree(SAMPLE, undo_folder(tmp_path))
    for name, text in {"crlf.txt": "two\n", "third": "3\n", "fourth": "4\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o644)
    return tmp_path


def test_the_sample_of_format_1_can_be_undone_and_redone(root):
    session_lock = SessionLock.take(root, "sample")
    assert ([note.text for note in session_lock.take_notes()], session_lock.inherited) == (
        ["A note"],
        {"origin": 1},
    )
    session_lock.release()
    with open_history(root, UndoSettings(), "sample", {}) as history:
        assert history.redo(False).changed == ["second", "second/file"]
        assert (root / "second/file").read_text() == "2\n"
        assert history.undo(False).changed == ["fourth", "third"]
        assert history.undo(False, since=0).ok
    found = contents(root)
    assert found.pop(b"link")[1] == b"crlf.txt"
    assert found == {
        b"crlf.txt": ("0o100644", b"one\r\n" * 200),
        b"private": ("0o100600", b"secret\n"),
        b"caf\xe9": ("0o100644", b"x"),
        b"empty": ("0o40755", None),
    }


@pytest.mark.parametrize("pattern", ["journals/*", "sessions/*"])
def test_a_newer_format_is_refused_untouched(root, pattern):
    [path] = undo_folder(root).glob(pattern)
    path.write_bytes(newer := path.read_bytes().replace(b'"version":1', b'"version":3'))
    with pytest.raises(TreadleError, match="has format 3"):
        SessionLock.take(root, "sample").release()
        with open_history(root, UndoSettings(), "sample", {}):
            pass
    assert path.read_bytes() == newer


def test_what_the_first_release_stored_resumes_and_undoes_in_another_folder(
    treadle, model, project, home
):
    """The release ran five turns in /tmp/shop. It undid the fourth, and was killed in the last."""
    release = SAMPLE.with_name("release-1")
    for part in ("sessions", "undo"):
        shutil.copytree(release / part, home / ".local/share/treadle" / part)
    files = {
        ".gitignore": ".env\ndata/\n*.sql\n",
        "AGENTS.md": "Use tabs.\n",
        "data/a.csv": "a\n",
        "data/b.csv": "b\n",
        "new.txt": "new\n",
        "notes.txt": "one\ntwo\nthree\n",
        "ready": "",
        "web/.env": "KEY=1\n",
        "web/main.py": "print(1)\n",
    }
    (project / "README.md").unlink()
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    shutil.copyfile(release / "dump.sql.gz", project / "dump.sql.gz")
    for path in project.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    for name, mtime in {
        "data/a.csv": 1798204201277022795,
        "data/b.csv": 1798204201277153539,
        "web/.env": 1798204201276575207,
    }.items():
        os.utime(project / name, ns=(mtime, mtime))  # as `mv` keeps them between disks
    [journal] = home.glob(".local/share/treadle/undo/*/journals/*")
    journal.touch()  # as at the moment of the kill
    session = journal.stem.partition("-")[2]

    assert treadle("-p", "--resume", session, "Hello").returncode == 0
    assert "Compress the dump" in str(model.requests[-1])
    assert "removed   scratch.txt" in str(model.requests[-1])
    assert treadle("redo").returncode == 0 and (project / "scratch.txt").exists()
    reports = [treadle("undo").stdout for _ in range(5)]
    assert "dump.sql.gz (it may hold what is left" in reports[3], reports
    # Format 1 does not say what made these, so they too might come from the lost dump.
    assert treadle("undo", *reports[4].split()[-2:]).returncode == 0
    found = {path.decode(): data for path, (_, data) in contents(project).items() if data}
    assert sorted(found) == [
        ".gitignore",
        "AGENTS.md",
        "app/.env",
        "app/main.py",
        "data/a.csv",
        "data/b.csv",
        "dump.sql.gz",
        "notes.txt",
        "old.txt",
    ], reports
    assert found["notes.txt"] == b"one\n"
