"""The token, other origins, and text that would like to be markup."""

import sys
from http.server import BaseHTTPRequestHandler

import httpx2
import pytest
from playwright.sync_api import expect

from tests.support.background_server import BackgroundServer
from tests.support.browser import Web, script
from tests.support.command import git, wait_until
from tests.support.model_server import Failure, call
from tests.web.steps import box, button, expect_status, go, say

#: It is also a valid name for a file and for a branch.
HOSTILE = "<img><b>\"'&amp;<script>alert(1)"
FOREIGN_ELEMENTS = "body :is(script, b, iframe, style, object, [onerror], img:not(.brand img))"


class _Neighbour(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.seen.append(f"{self.path}\n{self.headers}")
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>Another server on this machine")


@pytest.fixture
def neighbour():
    with BackgroundServer(_Neighbour) as server:
        server.seen = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server


def test_the_token_leaves_the_address_and_other_origins_get_nothing(browser, page, web, neighbour):
    assert page.url == f"{web.url}/"
    assert page.context.cookies() == []
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
    assert not any(web.token in entry["url"] for entry in history["entries"])

    with browser.new_context(storage_state=page.context.storage_state()) as profile:
        other = profile.new_page()
        other.goto(neighbour.url)
        reached = other.evaluate(
            """async ([url, token]) => {
                const worked = (promise) => promise.then(() => true, () => false);
                const load = (tag, src) => new Promise((onload, onerror) => document.body.append(
                    Object.assign(document.createElement(tag), {src, onload, onerror})));
                const headers = {Authorization: `Bearer ${token}`};
                await load("iframe", url);
                return Promise.all([
                    fetch(`${url}/v1/sessions`, {headers}),
                    fetch(`${url}/v1/health`, {mode: "no-cors"}),
                    load("script", `${url}/page/early.js`),
                    load("img", `${url}/page/icon.svg`),
                ].map(worked));
            }""",
            [web.url, web.token],
        )
        assert reached == [False] * 4
        assert other.frames[1].locator(".frame").count() == 0
    assert neighbour.seen and not any(web.token in request for request in neighbour.seen)


def test_without_the_token_there_is_only_advice_and_a_stale_link_does_no_harm(new_profile, web):
    web.session("A private matter")
    page = new_profile().new_page()
    page.goto(f"{web.url}/#token=stale")
    expect(page.get_by_text("Sign in from your terminal")).to_be_visible()
    assert "private" not in page.content()
    page.goto(web.link)
    expect(page.locator(".session-title")).to_have_text("A private matter")
    page.goto(f"{web.url}/#token=stale")
    page.reload()
    expect(page.locator(".session-title")).to_have_text("A private matter")


def test_the_browser_is_opened_with_a_code_that_works_once(new_profile, treadle, home, monkeypatch):
    opened = home / "opened"
    (program := home / "browser").write_text(
        f'#!/bin/sh\necho "$1" > {opened}.new; mv {opened}.new {opened}'
    )
    program.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(program))
    server = treadle.start("web", "--addr", "127.0.0.1:0")
    try:
        url, _, token = server.stdout.readline().strip().partition("/#token=")
        wait_until(opened.exists)
        link = opened.read_text().strip()
        assert token not in link
        page = new_profile().new_page()
        page.goto(link)
        expect(page.get_by_role("heading", name="Start a session")).to_be_visible()
        again = httpx2.post(
            f"{url}/v1/sign-in", json={"code": link.partition("=")[2]}, verify=False
        )
        assert again.status_code == 401
    finally:
        server.terminate()
        server.communicate(timeout=60)


def test_the_agents_commands_do_not_inherit_the_token(treadle, model, monkeypatch):
    monkeypatch.setenv("TREADLE_SERVER_TOKEN", "a+fixed/token")
    treadle.configure(sandbox={"enabled": False})
    web = Web(treadle, "web")
    try:
        model.play(call("bash", command=f"{sys.executable} -c 'import os; print(os.environ)'"))
        session = web.session("Look", mode="yolo")
        wait_until(lambda: web.status(session) == "done")
    finally:
        web.stop()
    assert "HOME" in model.results()[0] and "fixed" not in model.results()[0]


def test_hostile_text_stays_text_in_every_field(page, web, model, project, neighbour):
    git(project, "switch", "-qc", HOSTILE)
    (project / ".claude/commands").mkdir(parents=True)
    (project / ".claude/commands/odd.md").write_text(f"---\ndescription: x {HOSTILE}\n---\nHi")
    markdown = (
        f"# {HOSTILE}\n\n<script>alert(1)</script> <iframe src={neighbour.url}/frame></iframe>\n\n"
        f"![pixel]({neighbour.url}/pixel.png) [one](javascript:alert(1)) [two](/v1/health) "
        f"[three](data:text/html,x) <vbscript:x>\n\n```{HOSTILE}\n{HOSTILE}\n```\n\n"
        f"|{HOSTILE}|\n|-|\n"
    )
    model.respond = script(
        Hostile=[
            [markdown, call("todo", todos=[{"content": HOSTILE, "status": "completed"}])],
            call(HOSTILE, **{HOSTILE: HOSTILE}),
            call("write", path=f"{HOSTILE}/{HOSTILE}.html", content=f"{HOSTILE}\n"),
            call("bash", command=f"cat */*.html; touch a; sleep 600 # {HOSTILE}", background=True),
            call("task", prompt=f"Child {HOSTILE}"),
            call("ask_user", question=HOSTILE, choices=[HOSTILE, "No"]),
            call("bash", command=f"cat */*.html; exit 3 # {HOSTILE}"),
            Failure(400, HOSTILE),
        ],
        Child=[markdown],
    )
    alerts = []
    page.on("dialog", lambda dialog: (alerts.append(dialog.message), dialog.dismiss()))

    def expect_text(*selectors):
        for selector in selectors:
            expect(page.locator(selector).filter(has_text=HOSTILE).first).to_be_attached()
        assert page.locator(FOREIGN_ELEMENTS).count() == 0

    go(page, web.session(f"Hostile {HOSTILE}", name=HOSTILE, model=f"mock/{HOSTILE}"))
    expect_text(".request .path", ".request .code", ".session-note")
    button(page, "Allow once").click()
    expect_text(".request .command")
    page.get_by_label("Mode", exact=True).select_option("yolo")
    expect(page.locator(".request")).to_have_count(1)
    button(page, "Allow once").click()
    expect_text(".request .choice", ".request p")
    page.locator(".request .choice").first.click()
    expect_status(page, "Failed")
    for fold in page.locator(".call summary").all():
        fold.click()
    expect_text("h1", ".branch", ".model", ".session-title", ".prompt", ".reply pre", ".rail li")
    expect_text(".subject", ".arguments dt", ".call-body > pre", ".callout", ".changed-files")
    links = page.locator(".reply a").evaluate_all("links => links.map(link => link.href)")
    assert all(link.startswith(neighbour.url) for link in links)
    expect(page.locator(".reply").first).to_contain_text("<script>alert(1)</script>")

    page.get_by_label("Output of").click()
    expect_text("dialog h2", "dialog pre")
    page.keyboard.press("Escape")
    for typed in ("/od", "@script"):
        box(page).fill(typed)
        expect_text("[role=option]")
    say(page, f"/effort {HOSTILE}")
    expect(page.locator(".toast")).to_contain_text("<img")
    page.get_by_label("Search sessions").fill("script cat")
    expect_text(".session-note")

    page.get_by_role("link", name="Changes").click()
    button(page, "Comment on line 1").click()
    page.keyboard.type(HOSTILE)
    page.keyboard.press("Control+Enter")
    page.get_by_role("button", name="Send review").click()
    expect_text(
        ".tree summary", ".tree button", ".files .path", ".files .code", ".comment", "dialog"
    )
    assert (alerts, neighbour.seen) == ([], [])
    assert page.title().startswith(HOSTILE)
