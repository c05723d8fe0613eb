"""Everyone can use the page: by keyboard, on a phone, in either theme."""

import subprocess

from playwright.sync_api import expect

from tests.support import programs
from tests.support.browser import PHONE, WIDE, Web
from tests.support.command import wait_until
from tests.support.model_server import call
from tests.web.steps import button, expect_status, prompts
from tests.web.tour import SETTINGS, prepare, visit_screens

TOOLS = ("axe-core@4.14.1", "typescript@7.1.2")
AUDIT = """async (options) => (await axe.run(options)).violations
    .filter(each => ["serious", "critical"].includes(each.impact))
    .flatMap(each => each.nodes.map(node => `${each.id}: ${node.html} ${node.failureSummary}`))"""
OVERFLOW = """[...document.querySelectorAll(
        "body, main, dialog, .session-head, .dock, .scroller:not(.attempts)")]
    .filter(each => each.scrollWidth > each.clientWidth + 1)
    .map(each => `too wide: ${each.tagName} ${each.className}`)"""


def test_no_screen_has_a_serious_fault_or_overflows_a_phone(new_profile, treadle, model, request):
    treadle.configure(**SETTINGS)
    web = request.getfixturevalue("web")
    sessions = prepare(web, model, treadle.project)
    axe = programs.npm(*TOOLS).parent / "axe-core/axe.min.js"
    faults = []
    for options, theme in ((WIDE, "light"), (PHONE, "dark")):
        profile = new_profile(**options, color_scheme=theme)
        profile.add_init_script(path=axe)
        page = profile.new_page()
        for screen in visit_screens(page, web, sessions):
            found = page.evaluate(AUDIT, {"resultTypes": ["violations"], "preload": False})
            faults += [f"{screen}, {theme}: {fault}" for fault in found + page.evaluate(OVERFLOW)]
    assert not faults, "\n".join(faults)


def test_a_whole_review_needs_only_the_keyboard(page, model, project):
    def tab_to(name):
        target = button(page, name)
        target.wait_for()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        raise AssertionError(f"Tab never reaches {name}")

    model.play(call("write", path="a.txt", content="one\ntwo\nthree\n"))
    page.keyboard.type("Write a file\n")
    expect_status(page, "Needs you")
    page.keyboard.press("i")
    tab_to("Allow once")
    page.keyboard.press("Enter")
    expect_status(page, "Done")
    page.keyboard.press("Escape")
    page.keyboard.press("2")
    tab_to("Comment on line 1")
    for key in ("ArrowDown", "Shift+ArrowDown", "Shift+Enter"):
        page.keyboard.press(key)
    page.keyboard.type("Use digits")
    page.keyboard.press("Control+Enter")
    expect(button(page, "Comment on line 3")).to_be_focused()
    tab_to("Send review 1")
    page.keyboard.press("Enter")
    tab_to("Send to the agent")
    page.keyboard.press("Enter")
    expect(page.locator(".reply")).to_have_count(2)
    assert "lines 2-3" in prompts(model)[-1] and "Use digits" in prompts(model)[-1]


def test_the_demo_needs_no_set_up_and_leaves_nothing(new_profile, treadle, home):
    treadle.config_path.unlink()
    before = sorted(home.rglob("*"))
    web = Web(treadle, "demo", "--web")
    try:
        page = new_profile().new_page()
        page.goto(web.link)
        expect(page.locator("a.session", has_text="Fix the failing")).to_contain_text(
            "Check passed"
        )
        page.locator("a.session[data-status=waiting]").click()
        button(page, "Return None").click()
        expect(page.locator("a.session[data-status=done]")).to_have_count(3)
        folder = web.http.get("/v1/overview").json()["project"]["root"]
    finally:
        web.stop()
    wait_until(lambda: not (home / folder).exists())
    assert sorted(home.rglob("*")) == before


def test_the_pages_modules_are_well_typed():
    static = programs.ROOT / "src/treadle/server/static"
    checked = subprocess.run(
        [programs.npm(*TOOLS) / "tsc", "-p", static], capture_output=True, text=True
    )
    assert (checked.returncode, checked.stdout) == (0, "")
