"""A model of a project under random work, against which no undo may destroy anything.

Each piece of content is a unique token, which stays findable in archives. Commands run in a real
shell, on the real recording and history, without the event loop.
"""

import contextlib
import gzip
import os
import random
import re
import shutil
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from tests.coder.undo.harness import contents, killed_at
from tests.support.command import git
from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo.clock import change_barrier
from treadle.coder.undo.history import open_history
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.recording import Recording, recover
from treadle.coder.undo.records import UndoRecord
from treadle.coder.undo.session_lock import undo_folder
from treadle.errors import ConfigError

SEEDS = range(*map(int, os.environ.get("TREADLE_TEST_UNDO_SEEDS", "0,10").split(",")))
SETTINGS = UndoSettings(max_file_mb=1)
FILES = ["a", "b", "d/a", "d/e/f", ".env", "d/.env", "big", "d/dump.sql", "data/x", "inner/a"]
FOLDERS = ["d", "d/e", "data", "inner", "new", "d/new"]
WATCHED = 4  # so `data` is too large to look into


def tokens_in(data):
    with contextlib.suppress(OSError, EOFError, zlib.error):
        return tokens_in(gzip.decompress(data)) if data[:2] == b"\x1f\x8b" else _plain(data)
    return _plain(data)


def _plain(data):
    found = set(re.findall(rb"<\w+>", data))
    for match in re.finditer(rb"\x1f\x8b\x08", data):  # an archive inside another file
        with contextlib.suppress(zlib.error):
            found |= tokens_in(zlib.decompressobj(31).decompress(data[match.start() :]))
    return found


class World:
    def __init__(self, root, seed):
        self.root = root
        self.rng = random.Random(seed)
        self.count = 0
        self.log = []
        self.makers = {}  # the turn that made each token from nothing
        (root / ".gitignore").write_text(".env\n*.sql\ndata/\n")
        for name in [*FILES, *(f"data/{n}" for n in range(WATCHED)), "data/deep/y"]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            padding = b"\n" * (1 << 20) if name in ("big", "d/dump.sql") else b""
            (root / name).write_bytes(f"{self.token(None)}\n".encode() + padding)
        git(root, "add", ".gitignore", "a", "d/a")
        git(root, "commit", "-qm", "Files")
        self.committed = _plain((root / "a").read_bytes() + (root / "d/a").read_bytes())
        (root / "inner/.git").mkdir()
        (root / "inner/.git/only-copy").write_text(self.token(None))

    def token(self, maker):
        self.count += 1
        self.makers[f"<t{self.count}>".encode()] = maker
        return f"<t{self.count}>"

    def tokens(self):
        top = self.root
        files = (p for p in top.rglob("*") if p.relative_to(top).parts[0] != ".git")
        readable = (p for p in files if p.is_file() and not p.is_symlink())
        found = {token for path in readable for token in tokens_in(path.read_bytes())}
        if (top / ".git/logs/refs/stash").exists():
            stash = ["git", "stash", "list", "--patch", "--text"]
            found |= _plain(subprocess.run(stash, cwd=top, capture_output=True).stdout)
        return found

    def command(self, turn):
        rng = self.rng
        one, two = rng.sample(FILES + FOLDERS + ["c", "c.gz", "t.tgz"], 2)
        file = rng.choice(FILES)
        here, there = rng.sample(FOLDERS, 2)
        text = rng.choice(
            [
                f"echo '{self.token(turn)}' >> {file}",
                f"echo '{self.token(turn)}' > {one}",
                f"mv {one} {two}",
                f"mv {here} {there}",
                f"mv {here} {there} && mkdir {here}",
                f"mv {one} swap && mv {two} {one} && mv swap {two}",
                f"mv {file} c && echo '{self.token(turn)}' >> c",
                f"mv {file} swap && mkdir {file} && mv swap {file}/in",
                f"rm -rf {one}; mkdir -p {one}",
                f"rm -rf {here}; echo '{self.token(turn)}' > {here}",
                f"rm -rf {one}",
                f"gzip -f {file}",
                f"gzip -c {file} > c.gz",
                f"tar czf t.tgz {here} && rm -r {here}",
                f"cat {file} >> b && rm {file}",
                f"cp -R {one} {two}",
                f"ln -sfn {one} link",
                f"chmod 750 {one}",
                "git clean -qfdx",
                "git checkout -q -- .",
                "git stash -q",
                "git stash pop -q",
                f"git mv -k {file} c",
            ]
        )
        # As a script, it tells undo nothing about what it touches.
        return text, text if rng.random() < 0.7 else "./script"

    def user_edit(self):
        path = self.root / self.rng.choice([*FILES, "mine", "new/mine", "c"])
        if path.parent.is_dir() and not path.is_dir() and not path.is_symlink():
            self.log.append(f"user appends to {path.relative_to(self.root)}")
            with path.open("a") as file:
                file.write(f"{self.token(None)}\n")

    def turn(self, session, *, nested=False):
        rng = self.rng
        with contextlib.closing(ObjectStore(undo_folder(self.root))) as objects:
            recover(objects, self.root, SETTINGS, [session])
            started = time.time_ns()
            turn = f"{started}-{session}"
            recording = Recording.start(objects, self.root, SETTINGS, session, "Go", started)
            self.log.append(f"{session} starts")
            calls = rng.randint(1, 3)
            dies = rng.random() < 0.15
            for call in range(calls):
                recording.snapshot(False)
                if rng.random() < 0.2:
                    self.file_tool(recording, call, turn)
                    continue
                text, told = self.command(turn)
                recording.begin_command(call, told)
                self.log.append(f"{session}: {text} ({told == text})")
                subprocess.run(["sh", "-c", text], cwd=self.root, capture_output=True)
                if not nested and rng.random() < 0.15:
                    self.turn("B" if session == "A" else "A", nested=True)
                if dies and call == calls - 1:
                    break
                recording.end_command(call)
                if rng.random() < 0.7:
                    recording.snapshot(False)
                if not nested and rng.random() < 0.2:  # never while a command runs
                    self.user_edit()
            self.log.append(f"{session} {'dies' if dies else 'ends'}")
            if dies:  # as the shell that outlives a killed process marks it
                [journal] = objects.folder.glob(f"journals/*-{session}.jsonl")
                journal.stat()
                journal.touch()
                change_barrier(objects.lock)  # no user is as quick as a tick of the clock
            else:
                recording.finish(False)
            recording.close()

    def file_tool(self, recording, call, turn):
        path = self.root / self.rng.choice(["a", "b", "c", "d/a"])
        if path.parent.is_dir() and not path.is_dir() and not path.is_symlink():
            self.log.append(f"{turn} edits {path.relative_to(self.root)}")
            recording.begin_edit(call, [path])
            with path.open("a") as file:
                file.write(f"{self.token(turn)}\n")
            recording.end_edit(call)

    def undo(self, session):
        rng = self.rng
        paths = [self.root / rng.choice(FILES + FOLDERS + ["c"])] if rng.random() < 0.3 else []
        since = 0 if not paths and rng.random() < 0.15 else None

        def act():
            with open_history(self.root, SETTINGS, session, {}) as history:
                return history.undo(False, since, paths=paths)

        before = self.tokens() - self.committed
        with contextlib.suppress(ConfigError):  # that path has no change
            report = self.interrupted(act) if rng.random() < 0.3 else act()
            self.log.append(f"{session} undoes {paths or since}: {report and report.text}")
        with contextlib.closing(ObjectStore(undo_folder(self.root))) as objects:
            records = [objects.load("undo", name, UndoRecord) for name in objects.keys("undo")]
        undone = {turn for record in records if record.session == session for turn in record.turns}
        destroyed = {token for token in before - self.tokens() if self.makers[token] not in undone}
        assert not destroyed, "\n".join(self.log)
        assert not list(self.root.rglob(".treadle-*")), "\n".join(self.log)

    def interrupted(self, act):
        self.log.append("an undo is killed")
        return act() if killed_at(self.rng.randint(1, 12), act) else None

    def undo_and_redo(self, session):
        before = contents(self.root)
        with open_history(self.root, SETTINGS, session, {}) as history:
            undone = history.undo(False)
            self.log.append(f"{session} undoes and redoes: {undone.text}")
            if not undone.text.startswith("There is nothing"):
                self.log.append(history.redo(False).text)
        assert contents(self.root) == before, "\n".join(self.log)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_undo_never_destroys_what_its_turns_did_not_make(project: Path, monkeypatch, seed):
    monkeypatch.setattr("treadle.coder.undo.scan.WATCHED_PER_FOLDER", WATCHED)
    assert shutil.which("gzip") and shutil.which("tar")
    world = World(project, seed)
    rng = world.rng
    for _ in range(6):
        session = rng.choice("AAB")
        world.turn(session)
        for _ in range(rng.choice([0, 0, 1, 2])):
            world.user_edit()
        if rng.random() < 0.2:
            world.undo_and_redo(session)
        for _ in range(rng.choice([0, 1, 1, 2])):
            world.undo(rng.choice([session, session, "A", "B"]))
