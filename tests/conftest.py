"""Every test gets an empty home, no keys, and no way to find a model that it did not start."""

import gc
import os
import socket

import pytest

from tests.support import programs  # noqa: F401  (notes the real environment before it is cleared)
from tests.support.command import Command, git
from tests.support.model_server import ModelServer

KEPT_VARIABLES = ("PATH", "TMPDIR", "CI", "PYTEST_", "TREADLE_TEST_")
LOCAL_SERVERS = ("OLLAMA_HOST", "LMSTUDIO_BASE_URL", "VLLM_BASE_URL", "LLAMACPP_BASE_URL")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing the tests makes many objects that last, and hardly any garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """The browser's tests go first, so that the others run while Chromium is installed."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/web/"))


@pytest.fixture(scope="session")
def dead_url():
    """A loopback address that refuses connections: we hold its port and never listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, dead_url):
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if not name.startswith(KEPT_VARIABLES):
            monkeypatch.delenv(name)
    variables = {"HOME": str(folder), "LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}
    # No cloud's credential library may look for a metadata server.
    variables |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
    variables |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), dead_url[len("http://") :])
    variables["AZURE_TOKEN_CREDENTIALS"] = "EnvironmentCredential"
    for name, value in (variables | dict.fromkeys(LOCAL_SERVERS, dead_url)).items():
        monkeypatch.setenv(name, value)
    (folder / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    return folder


@pytest.fixture
def project(tmp_path):
    """A git repository with one commit."""
    folder = tmp_path.resolve() / "project"
    folder.mkdir()
    (folder / "README.md").write_text("# Demo\n")
    git(folder, "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    return folder


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def treadle(project, home, model):
    return Command(project, home, model.url)
