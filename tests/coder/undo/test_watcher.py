"""A snapshot that follows change notices is the one that a full scan would take."""

import mmap
import os
import random
import shutil
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.command import git
from tests.support.sessions import scripted_session, write
from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo import Undo, recorder, scan, watcher
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.records import State
from treadle.testing import call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux's notices are used")
NAMES = ["a", "b", "c", "build", "node_modules", "x.log", "caf\udce9"]


class Scans:
    def __init__(self, root, objects, listed):
        self.root, self.objects, self.listed = root, objects, listed
        self.watcher = watcher.Watcher(os.fsencode(root))
        self.last = None

    def take(self, *using):
        stop = threading.Event()
        return scan.take_snapshot(self.objects, self.root, UndoSettings(), stop, self.last, *using)

    def compare(self):
        """Take one each way. Returns the folders that the watched one listed."""
        self.listed.clear()
        before = self.objects.load("snapshot", "latest", State)
        watched = self.take(self.watcher)
        listed = set(self.listed)
        if before:  # a turn's first scan starts from this
            self.objects.save("snapshot", "latest", before)
        scanned = self.take()
        self.objects.save("snapshot", "latest", watched.root)
        assert self.flat(watched.root) == self.flat(scanned.root)
        assert (watched.entries, watched.unwatched) == (scanned.entries, scanned.unwatched)
        self.last = watched
        return listed

    def flat(self, folder, prefix=b""):
        found = {}
        for name, state in self.objects.entries(folder).items():
            content = None if state.is_folder else state.content
            found[prefix + name] = (state.stamp, content, state.skipped, state.ignored)
            found |= self.flat(state, prefix + name + b"/")
        return found


@pytest.fixture
def scans(project, tmp_path, monkeypatch):
    listed = []
    real = scan._Scan._list
    monkeypatch.setattr(scan._Scan, "_list", lambda s, *a: listed.append(a[1]) or real(s, *a))
    monkeypatch.setattr(watcher, "WORTH_WATCHING", 3)
    for name in ("a/a/a", "a/b/a", "b/a", "c/c/c", "build/a/a"):
        write(project / name, name)
    with closing(ObjectStore(tmp_path / "objects")) as objects:
        scans = Scans(project, objects, listed)
        with closing(scans.watcher):
            scans.compare()
            scans.compare()
            yield scans


def through_mmap(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] ^= 1


def change(chance, root, outside):
    def some():
        return root.joinpath(*chance.choices(NAMES, k=chance.randint(1, 3)))

    there = [path for path in sorted(root.rglob("*")) if ".git" not in path.parts] or [some()]
    old = chance.choice(there)
    rules = "\n".join(chance.sample(["*.log", "build/", "a/", "!b", "c"], 2))
    actions = [
        lambda: write(some(), str(chance.random())),
        lambda: write(some(), str(chance.random())),
        lambda: old.write_text(str(chance.random())),
        lambda: some().mkdir(parents=True),
        lambda: old.rename(some()),
        lambda: old.rename(outside),
        lambda: outside.rename(some()),
        lambda: write(outside / "a", str(chance.random())),
        lambda: shutil.rmtree(old) or old.mkdir(),
        lambda: old.unlink(),
        lambda: old.chmod(chance.choice([0o700, 0o755])),
        lambda: some().symlink_to("nowhere"),
        lambda: through_mmap(old),
        lambda: write(old.parent / ".gitignore", rules),
        lambda: write(root / ".git/info/exclude", rules),
    ]
    try:
        chance.choice(actions)()
    except (OSError, ValueError):
        return


@pytest.mark.parametrize("seed", range(int(os.environ.get("TREADLE_TEST_WATCHER_SEEDS", 8))))
def test_it_agrees_with_a_full_scan_after_any_changes(scans, tmp_path, seed):
    chance = random.Random(seed)
    for _ in range(25):
        for _ in range(chance.randint(0, 6)):
            change(chance, scans.root, tmp_path / "outside")
        if chance.random() < 0.3:
            scans.last = None  # another turn begins
        scans.compare()


def test_it_lists_only_the_folders_that_changed(scans):
    assert scans.compare() == set()
    write(scans.root / "a/b/a", "new")
    assert scans.compare() == {b"a/b/"}


def test_a_change_by_a_files_other_name_is_seen(scans):
    os.link(scans.root / "a/a/a", scans.root / "c/twin")
    write(scans.root / "c/twin", "one")
    scans.compare()
    write(scans.root / "c/twin", "two")
    assert b"a/a/" in scans.compare()


def test_a_file_that_git_comes_to_track_is_covered(scans):
    write(scans.root / ".gitignore", "c/\n")
    scans.last = None
    scans.compare()
    git(scans.root, "add", "-f", "c/c/c")
    scans.compare()


def test_lost_notices_bring_a_full_scan(scans):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if queue > 1_000_000:
        pytest.skip("this machine's queue takes too long to fill")
    for _ in range(queue // 2 + 1):  # by turns, or the kernel would merge the notices
        os.utime(scans.root / "b/a")
        os.utime(scans.root / "a/b/a")
    write(scans.root / "c/c/c", "after the queue was full")
    assert b"a/a/" in scans.compare()
    assert scans.compare() == set()


def test_with_too_few_watches_it_scans(scans):
    scans.watcher._most = 1
    write(scans.root / "new/a", "one")
    scans.compare()
    write(scans.root / "new/a", "two")
    assert b"a/a/" in scans.compare()


async def test_a_turn_in_a_watched_project_is_undone(project):
    files = [
        write(project / f"d{n % 30}/f{n}", str(n)) for n in range(watcher.WORTH_WATCHING + 500)
    ]
    commands = ["rm -r d1", "mv d2 d3/moved && echo x >> d3/moved/f2", "rm d29/f29; touch d28/new"]
    turns = [call("bash", command=command) for command in commands]
    async with scripted_session(project, *turns, mode="yolo") as session:
        await session.prompt("Go")
        assert not (project / "d1").exists()
        await session.get(Undo).undo()
    assert set(project.glob("d*/**/*")) == set(files)
    assert all(file.read_text() == file.name[1:] for file in files)


def watches():
    links = Path("/proc/self/fd").iterdir()
    return sum(os.path.realpath(link).endswith("anon_inode:inotify") for link in links)


@pytest.mark.parametrize(("stays", "listed"), [(3, {b"a/b/", b"c/c/"}), (1000, None)])
async def test_a_large_project_stays_watched_between_turns(scans, monkeypatch, stays, listed):
    monkeypatch.setattr(recorder, "STAYS_WATCHED", stays)
    before = watches()
    turns = [call("bash", command="true"), "Done", call("bash", command="echo agent > a/b/a")]
    async with scripted_session(scans.root, *turns, mode="yolo") as session:
        await session.prompt("Go")
        write(scans.root / "a/b/a", "the user's")
        write(scans.root / "c/c/c", "the user's")
        scans.listed.clear()
        await session.prompt("Go on")
        assert (b"b/" in scans.listed) == (listed is None)
        assert (listed or set()) <= set(scans.listed)
        await session.get(Undo).undo()
    assert (scans.root / "a/b/a").read_text() == (scans.root / "c/c/c").read_text() == "the user's"
    assert watches() == before


async def test_a_call_that_waits_long_for_the_first_snapshot_says_why(project, monkeypatch):
    monkeypatch.setattr(recorder, "PATIENCE_SECONDS", 0.01)
    told = threading.Event()
    real = scan._Scan.run
    monkeypatch.setattr(scan._Scan, "run", lambda *given: told.wait(60) and real(*given))
    async with scripted_session(project, call("bash", command="true"), mode="yolo") as session:
        session.subscribe(lambda e: "Saving the project" in getattr(e, "text", "") and told.set())
        await session.prompt("Go")
    assert told.is_set()
