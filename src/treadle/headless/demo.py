"""A scripted model fixes a failing test with the real tools, in a scratch repository."""

import contextlib
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from treadle.coder import Options, Project
from treadle.headless import run_headless
from treadle.llm import Request
from treadle.programs import git_output
from treadle.testing import ScriptedProvider, call

FILES = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
BUG = "    return ordered[middle]\n"
FIX = """\
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2
"""
TEST = f"{shlex.quote(sys.executable)} -B -m unittest"


@contextlib.contextmanager
def scratch_repository() -> Iterator[Path]:
    """Neither the user's settings nor their sessions take part: the home is a scratch one too."""
    with tempfile.TemporaryDirectory(prefix="treadle-demo-") as scratch:
        os.environ["HOME"] = scratch
        for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR"):
            os.environ.pop(name, None)
        folder = _make_repository(Path(scratch).resolve() / "stats")
        print(
            "This model is scripted: its replies are fixed in advance. The tools, the sandbox and "
            f"the check are real.\nWorking in {folder}, which is removed afterwards.\n",
            file=sys.stderr,
        )
        yield folder


async def run_demo() -> int:
    """Play the script in the terminal. Returns the exit status."""
    with scratch_repository() as folder:
        project = Project(folder)
        options = Options(model=_script(), mode="accept-edits", allow=("bash",))
        try:
            return await run_headless(
                "Fix the failing test.", options, project=project, until=TEST, attempts=1
            )
        finally:
            await project.aclose()


def _make_repository(folder: Path) -> Path:
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    git_output(folder, "init", "--quiet")
    return folder


def _script() -> ScriptedProvider:
    return ScriptedProvider(
        ["First, the tests.", call("bash", command=TEST)],
        ["One fails. Let me read the code.", call("read", path="stats.py")],
        [
            "A list of even length has two middle values.",
            call("edit", path="stats.py", old_string=BUG, new_string=FIX),
        ],
        call("bash", command=TEST),
        _conclusion,
        name="scripted/demo",
    )


def _conclusion(request: Request) -> str:
    tests = request.messages[-1].results[0].output
    return f"median() now averages the two middle values. The tests say:\n\n{tests}"
