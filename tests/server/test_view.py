"""The routes that a front end is built on."""

import base64
import json
import random

import pytest

from tests.support.command import git
from tests.support.model_server import Failure, Hold, call
from tests.web.steps import PNG
from treadle.server.markup import Element, highlight_lines, render_markdown


def looks(view):
    return [{k: v for k, v in item.items() if k != "index"} for item in view["items"]]


def test_a_view_sends_only_what_changed_and_is_the_same_when_read_from_disk(server, model):
    session = server.session(mode="yolo")
    first = session.get("/view")
    hold = Hold()
    model.play(
        Failure(503, headers={"Retry-After": "0"}),
        ["Writing", call("write", path="a.txt", content="-- one\n++ two\n")],
        call("bash", command="echo bad; exit 3"),
        ["Half", hold, " and half"],
    )
    session.post("/input", text="Go", until="test -f a.txt")
    assert hold.reached.wait(60)
    items = {}
    view = first
    while not any(item.get("text") == "Half" for item in items.values()):
        view = session.get("/view", epoch=view["epoch"], after=view["summary"]["revision"])
        items |= {item["index"]: item for item in view["items"]}
    hold.release.set()
    session.settle()

    rest = session.get("/view", epoch=view["epoch"], after=view["summary"]["revision"])
    assert (rest["partial"], rest["items"][0]["text"]) == (True, "Half and half")
    items |= {item["index"]: item for item in rest["items"]}
    whole = session.get("/view")
    assert list(items.values()) == whole["items"]
    write, bash = (item for item in whole["items"] if item["type"] == "call")
    assert (write["call"]["added"], bash["call"]["exit_code"]) == (2, 3)
    assert "+++ two" in session.get(f"/view/{write['index']}")["diff"]
    assert {"prompt", "notice", "check", "files"} < {item["type"] for item in whole["items"]}

    assert whole["summary"]["check"] == {"command": "test -f a.txt", "passed": True}
    session.post("/undo")
    whole = session.get("/view")
    assert "a.txt" in whole["items"][-1]["text"]

    server.http.delete(session.path)
    stored = session.get("/view", epoch=whole["epoch"], after=whole["summary"]["revision"])
    assert (stored["partial"], looks(stored)) == (False, looks(whole))
    assert stored["summary"]["check"] == {"command": "test -f a.txt", "passed": None}
    assert stored["summary"]["revision"] > whole["summary"]["revision"]


def test_a_queued_message_keeps_its_images_its_literal_text_and_the_check(server, model, project):
    session = server.session(mode="yolo", check="echo checked >> checks")
    hold = Hold()
    model.play([hold, "One"])
    session.post("/input", text="Begin")
    image = {"media_type": "image/png", "data": base64.b64encode(PNG).decode()}
    for _ in range(2):
        session.post("/input", text="/clear", images=[image], literal=True, queue=True, key="k")
    [waiting] = session.get("/view")["waiting"]
    assert (waiting["state"], waiting["images"]) == ("queued", 1)
    with session.stream() as events:
        hold.release.set()
        endings = (event for event in events if event["type"] == "done")
        assert [next(endings)["reason"], next(endings)["reason"]] == ["completed"] * 2

    assert session.said() == ["Begin", "One", "/clear", "done"]
    assert "data:image/png" in str(model.requests[-1]["messages"][-1])
    assert (project / "checks").read_text() == "checked\n" * 2


@pytest.mark.parametrize(
    "body", [{}, {"text": "x", "until": " "}, {"text": "x", "best_of": 2}, {"text": "/nonsense"}]
)
def test_input_that_cannot_be_taken_is_refused_and_may_be_sent_again(server, body):
    session = server.session()
    assert session.post("/input", key="k", **body).status_code == 400
    session.post("/input", key="k", text="Hello")
    session.settle()
    assert session.said() == ["Hello", "done"]


def test_damaged_and_newer_side_files_are_passed_over_and_left_alone(server, home):
    session = server.session()
    session.post("/input", text="Hello")
    session.settle()
    server.http.delete(session.path)
    [state] = home.rglob("server.json")
    state.write_text(newer := json.dumps({"version": 2, "mode": "yolo"}))
    state.with_name("timeline.jsonl").write_text('{"version": 2}\n\0\0{"torn')

    server.session(resume=session.id, restore=True).ask("Again")
    view = session.get("/view")
    assert [item["text"] for item in view["items"]] == ["Hello", "done", "Again", "done"]
    assert (view["mode"], state.read_text()) == ("default", newer)


def test_a_branch_shows_what_git_shows(server, project, tmp_path):
    (project / ".gitattributes").write_text("*.bat eol=crlf\n")
    for name, text in {"a.bat": "one\r\ntwo\r\n", "gone": "x\n", "run": "", "same": "x\n"}.items():
        (project / name).write_bytes(text.encode())
    git(project, "add", ".")
    git(project, "commit", "-qm", "Add files")
    git(project, "switch", "-qc", "topic")
    (project / "a.bat").write_bytes(b"one\r\n2\r\n")
    git(project, "commit", "-qam", "Change one")
    (project / "gone").unlink()
    (project / "same").touch()
    (project / "run").chmod(0o755)
    (project / "né w:1").write_text("x\ny\n")
    (tmp_path / "secret").write_text("hidden\n")
    (project / "link").symlink_to(tmp_path / "secret")

    session = server.session()
    branch = session.get("/branch")
    git(project, "add", ".")
    rows = git(project, "diff", "--cached", "--numstat", "--no-renames", "-z", "main").split("\0")
    assert [f"{f['added']}\t{f['removed']}\t{f['path']}" for f in branch["files"]] == rows[:-1]
    assert (branch["base"], "hidden" in str(branch)) == ("main", False)
    assert "100755" in branch["files"][-1]["note"]
    assert session.get("/lines", path="a.bat") == {"lines": ["one", "2"]}
    for outside in ("link", "../secret", str(tmp_path / "secret"), ".", "a\0"):
        assert "hidden" not in str(session.get("/lines", path=outside))


def elements(nodes):
    for node in nodes:
        if isinstance(node, Element):
            yield node
            yield from elements(node.children)


def test_any_text_renders_to_known_elements_and_highlighting_changes_no_character():
    pieces = [
        *"#>*_`~|[]()!<>-:\\&\"' \n\n\t\r\0é😀",
        "```py\n",
        "1. ",
        "|-|",
        "<b>",
        "http://a.b",
        "def",
    ]
    tags = "p blockquote ul ol li hr br em strong s code pre span a table thead tbody tr th td"
    known = {*tags.split(), *(f"h{level}" for level in range(1, 7))}
    generator = random.Random(0)
    texts = ["".join(generator.choices(pieces, k=80)) for _ in range(300)]
    for text in [*texts, "> " * 500, "*a " * 500 + "b* " * 500]:
        assert {element.tag for element in elements(render_markdown(text))} <= known
        lines = text.split("\n")
        spans = highlight_lines(lines, generator.choice(["a.py", "a.md", "a.html", "Makefile", ""]))
        assert ["".join(piece for _, piece in line) for line in spans] == lines
