"""Every later version must open the stored sample. Never change it: add another."""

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
