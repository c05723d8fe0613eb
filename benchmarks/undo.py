"""The cost of undo snapshots on a large repository, against `git status`.

    python benchmarks/undo.py [--files 50000] [--runs 9] [--first FOLDER]

Exits with 1 if a snapshot after the first takes 3 times as long as `git status`, or longer.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from treadle.coder.config.sections.undo import UndoSettings
from treadle.coder.undo.object_store import ObjectStore
from treadle.coder.undo.recording import Recording
from treadle.coder.undo.scan import take_snapshot
from treadle.coder.undo.session_lock import undo_folder

TARGET = 3
FILES_PER_FOLDER = 25
SETTINGS = UndoSettings()


def git(root: Path, *arguments: str) -> None:
    settings = (
        "-c",
        "user.name=Bench",
        "-c",
        "user.email=bench@example.invalid",
        "-c",
        "gc.auto=0",
    )
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, stdout=subprocess.DEVNULL)


def file_at(root: Path, number: int) -> Path:
    folder = number // FILES_PER_FOLDER
    return root / f"package{folder // 40}" / f"module{folder}" / f"file{number}.py"


def make_repository(root: Path, files: int) -> None:
    for number in range(files):
        path = file_at(root, number)
        if number % FILES_PER_FOLDER == 0:
            path.parent.mkdir(parents=True)
        path.write_text("".join(f"value_{number}_{line} = {line}\n" for line in range(80)))
    (root / ".gitignore").write_text("*.pyc\n*.log\n__pycache__/\n/build/\n/dist/\n.env\n")
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "commit", "-qm", "Start")
    time.sleep(1.1)  # or git would distrust its index, and read every file
    git(root, "status")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def snapshot(root: Path) -> None:
    """As at the start of a turn in a new process: nothing is open, and nothing is in memory."""
    with closing(ObjectStore(undo_folder(root))) as objects:
        take_snapshot(objects, root, SETTINGS, threading.Event())


def journal_seconds(root: Path, calls: int = 200) -> float:
    with closing(ObjectStore(undo_folder(root))) as objects:
        recording = Recording.start(objects, root, SETTINGS, "bench", "", time.time_ns())

        def record() -> None:
            for call in range(calls):
                recording.begin_command(call)
                recording.end_command(call)

        with closing(recording):
            return seconds(record) / calls


def measure_first(root: Path) -> None:
    print(f"first snapshot: {seconds(lambda: snapshot(root)):.2f} s", end=", ")
    size = sum(path.stat().st_size for path in undo_folder(root).iterdir())
    print(f"{size / 1e6:.0f} MB on disk")


def measure(root: Path, files: int, runs: int) -> bool:
    measure_first(root)
    met = True
    for changed in (0, 20):
        ours = []
        theirs = []
        for _ in range(runs):
            for number in range(changed):
                with file_at(root, number * files // changed).open("a") as file:
                    file.write("more = 1\n")
            ours.append(seconds(lambda: snapshot(root)))
            theirs.append(seconds(lambda: git(root, "status")))
        mine = statistics.median(ours)
        status = statistics.median(theirs)
        print(
            f"{changed} files changed: snapshot {mine * 1e3:.0f} ms, "
            f"git status {status * 1e3:.0f} ms, ratio {mine / status:.2f}"
        )
        met &= mine < TARGET * status
    print(f"journal: {journal_seconds(root) * 1e3:.3f} ms a command")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory: {peak / (1 << (20 if sys.platform == 'darwin' else 10)):.0f} MB")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--first", type=Path, help="time only a first snapshot, of this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder).resolve()
        os.environ.update(HOME=folder, XDG_DATA_HOME=str(base / "data"), GIT_CONFIG_NOSYSTEM="1")
        if options.first:
            measure_first(options.first.resolve())
            return 0
        make_repository(base / "project", options.files)
        return 0 if measure(base / "project", options.files, options.runs) else 1


if __name__ == "__main__":
    sys.exit(main())
