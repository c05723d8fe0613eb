from concurrent.futures import ThreadPoolExecutor

from tests.support.model_server import call


def outcomes(session):
    return [e["outcome"] for e in session.events() if e["type"] == "permission_resolved"]


def test_a_review_outlives_its_connection_and_can_be_allowed_edited_or_denied(
    asking, model, project
):
    model.play(*(call("write", path=f"{name}.txt", content="model\n") for name in "abc"))
    with asking.stream() as live:
        asking.post("/prompt", text="Write")
        request = next(e for e in live if e["type"] == "review_request")["request"]
    assert asking.pending() == request
    assert "+model" in request["details"]["diff"]

    route = f"/permissions/{request['id']}"
    for wrong in ({}, {"allow": False, "always": True}, {"allow": False, "patch": {"path": "x"}}):
        assert asking.post(route, **wrong).status_code == 400
    assert asking.post(route, allow=True).status_code == 204
    assert asking.post(route, allow=False).status_code == 404
    asking.post(f"/permissions/{asking.pending()['id']}", allow=True, patch={"content": "mine\n"})
    asking.post(f"/permissions/{asking.pending()['id']}", allow=False, reason="Two will do")
    asking.settle()

    assert {p.name: p.read_text() for p in project.glob("*.txt")} == {
        "a.txt": "model\n",
        "b.txt": "mine\n",
    }
    assert "Two will do" in model.results()[-1]
    assert outcomes(asking) == ["allowed", "edited", "denied"]


def test_always_saves_a_rule_or_says_why_not(asking, model, treadle):
    def allow_always(command):
        model.play(call("bash", command=command), call("bash", command=command))
        asking.post("/prompt", text="Run")
        answer = asking.post(f"/permissions/{asking.pending()['id']}", allow=True, always=True)
        asking.settle()
        return answer.json()

    assert allow_always("touch one") == {"allowed": True, "persisted": True, "error": None}
    [saved] = (treadle.config_path.parent / "projects").rglob("*.json")
    assert saved.read_text().count("touch") == 1

    saved.write_text("{ broken")
    answer = allow_always("mkdir -p two")
    assert (answer["allowed"], answer["persisted"]) == (True, False)
    assert saved.name in answer["error"]
    assert outcomes(asking) == ["allowed", "allowed"]


def test_always_saves_a_rule_only_if_it_is_the_answer_that_counts(asking, model, treadle):
    for name in ("touch", "mkdir", "mkfifo", "rmdir", "unlink", "chmod"):
        model.play(call("bash", command=f"{name} thing"))
        asking.post("/prompt", text="Run")
        route = f"/permissions/{asking.pending()['id']}"
        with ThreadPoolExecutor() as pool:
            always = pool.submit(asking.post, route, allow=True, always=True)
            deny = pool.submit(asking.post, route, allow=False)
        asking.settle()

        statuses = (always.result().status_code, deny.result().status_code)
        assert statuses in ((200, 404), (404, 204))
        files = (treadle.config_path.parent / "projects").rglob("*.json")
        assert any(name in file.read_text() for file in files) == (statuses == (200, 404))


def test_a_review_expires_with_its_turn(asking, model, project):
    model.play(call("bash", command="touch made"))
    asking.post("/prompt", text="Run")
    request = asking.pending()
    asking.post("/cancel")
    assert (outcomes(asking), asking.get("/permissions")) == (["expired"], {"permissions": []})
    assert asking.post(f"/permissions/{request['id']}", allow=True).status_code == 404
    assert not (project / "made").exists()


def test_a_childs_review_names_the_child(asking, model, project):
    model.play(call("task", prompt="Make it"), call("bash", command="touch made"))
    asking.post("/prompt", text="Delegate")
    request = asking.pending()
    asking.post(f"/permissions/{request['id']}", allow=True)
    asking.settle()
    [event] = [e for e in asking.events() if e["type"] == "review_request"]
    assert event["agent"] == request["agent"] is not None
    assert (project / "made").exists()


def test_the_models_question_is_answered_as_a_review(asking, model):
    model.play(call("ask_user", question="Which store?", choices=["SQLite"]))
    asking.post("/prompt", text="Go")
    request = asking.pending()
    assert request["details"] == {"question": "Which store?", "choices": ["SQLite"]}
    asking.post(f"/permissions/{request['id']}", allow=True, reason="Neither")
    asking.settle()
    assert model.results() == ["The user answered: Neither"]
