"""Reviewing what the agent changed."""

import itertools
import shlex

from playwright.sync_api import expect

from tests.support.command import git, wait_until
from tests.support.model_server import call
from tests.web.steps import box, button, expect_status, go, prompts, say

LINES = [f"value_{number} = {number}\n" for number in range(1, 31)]


def edited(*numbers):
    changed = [f"value_{n} = 'new'\n" if n in numbers else line for n, line in enumerate(LINES, 1)]
    return "".join(changed)


def change_two_files(page, web, model, project):
    (project / "src").mkdir()
    (project / "src/values.py").write_text(edited())
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add values")
    model.play(
        call(
            "bash",
            command=f"printf %s {shlex.quote(edited(2, 25))} > src/values.py",
        ),
        call("write", path="notes.md", content="@README.md\nsecond\n"),
    )
    session = web.session("Change things", mode="yolo")
    go(page, session)
    page.get_by_role("link", name="Review").click()
    expect(page.locator(".files .path")).to_have_text(["src/values.py", "notes.md"])
    return session


def test_files_and_hunks_are_kept_reverted_undone_and_redone(page, web, model, project):
    change_two_files(page, web, model, project)
    values = project / "src/values.py"
    expect(page.locator(".tree summary")).to_have_text("src")
    expect(page.locator(".code[data-tone=added] .string-token mark").first).to_be_visible()
    button(page, "Split").click()
    row = page.locator(".line.split", has_text="value_2 = 2")
    expect(row.locator(".code")).to_have_text(["value_2 = 2", "value_2 = 'new'"])

    expect(page.locator(".code", has_text="value_10 =")).to_have_count(0)
    button(page, "Show more lines above line 22").click()
    button(page, "Show more lines below").click()
    new_side = page.get_by_role("group", name="src/values.py").locator(".code:last-child")
    expect(new_side).to_have_text(edited(2, 25).splitlines())

    button(page, "Revert the hunk at line 22").click()
    expect(page.locator(".hunk")).to_have_count(2)
    assert values.read_text() == edited(2)
    button(page, "Keep src/values.py").click()
    expect(page.locator(".toolbar")).to_contain_text("1 kept")
    button(page, "Revert notes.md").click()
    button(page.get_by_role("dialog"), "Revert notes.md").click()
    expect(page.locator(".files .path")).to_have_text(["src/values.py"])
    assert not (project / "notes.md").exists()

    button(page, "Session").click()
    button(page, "Undo turn").click()
    expect(page.get_by_role("dialog")).to_contain_text("value_2 = 2")
    button(page, "Undo the last turn").click()
    expect(page.get_by_text("No changes")).to_be_visible()
    assert values.read_text() == edited()
    button(page, "Session actions").click()
    button(page, "Redo").click()
    button(page.get_by_role("dialog"), "Redo").click()
    wait_until(lambda: values.read_text() == edited(2))


def test_comments_outlive_a_reload_and_go_as_the_next_prompt(page, web, model, project):
    change_two_files(page, web, model, project)
    values = page.get_by_role("group", name="src/values.py")
    button(values, "Comment on old line 25").click()
    page.keyboard.type("Why did this go?")
    page.keyboard.press("Control+Enter")
    notes = page.get_by_role("group", name="notes.md")
    button(notes, "Comment on line 1").click()
    button(notes, "Comment on line 2").click(modifiers=["Shift"])
    page.keyboard.type("Half a thou")

    page.reload()
    expect(values.locator(".comment")).to_contain_text("Why did this go?")
    notes.get_by_role("textbox").fill("Half a thought")
    button(page, "Save comment").click()
    page.get_by_role("button", name="Send review").click()
    page.get_by_label("Summary").fill("/clear is not meant as a command")
    button(page, "Send to the agent").click()

    expect(page.locator(".reply")).to_have_count(2)
    assert page.locator(".prompt .lines").last.inner_text() == (
        "/clear is not meant as a command\n\n"
        "notes.md, lines 1-2:\n> @README.md\n> second\nHalf a thought\n\n"
        "src/values.py, removed line 25:\n> value_25 = 25\nWhy did this go?"
    )
    assert "Half a thought" in prompts(model)[-1] and "# Demo" not in prompts(model)[-1]
    expect(page.get_by_role("link", name="Changes")).to_have_text("Changes")


def test_each_scope_has_its_own_files_and_a_rewind_takes_a_turn_back(page, web, model, project):
    change_two_files(page, web, model, project)
    page.get_by_role("link", name="Conversation").click()
    model.play(call("write", path="later.txt", content="x\n"))
    say(page, "One more")
    expect(page.get_by_role("link", name="Review")).to_have_count(2)
    (project / "mine.txt").write_text("The user's own\n")

    page.get_by_role("link", name="Changes").click()
    for scope, paths in {
        "Session": ["src/values.py", "later.txt", "notes.md"],
        "Last turn": ["later.txt"],
        "Branch": ["src/values.py", "later.txt", "mine.txt", "notes.md"],
    }.items():
        button(page, scope).click()
        expect(page.locator(".files .path")).to_have_text(paths)

    page.get_by_role("link", name="Conversation").click()
    page.get_by_label("Rewind to before this").last.click()
    page.get_by_role("button", name="Conversation and files").click()
    expect(page.locator(".prompt")).to_have_count(1)
    expect(box(page)).to_have_value("One more")
    assert not (project / "later.txt").exists()
    page.reload()
    expect(page.get_by_role("link", name="Review")).to_have_count(1)


def test_attempts_are_compared_and_another_is_picked(page, model, project):
    contents = itertools.cycle(["short\n", "a longer\nanswer\n"])

    def respond(body):
        wrote = any(message["role"] == "tool" for message in body["messages"])
        return "Written." if wrote else call("write", path="answer.txt", content=next(contents))

    model.respond = respond
    page.get_by_label("Mode", exact=True).select_option("yolo")
    page.get_by_label("Attempts").select_option("2")
    page.get_by_label("Task").fill("Answer")
    button(page, "Start").click()
    expect(page.get_by_text("Several attempts need a check")).to_be_visible()
    page.get_by_label("Check").fill("test -f answer.txt")
    button(page, "Start").click()
    expect_status(page, "Done")
    assert (project / "answer.txt").read_text() == "short\n"

    page.get_by_role("link", name="Attempts").click()
    expect(page.locator(".attempt[data-applied] .code")).to_have_text("short")
    left, right = (column.bounding_box() for column in page.locator(".attempt").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    button(page, "Use this one").click()
    button(page, "Use this attempt").click()
    expect(page.locator(".attempt[data-applied] .code")).to_have_text(["a longer", "answer"])
    assert (project / "answer.txt").read_text() == "a longer\nanswer\n"
