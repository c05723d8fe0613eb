import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo import clock, scan
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.session_lock import undo_folder


def saved_text(root, name):
    with closing(ObjectStore(undo_folder(root))) as objects:
        snapshot = scan.take_snapshot(objects, root, UndoSettings(), threading.Event())
        return objects.read(objects.entries(snapshot.root)[name].content)


def test_a_change_within_one_tick_of_a_coarse_clock_is_seen(tmp_path, monkeypatch):
    lstat, second = os.lstat, int(time.time())

    def coarse(*arguments, **options):
        info = lstat(*arguments, **options)
        kept = {name: getattr(info, name) for name in ("st_mode", "st_size", "st_ino")}
        stamp = second * clock.SECOND
        return SimpleNamespace(**kept, st_mtime=second, st_mtime_ns=stamp, st_ctime_ns=stamp)

    monkeypatch.setattr(os, "lstat", coarse)
    monkeypatch.setattr(scan, "change_barrier", lambda fd: second * clock.SECOND + 1)
    for text in (b"one", b"two"):
        (tmp_path / "file").write_bytes(text)
        assert saved_text(tmp_path, b"file") == text


def test_the_fence_waits_for_a_coarse_clock_to_tick(monkeypatch):
    stamps = iter([4, 4, 8])
    monkeypatch.setattr(clock, "_touch", lambda fd: next(stamps))
    monkeypatch.setattr(clock, "_LONGEST_TICK", 60)
    assert clock.change_barrier(0) == 8


def test_only_what_changed_is_read_again(tmp_path, monkeypatch):
    for name in ("same", "changed"):
        (tmp_path / name).write_text("one")
    saved_text(tmp_path, b"same")
    (tmp_path / "changed").write_text("two")
    read, save_entry = [], scan.save_entry
    monkeypatch.setattr(scan, "save_entry", lambda *a: read.append(a[2]) or save_entry(*a))
    assert (saved_text(tmp_path, b"changed"), read) == (b"two", [b"changed"])


def test_many_may_take_a_projects_first_snapshot_at_once(project):
    with ThreadPoolExecutor(8) as pool:
        texts = pool.map(saved_text, [project] * 8, [b"README.md"] * 8)
        assert list(texts) == [b"# Demo\n"] * 8
