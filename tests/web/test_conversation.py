"""Following a turn, and taking part in it."""

import socket
import sys

from playwright.sync_api import expect

from tests.support.browser import script
from tests.support.command import wait_until
from tests.support.model_server import Hold, call
from tests.web.steps import attach_image, box, button, expect_status, go, prompts, say, times_said

PRINT_AND_WAIT = r"printf 'old\r\033[1m%s\033[0m\n' ear ly; until [ -e go ]; do sleep 0.05; done"


def test_replies_stream_and_commands_show_their_output_as_it_comes(page, web, model, project):
    hold = Hold()
    todos = [{"content": "Look", "status": "completed"}, {"content": "Run", "status": "pending"}]
    model.respond = script(
        Build=[
            ["It is **bold**", hold, "\n\n```python\nreturn 1\n```", call("todo", todos=todos)],
            call(
                "bash",
                command=PRINT_AND_WAIT,
            ),
            call("task", prompt="Delegated work"),
            call("todo", todos=[todo | {"status": "completed"} for todo in todos]),
        ],
        Delegated=[call("read", path="README.md"), "It says *Demo*."],
    )
    go(page, web.session("Build it", mode="yolo"))
    expect(page.locator(".reply strong")).to_have_text("bold")
    expect_status(page, "Working")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.reply strong'))")
    hold.release.set()

    expect(page.locator(".reply .keyword-token")).to_have_text("return")
    assert page.evaluate("String(getSelection())") == "bold"
    expect(page.locator(".rail summary")).to_have_text("1 of 2 to-dos done")
    command = page.locator(".call", has_text="printf")
    expect(command.locator(".tail")).to_have_text("ear\nly")
    (project / "go").touch()
    expect_status(page, "Done")

    expect(command.locator(".tail")).to_be_hidden()
    command.locator("summary").click()
    expect(command.locator(".call-body > pre")).to_contain_text("ear\nly")
    child = page.locator(".call", has=page.locator(".steps"))
    child.locator("summary").click()
    expect(child.locator(".steps")).to_contain_text("README.md")
    expect(child.locator("em")).to_have_text("Demo")


def test_a_job_links_to_its_server_which_learns_nothing(new_profile, treadle, model, request):
    web = request.getfixturevalue("web")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    echo = f"""
import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(bytes(self.headers))
server = h.HTTPServer(("127.0.0.1", {port}), Echo)
print("Serving on http://127.0.0.1:{port}/", flush=True)
server.serve_forever()
"""
    (treadle.project / "echo.py").write_text(echo)
    model.play(call("bash", command=f"{sys.executable} echo.py", background=True))
    page = new_profile().new_page()
    page.goto(web.link)
    page.get_by_role("heading", name="Start a session").wait_for()
    go(page, web.session("Serve it", mode="yolo"))

    with page.context.expect_page() as opened:
        page.locator(".rail").get_by_role("link", name=str(port)).click()
    headers = opened.value.locator("body")
    expect(headers).to_contain_text("Host:")
    assert not any(word in headers.inner_text() for word in (web.token, "Cookie", "Referer"))
    assert opened.value.evaluate("[window.opener, localStorage.length]") == [None, 0]
    opened.value.close()

    page.get_by_label("Output of").click()
    expect(page.get_by_role("dialog")).to_contain_text("GET / HTTP")
    page.keyboard.press("Escape")
    page.locator(".rail").get_by_label("Stop").click()
    expect(page.locator(".rail summary")).to_have_text("0 running")


def test_steering_queueing_and_interrupting_lose_no_message(page, web, model):
    first, second = Hold(), Hold()
    model.play([first, "One"], "Two", "Three", [second, "Never"])
    go(page, web.session("Begin"))
    expect_status(page, "Working")
    say(page, "Turn left")
    say(page, "Then this", "Alt+Enter")
    say(page, "Wrong words", "Alt+Enter")
    expect(page.locator(".waiting .pill")).to_have_text(["Steering", "Queued", "Queued"])
    page.get_by_label("Edit this message").last.click()
    expect(box(page)).to_have_value("Wrong words")
    first.release.set()
    expect(page.locator(".reply")).to_have_text(["One", "Two", "Three"])
    assert [times_said(model, text) for text in ("Turn left", "Then this", "Wrong")] == [1, 1, 0]

    expect_status(page, "Done")
    say(page, "Again")
    wait_until(second.reached.is_set)
    say(page, "Too late")
    expect(page.locator(".waiting .pill")).to_have_text("Steering")
    page.keyboard.press("Control+.")
    expect_status(page, "Stopped")
    expect(page.locator(".waiting li")).to_have_text("Not deliveredToo late")
    second.release.set()
    button(page, "Continue").click()
    expect_status(page, "Done")
    assert times_said(model, "Too late") == 0


def test_files_commands_and_images_in_the_message_box(page, web, model, project):
    (project / "my notes.txt").write_text("The secret word is plum.\n")
    go(page, web.session())
    box(page).press_sequentially("Read @myno")
    expect(page.get_by_role("option", name="my notes.txt")).to_be_visible()
    page.keyboard.press("Enter")
    expect(box(page)).to_have_value('Read @"my notes.txt" ')
    attach_image(page)

    # The Enter that confirms a word in an input method, as Chrome and as Safari report it.
    for confirming in ({"isComposing": True}, {"keyCode": 229}):
        box(page).dispatch_event("keydown", {"key": "Enter", **confirming})
    expect(box(page)).not_to_be_empty()
    box(page).press("Enter")
    expect(page.locator(".prompt img")).to_be_visible()
    expect_status(page, "Done")
    assert "plum" in prompts(model)[-1] and "data:image/png" in prompts(model)[-1]

    box(page).press_sequentially("/effo")
    page.get_by_role("option", name="/effort").click()
    box(page).press("Enter")
    button(page.get_by_role("dialog"), "high").click()
    expect(page.locator(".toast")).to_contain_text("Effort: high")
    say(page, "/nonsense now")
    expect(page.locator(".toast").last).to_contain_text("no command /nonsense")
    expect(box(page)).to_have_value("/nonsense now")


def test_approvals_show_exactly_what_is_asked(page, web, model, project):
    model.play(
        call("bash", command="touch one # \u202egpj.exe"),
        call("write", path="two.txt", content="model\n"),
        call("bash", command="touch three"),
        call("bash", command="mkdir four"),
        call("bash", command="mkdir five"),
    )
    go(page, web.session("Work"))
    expect(page.locator(".request .command")).to_have_text("touch one # U+202Egpj.exe")
    button(page, "Allow once").dblclick()
    expect(page.locator(".request .code[data-tone=added]")).to_have_text("model")
    button(page, "Edit").click()
    page.get_by_role("dialog").get_by_label("content").fill("mine\n")
    button(page, "Allow").click()

    expect(page.locator(".request")).to_contain_text("touch three")
    page.get_by_label("Your reply").fill("Two will do")
    button(page, "Deny").click()
    expect(page.locator(".request")).to_contain_text("mkdir four")
    button(page, "Always").click()
    expect_status(page, "Done")

    assert {path.name for path in project.glob("[a-z]*")} == {"one", "two.txt", "four", "five"}
    assert (project / "two.txt").read_text() == "mine\n"
    assert "Two will do" in model.results()[2]
    expect(page.locator(".call[data-state=denied]")).to_contain_text("touch three")


def test_questions_and_plans_are_answered(page, web, model):
    model.play(
        call("ask_user", question="Which colour?", choices=["Red", "Blue"]),
        call("ask_user", question="Which size?", choices=["Small"]),
        call("exit_plan_mode", plan="# The plan\n\n1. Paint it"),
        call("exit_plan_mode", plan="# A better plan"),
    )
    go(page, web.session("Plan", mode="plan"))
    button(page, "Blue").click()
    expect(page.locator(".request")).to_contain_text("Which size?")
    page.get_by_label("Your reply").fill("Huge")
    button(page, "Answer").click()
    expect(page.locator(".request li")).to_have_text("Paint it")
    page.get_by_label("Your reply").fill("Sand it first")
    button(page, "Keep planning").click()
    page.get_by_role("heading", name="A better plan").wait_for()
    page.get_by_label("Your reply").fill("Mind the floor")
    button(page, "Approve").click()

    expect_status(page, "Done")
    expect(page.get_by_label("Mode", exact=True)).to_have_value("default")
    told = str(model.requests[-1]["messages"][2:])
    assert all(words in told for words in ("Huge", "Sand it first", "Mind the floor"))
    assert "Blue" in model.results()[0]


def test_a_reader_who_scrolls_up_is_left_there(page, web, model):
    hold = Hold()
    model.play(["Early.\n\n" * 100, hold, "Late.\n\n" * 100])
    go(page, web.session("Talk"))
    expect(page.locator(".reply p").nth(99)).to_be_in_viewport()
    page.get_by_role("region", name="Conversation").press("Home")
    expect(page.locator(".prompt")).to_be_in_viewport()
    hold.release.set()
    expect(page.locator(".reply p")).to_have_count(200)
    expect(page.locator(".prompt")).to_be_in_viewport()
    button(page, "Latest").click()
    expect(page.locator(".reply p").last).to_be_in_viewport()
