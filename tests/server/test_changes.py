"""Reviewing a turn's changes over HTTP."""

from tests.support.model_server import call

LINES = "".join(f"line {number}\n" for number in range(30))


def test_hunks_and_files_are_kept_or_reverted_and_the_rest_is_undone(serve, model, project):
    (project / "notes").write_text(LINES)
    model.play(
        call("bash", command="sed -i 's/^line 2.\\?$/agent/; s/line 1$/one/' notes; touch a b")
    )
    session = serve("--mode", "yolo").session()
    session.ask("Go")
    [scope] = [event["turn"] for event in session.events() if event["type"] == "files_changed"]
    a, _, notes = session.get(f"/changes?scope={scope}")["files"]
    first, second = (hunk["id"] for hunk in notes["hunks"])
    assert "+one" in notes["hunks"][0]["lines"]

    kept = session.post("/changes/keep", ids=[second]).json()["files"][2]
    assert [hunk["kept"] for hunk in kept["hunks"]] == [False, True]
    assert session.post("/changes/revert", ids=[first, a["id"]]).json()["changed"] == ["a", "notes"]
    assert "one" not in (project / "notes").read_text()
    assert session.post("/changes/revert", ids=[first]).status_code == 409
    assert session.post("/changes/revert", ids=[first], scope="never").status_code == 400
    assert session.post("/undo", paths=["b"]).json()["changed"] == ["b"]
    assert session.post("/undo").json()["ok"] and (project / "notes").read_text() == LINES
    assert session.get("/changes")["files"] == []
