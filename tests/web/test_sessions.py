"""Starting sessions, and seeing them all at a glance."""

import re

from playwright.sync_api import expect

from tests.support.browser import script
from tests.support.command import git, wait_until
from tests.support.model_server import Failure, Hold, call
from tests.web.steps import box, button, expect_status, go, menu, say, times_said

RECORD_NOTIFICATIONS = """
    window.told = [];
    window.Notification = class {
        static permission = "granted";
        constructor(title, options) { told.push([title, options.body]); }
    };
"""


def test_a_session_starts_in_a_worktree_with_a_model_mode_and_check(page, model, project):
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    model.play(call("write", path="made.txt", content="x\n"), "Made it.")
    page.get_by_label("Work in").select_option("worktree")
    page.get_by_label("Mode", exact=True).select_option("yolo")
    page.get_by_label("Check").fill("test -f made.txt")
    page.get_by_label("Model").fill("nowhere/model")
    page.get_by_label("Task").fill("Make a file")
    button(page, "Start").click()
    expect(page.locator(".start .callout")).to_contain_text("nowhere")
    expect(page.get_by_label("Task")).to_have_value("Make a file")

    page.get_by_label("Model").fill("mock/other")
    button(page, "Start").click()
    expect_status(page, "Done")
    row = page.locator("a.session")
    expect(row).to_contain_text("Check passed")
    [branch] = set(git(project, "branch", "--format=%(refname:short)").split()) - {"main"}
    expect(row).to_contain_text(branch)
    assert model.requests[0]["model"] == "other"
    assert not (project / "made.txt").exists()

    page.get_by_role("link", name="Changes").click()
    button(page, "Branch").click()
    expect(page.get_by_role("heading", name="made.txt")).to_be_visible()
    button(page, "Bring work back").click()
    button(page.get_by_role("dialog"), "Bring work back").click()
    wait_until((project / "made.txt").exists)


def test_those_that_wait_are_on_top_and_the_user_is_told(new_profile, web, model, treadle):
    hold = Hold()
    model.respond = script(
        asks=[call("bash", command="touch made")], slow=[[hold]], breaks=[Failure(400, "No good")]
    )
    profile = new_profile()
    profile.add_init_script(RECORD_NOTIFICATIONS)
    page = profile.new_page()
    page.goto(web.link)
    page.get_by_text("No sessions yet").wait_for()
    for task in ("It asks", "It is slow", "It breaks", "It ends"):
        session = web.session(task)
    wait_until(lambda: web.status(session) == "done")

    expect(page.locator("a.session[data-status=failed]")).to_contain_text("No good")
    expect(page.locator(".session-list h2")).to_have_text(["Needs you1", "Working1", "Recent2"])
    expect(page.locator(".session-title").first).to_have_text("It asks")
    expect(page).to_have_title(re.compile(r"^\(1\)"))
    asked = [told for told in page.evaluate("told") if told[0].startswith("Needs you")]
    assert asked == [["Needs you: It asks", "Allow Bash: touch made"]]
    hold.release.set()
    wait_until(lambda: ["Done: It is slow", "done"] in page.evaluate("told"))


def test_a_terminals_session_is_found_renamed_resumed_and_forked(page, web, model, treadle):
    model.play(call("read", path="README.md"), "The needle is in the hay.")
    assert treadle("-p", "Where is it?").returncode == 0
    web.session("Something else")

    page.get_by_label("Search sessions").fill("NEEDLE hay")
    expect(page.locator(".session-title")).to_have_text(["Where is it?"])
    page.locator("a.session").click()
    expect(page.locator(".reply")).to_have_text("The needle is in the hay.")
    assert web.http.get("/v1/info").json()["sessions"] == 1  # reading it took no lock

    menu(page, "Rename")
    page.get_by_role("textbox", name="Name").fill("Haystack")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Haystack")
    assert "Haystack" in treadle("sessions").stdout
    say(page, "And now?")
    expect(page.locator(".reply")).to_have_count(2)
    assert times_said(model, "Where is it?") == 1
    expect_status(page, "Done")

    original = page.url
    page.locator(".prompt").last.get_by_label("Fork from before this").click()
    expect(page).not_to_have_url(original)
    expect(page.locator(".prompt")).to_have_count(1)
    expect(box(page)).to_have_value("And now?")

    page.get_by_label("Search sessions").fill("zebra")
    expect(page.get_by_text("No session has all of those words")).to_be_visible()
    go(page, "0123456789abcdef")
    expect(page.get_by_text("There is no such session")).to_be_visible()
