"""Reloads, tabs, dropped connections, restarts, and sessions and diffs of great size."""

import signal

import pytest
from playwright.sync_api import expect

from tests.support.command import wait_until
from tests.support.model_server import Hold, call
from tests.web.steps import attach_image, box, button, expect_status, go, say, times_said
from treadle.coder.store import session_folder
from treadle.llm import Conversation, Message
from treadle.session import SessionFile


def test_a_reload_keeps_the_reply_so_far_the_draft_and_the_approval(page, web, model):
    hold = Hold()
    model.play(["First half", hold, ", second half.", call("bash", command="touch made")])
    go(page, web.session("Talk"))
    expect(page.locator(".reply")).to_have_text("First half")
    box(page).fill("Half a thou")
    attach_image(page)

    page.reload()
    expect(page.locator(".reply")).to_have_text("First half")
    expect(box(page)).to_have_value("Half a thou")
    expect(page.locator(".thumbnail img")).to_be_visible()
    hold.release.set()
    page.get_by_label("Your reply").fill("Hmm")
    page.reload()
    expect(page.get_by_label("Your reply")).to_have_value("Hmm")
    button(page, "Allow once").click()
    expect_status(page, "Done")
    page.reload()
    expect(page.locator(".reply")).to_have_text(["First half, second half.", "done"])
    expect(page.locator(".request")).to_have_count(0)


def test_more_tabs_than_a_browser_has_connections_all_stay_live(page, web, model):
    model.play(call("bash", command="touch made"))
    go(page, web.session("Work"))
    tabs = [page.context.new_page() for _ in range(6)]
    for tab in tabs:
        tab.goto(page.url)
        button(tab, "Allow once").wait_for()
    box(page).fill("A shared draft")
    expect(box(tabs[0])).to_have_value("A shared draft")

    tabs.pop().close()  # the one that was reading the stream
    button(tabs[0], "Allow once").click()
    for tab in (page, *tabs):
        expect(tab.locator(".reply")).to_have_text("done")
        expect(tab.locator(".request")).to_have_count(0)


def test_a_message_whose_answer_was_lost_is_not_repeated(page, web, model):
    go(page, web.session())

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/input", lose_the_answer, times=1)
    say(page, "Only once")
    expect(page.locator(".waiting li")).to_have_count(1)
    expect(page.locator(".reply")).to_have_text("done")
    expect(page.locator(".waiting li")).to_have_count(0)
    expect(page.locator(".prompt")).to_have_count(1)
    assert len(model.requests) == 1


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_loses_no_approval_message_or_draft(page, web, model, project, how):
    model.play(["Let me see.", call("bash", command="echo ran >> log")])
    session = web.session("Work", mode="accept-edits", model="mock/other")
    go(page, session)
    expect_status(page, "Needs you")
    say(page, "Steering")
    say(page, "Follow-up", "Alt+Enter")
    expect(page.locator(".waiting .pill")).to_have_text(["Steering", "Queued"])

    web.process.send_signal(how)
    web.process.communicate(timeout=60)
    expect(page.locator(".banner")).to_contain_text("Reconnecting")
    say(page, "Sent while it was down")
    box(page).fill("A draft")
    web.start()
    expect(page.locator(".banner")).to_contain_text("Open the new link")
    other = page.context.new_page()
    other.goto(web.link)

    expect(page.locator(".banner")).to_be_hidden()
    expect(page.locator(".waiting .pill", has_text="Steering")).to_be_visible()
    expect(page.locator(".waiting li", has_text="Follow-up")).to_be_visible()
    expect(page.locator(".waiting li").first).to_have_text("Not deliveredSteering")
    expect(page.get_by_label("Mode", exact=True)).to_have_value("accept-edits")
    button(page, "Allow once").click()
    expect(page.locator(".reply").nth(1)).to_have_text("done")
    assert (project / "log").read_text() == "ran\n"
    assert (times_said(model, "Sent while"), model.requests[-1]["model"]) == (1, "other")
    expect(page.locator(".call")).to_have_count(1)
    expect(box(page)).to_have_value("A draft")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_question_is_asked_again_after_a_restart(page, web, model, how):
    model.play(call("ask_user", question="Which colour?", choices=["Red", "Blue"]))
    session = web.session("Paint")
    wait_until(lambda: web.status(session) == "waiting")
    web.process.send_signal(how)
    web.process.communicate(timeout=60)
    web.start()
    page.goto(web.link)
    page.locator("a.session[data-status=waiting]", has_text="Which colour?").click()
    button(page, "Blue").click()
    expect_status(page, "Done")
    assert (len(model.requests), "Blue" in model.results()[0]) == (2, True)


def test_a_long_session_is_drawn_only_as_far_as_it_is_read(page, project):
    messages = []
    for number in range(1000):
        messages += [Message.user(f"Question {number}"), Message.assistant(f"**Answer** {number}")]
    with SessionFile(session_folder(project, "long").with_suffix(".jsonl")) as file:
        file.save(Conversation(id="long", messages=messages))

    go(page, "long")
    expect(page.get_by_text("Answer 999")).to_be_in_viewport()
    expect(page.locator(".items > *")).to_have_count(100)
    page.get_by_role("region", name="Conversation").evaluate("list => { list.scrollTop = 0 }")
    expect(page.locator(".items > *")).to_have_count(200)
    expect(page.get_by_text("Question 950")).to_be_in_viewport()
    expected = [f"Question {number}" for number in range(900, 1000)]
    assert page.locator(".prompt .lines").all_inner_texts() == expected

    scroller = page.locator(".timeline .scroller")
    for top, oldest in ((0, 850), (0, 800), (1e9, 850)):
        scroller.evaluate("(list, top) => { list.scrollTop = top }", top)
        expect(page.locator(".prompt .lines").first).to_have_text(f"Question {oldest}")
        expect(page.locator(".items > *")).to_have_count(200)
    expect(page.get_by_text("Answer 899")).to_be_in_viewport()
    say(page, "One more")
    expect(page.locator(".reply").last).to_have_text("done")
    expect(page.locator(".reply").last).to_be_in_viewport()


def test_a_long_diff_is_drawn_only_where_it_is_looked_at(page, web, model):
    model.play(
        call("bash", command="seq -f 'x = %g' 5000 > long.py; seq 90000 | tr -d '\\n' > a.js")
    )
    session = web.session("Generate", mode="yolo")
    wait_until(lambda: web.status(session) == "done")
    go(page, session, "/changes")
    expect(page.locator(".toolbar")).to_contain_text("+5,001")
    expect(page.get_by_role("button", name="more characters")).to_be_visible()
    page.get_by_role("region", name="Diffs").evaluate("list => { list.scrollTop = 1e9 }")
    expect(page.locator(".code").last).to_have_text("x = 5000")
    assert page.locator(".line").count() < 600
