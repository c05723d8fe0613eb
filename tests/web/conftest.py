"""One browser for all of these tests. Each test gets a fresh profile, server and project."""

import pytest

from tests.support.browser import PATIENCE_MS, WIDE, Web, chromium


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(900))  # whichever runs first may have to install Chromium


# Playwright keeps an event loop running, so it must end before any other package's tests start.
@pytest.fixture(scope="package")
def browser():
    with chromium() as shared:
        yield shared


@pytest.fixture
def web(treadle):
    """Commands and edits need approval, unless a session is in `yolo` mode."""
    treadle.configure(sandbox={"enabled": False})
    server = Web(treadle, "web")
    yield server
    if server.process.returncode is None:
        assert "Traceback" not in server.stop()


@pytest.fixture
def new_profile(browser):
    """Makes browser profiles. A script error or a broken security policy fails the test."""
    profiles = []
    faults = []

    def note(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def make(**options):
        profile = browser.new_context(**WIDE | {"reduced_motion": "reduce"} | options)
        profile.set_default_timeout(PATIENCE_MS)
        profile.on("console", note)
        profile.on("weberror", lambda error: faults.append(error.error.stack))
        profiles.append(profile)
        return profile

    yield make
    for profile in profiles:
        profile.close()
    assert faults == []


@pytest.fixture
def page(new_profile, web):
    """A tab that is signed in, and shows the form for a new session."""
    tab = new_profile().new_page()
    tab.goto(web.link)
    tab.get_by_role("heading", name="Start a session").wait_for()
    return tab
