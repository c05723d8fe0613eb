"""Sessions that run real commands under a chosen backend."""

import contextlib
import inspect
import json
import os
import shutil
import subprocess
import sys
import time
from asyncio import sleep
from pathlib import Path

import pytest

from tests.support import programs
from treadle.coder import Options, Project, open_session
from treadle.coder.sandbox import Sandbox, backends, manager
from treadle.coder.sandbox.backends import Backend
from treadle.coder.sandbox.launcher import landlock
from treadle.coder.shell import Shell, running
from treadle.llm import Notice
from treadle.testing import ScriptedProvider, call

KINDS = {
    "bubblewrap": [Backend("bubblewrap", True, True), Backend("bubblewrap", True)],
    "late-overlays": [Backend("bubblewrap", True, True, late=True)],
    "old-bubblewrap": [Backend("bubblewrap", True)],
    "landlock": [Backend("landlock", True, True), Backend("landlock", True)],
    "landlock-alone": [Backend("landlock")],
    "none": [],
}
MOUNTING = ["bubblewrap", "landlock"]
CONFINING = [*MOUNTING, "landlock-alone"]
PYTHON = f"{sys.executable} -I -S"


def bwrap():
    if sys.platform != "linux":
        pytest.skip("the Linux backends need Linux")
    program = shutil.which("bwrap") or str(programs.conda("bubblewrap") / "bwrap")
    trial = [program, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/", "true"]
    if subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("this machine allows no user namespaces")
    return program


def require_landlock(version=landlock.OLDEST_USABLE):
    if sys.platform != "linux" or landlock.version() < version:
        pytest.skip(f"this kernel lacks Landlock version {version}")


class User:
    """A reviewer who gives `answer` to every question: a function of the request, or None."""

    def __init__(self):
        self.asked = []
        self.answer = None

    async def review(self, request):
        self.asked.append(request)
        review = self.answer(request) if self.answer else None
        return await review if inspect.isawaitable(review) else review


def once(request):
    return request.approve()


def always(request):
    return request.approve(always=True)


def never(request):
    return request.deny()


class Bench:
    """A session, with short ways to use it."""

    def __init__(self, session, user):
        self.session = session
        self.user = user
        self.events = []
        session.subscribe(self.events.append)

    async def run(self, command, workspace=None, **options):
        shell = self.session.get(Shell)
        return await shell.run(command, workspace or self.session.workspace, **options)

    async def ok(self, command, workspace=None, **options):
        finished = await self.run(command, workspace, **options)
        assert finished.exit_code == 0, finished
        return finished.output.strip()

    async def call(self, tool="bash", **arguments):
        """The model makes one call, which passes through the permissions. Returns its end."""
        await self.session.set_model(ScriptedProvider(call(tool, **arguments), then="Done."))
        await self.session.prompt("Go")
        return self.results[-1]

    async def fails(self, command, workspace=None):
        finished = await self.run(command, workspace)
        assert finished.exit_code != 0, finished
        return finished

    @property
    def warnings(self):
        self.events += self.session.take_notices()
        return [e.text for e in self.events if isinstance(e, Notice) and e.kind == "warning"]

    @property
    def results(self):
        return [event for event in self.events if event.type == "tool_end"]


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """The repository that `project` copies, which is cheaper than running git for each test."""
    folder = tmp_path_factory.mktemp("template")
    (folder / "README.md").write_text("# Demo\n")
    script = (
        "git init -qb main; git add .; git -c user.name=T -c user.email=t@t.test commit -qm Start"
    )
    bare = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["sh", "-ec", f"{script}; rm .git/hooks/*"], cwd=folder, env=bare, check=True)
    return folder


@pytest.fixture
def project(template, tmp_path):
    return shutil.copytree(template, tmp_path.resolve() / "project")


@pytest.fixture
async def bench(project, home, monkeypatch):
    """`await bench(kind, *turns, folder=..., **settings)` opens a session."""
    monkeypatch.setattr(running, "SETTLE_SECONDS", 0.02)
    monkeypatch.setattr(manager, "IDLE_SECONDS", 600)
    async with contextlib.AsyncExitStack() as stack:

        async def open_bench(kind, *turns, folder=project, options=None, **settings):
            if "landlock" in kind:
                require_landlock()
            if kind not in ("none", "landlock-alone"):
                monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(bwrap()).parent}")
            monkeypatch.setattr(backends, "candidates", lambda _: KINDS[kind])
            config = home / ".config/treadle/config.json"
            config.parent.mkdir(parents=True, exist_ok=True)
            config.write_text(json.dumps({"undo": {"enabled": False}} | settings))
            place = await stack.enter_async_context(contextlib.aclosing(Project(folder)))
            model = ScriptedProvider(*turns, then="Done.")
            chosen = Options(model=model, **{"mode": "yolo"} | (options or {}))
            opening = open_session(place, chosen, user := User())
            return Bench(await stack.enter_async_context(await opening), user)

        yield open_bench


async def confined(opened):
    return await opened.session.get(Sandbox).confines()


async def eventually(condition):
    """Poll a plain or async condition. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + 60
    while not (held := await value if inspect.isawaitable(value := condition()) else value):
        assert time.monotonic() < deadline, "the condition never held"
        await sleep(0.01)
    return held


def sleeper():
    """A `sleep` command whose processes can be told from all others, in any pid namespace."""
    return f"sleep 600.{int.from_bytes(os.urandom(5))}"


def pids_of(command):
    wanted, found = command.replace(" ", "\0").encode() + b"\0", []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if file.read_bytes() == wanted:
                found.append(int(file.parent.name))
    return found


def launchers(parent=None):
    """The children of a process that are launchers, or bubblewrap around one."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            own = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            if own == (parent or os.getpid()) and b"launcher" in (folder / "cmdline").read_bytes():
                found.append(int(folder.name))
    return found
