"""Real Chromium, and a real `treadle web` for it to open."""

import contextlib
import os
import shutil
import tempfile
from unittest import mock
from urllib.parse import unquote

import httpx2
from playwright.sync_api import expect, sync_playwright

from tests.support import programs

#: Chromium without its own windows and toolbars, which would cost more than the pages do.
SHELL = "chromium-headless-shell"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    # Whatever a page asks for, nothing but loopback can be reached.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
WIDE = {"viewport": {"width": 1400, "height": 860}}
PHONE = {"viewport": {"width": 375, "height": 720}, "is_mobile": True, "has_touch": True}
#: It only ends a test that has already failed, so it is generous.
PATIENCE_MS = int(programs.REAL_ENVIRONMENT.get("TREADLE_TEST_PATIENCE_MS", 60_000))

expect.set_options(timeout=PATIENCE_MS)


@contextlib.contextmanager
def chromium():
    """A browser with an empty home, and none of the caller's variables."""
    program = _program()
    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        bare = {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8"}
        with mock.patch.dict(os.environ, bare, clear=True):
            playwright = stack.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        stack.callback(browser.close)
        yield browser


def _program():
    if named := programs.REAL_ENVIRONMENT.get("TREADLE_TEST_CHROMIUM"):
        return named
    search = programs.REAL_ENVIRONMENT["PATH"]
    found = shutil.which(SHELL, path=search)
    if not found and not programs.can_use_apt():
        found = shutil.which("chromium", path=search)
    return found or programs.debian(SHELL, SHELL, "fonts-inter", "fonts-jetbrains-mono")


class Web:
    """`treadle web` on a free port, which it keeps when it is started again."""

    def __init__(self, treadle, *flags):
        self.treadle = treadle
        self.flags = flags
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        self.process = self.treadle.start(*self.flags, "--no-open", "--addr", self.address)
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()
        self.url, _, self.token = unquote(self.link).partition("/#token=")
        self.address = self.url.removeprefix("http://")
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx2.Client(base_url=self.url, headers=headers, timeout=60, verify=False)

    def stop(self):
        """What it wrote to standard error."""
        self.http.close()
        self.process.terminate()
        return self.process.communicate(timeout=60)[1]

    def post(self, path, **body):
        response = self.http.post(f"/v1{path}", json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def session(self, text=None, **body):
        """The id of a new session, in which `text` has started a turn."""
        message = {name: body.pop(name) for name in ("until", "best_of") if name in body}
        session = self.post("/sessions", **body)["id"]
        if text:
            self.post(f"/sessions/{session}/input", text=text, **message)
        return session

    def view(self, session, **query):
        return self.http.get(f"/v1/sessions/{session}/view", params=query).json()

    def status(self, session):
        return self.view(session)["summary"]["status"]


def script(**tasks):
    """A model's `respond` for sessions that run at once. A word in a prompt picks its replies."""

    def respond(body):
        replies = 0
        for message in reversed(body["messages"]):
            words = str(message["content"]).replace("\\n", " ").split()
            name = next((word for word in words if word in tasks), None)
            if message["role"] == "user" and name:
                return [*tasks[name][replies:], "done"][0]
            replies += message["role"] == "assistant"
        return "done"

    return respond
