import json
import socket
from concurrent.futures import ThreadPoolExecutor

from tests.support.mcp_server import stdio
from tests.support.model_server import Hold, call


def test_a_session_is_unloaded_listed_and_resumed(server, model, treadle):
    session = server.session(effort="low")
    session.ask("First words")
    empty, last_seq = server.session(), session.get()["seq"]
    locked = treadle("-p", "--resume", session.id, "Hi")
    assert "open somewhere else" in locked.stderr

    with session.stream() as live:
        assert server.http.delete(session.path).status_code == 204
        assert [event["type"] for event in live][-1] == "session_closed"
    assert "resume" in session.get()["error"]
    rows = server.http.get("/v1/sessions").json()["sessions"]
    assert [(r["id"], r["title"], r["loaded"]) for r in rows] == [
        (empty.id, "", True),
        (session.id, "First words", False),
    ]

    def resume(body):
        return server.http.post("/v1/sessions", json=body)

    with ThreadPoolExecutor(3) as pool:
        ways = [{"resume": session.id}, {"resume": session.id[:6]}, {"continue": True}]
        answers = list(pool.map(resume, ways))
    assert sorted(answer.status_code for answer in answers) == [200, 200, 201]
    assert {answer.json()["id"] for answer in answers} == {session.id}
    session.ask("Second")
    assert session.said() == ["First words", "done", "Second", "done"]
    assert session.events(after=last_seq)[0]["type"] == "gap"
    assert "gap" not in [event["type"] for event in session.events()]
    assert resume({"resume": "nothing"}).status_code == 404


def test_a_fork_can_go_back_even_past_compaction_and_clearing(server, model):
    session = server.session(mode="plan")
    assert session.post("/fork").status_code == 400
    for text in ("One", "Two", "Three"):
        session.ask(text)
    assert session.post("/compact", focus="numbers").json()["reason"] == "completed"
    assert session.post("/clear").status_code == 204
    assert session.said() == []
    assert session.said(all=True)[::2] == ["One", "Two", "Three"]
    assert session.get("/prompts")["prompts"][1] == {"index": 1, "text": "Two"}

    for at, kept in ((0, []), (1, ["One", "done"])):
        state = session.post("/fork", at=at).json()
        fork = server.session(resume=state["id"])
        fork.ask("Other")
        assert (fork.said(), state["mode"]) == ([*kept, "Other", "done"], "plan")
    assert session.post("/fork", at=3).status_code == 400
    assert server.http.get("/v1/sessions").json()["total"] == 3


def test_loaded_sessions_have_a_limit_and_a_wrong_model_takes_no_place(serve, project):
    server = serve("--max-sessions", "2")
    assert server.http.post("/v1/sessions", json={"model": "nobody/x"}).status_code == 400
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(server.http.post, ["/v1/sessions"] * 5))
    assert sorted(answer.status_code for answer in answers) == [201, 201, 429, 429, 429]
    info = server.http.get("/v1/info").json()
    assert (info["sessions"], info["cwd"], info["providers"]) == (2, str(project), ["mock"])
    made = next(answer for answer in answers if answer.is_success).json()
    server.http.delete(f"/v1/sessions/{made['id']}")
    assert server.http.post("/v1/sessions").status_code == 201


def test_sessions_share_an_mcp_server_that_outlives_any_one_of_them(serve, treadle, model):
    treadle.configure(mcpServers={"shop": stdio()})
    server, processes = serve("--mode", "yolo"), []
    for _ in range(2):
        session = server.session()
        model.play(call("mcp__shop__echo", process=True))
        session.ask("Which process?")
        processes.append(json.loads(model.results()[-1])["pid"])
        server.http.delete(session.path)
    assert processes[0] == processes[1]


def test_sigterm_ends_turns_cleanly_and_every_session_resumes(serve, treadle, model):
    treadle.configure(sandbox={"enabled": False})
    server = serve()
    talking, asking, just_begun = server.session(), server.session(), server.session()
    model.play(["Partial", Hold()], call("bash", command="touch made"), [Hold()])
    with talking.stream() as live, ThreadPoolExecutor() as pool:
        talking.post("/prompt", text="Talk")
        next(event for event in live if event["type"] == "text_delta")
        waiting = pool.submit(asking.ask, "Ask")
        asking.pending()
        just_begun.post("/prompt", text="Begin")
        assert (server.stop(), server.process.returncode) == ("", 0)
        assert [event["type"] for event in live][-2:] == ["done", "session_closed"]
        assert waiting.result()["reason"] == "cancelled"

    model.play()
    again = serve()
    for old, words in ((talking, ["Talk", "Partial"]), (asking, ["Ask"]), (just_begun, ["Begin"])):
        session = again.session(resume=old.id)
        assert session.said() == words
        assert session.ask("Go on")["reason"] == "completed"


def test_a_client_that_never_reads_holds_up_neither_turns_nor_shutdown(server, model):
    session = server.session()
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", server.port))
        target = f"{session.path}/events?after=0&token={server.token}"
        stalled.sendall(f"GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        model.play(["word " * 100] * 5000)
        assert session.ask("Talk")["reason"] == "completed"
        with session.stream(after=1) as late:
            gap, first = next(late), next(late)
        assert (gap["type"], gap["after"], first["seq"]) == ("gap", 1, gap["seq"] + 1)
        assert (server.stop(), server.process.returncode) == ("", 0)


def test_a_stored_sessions_view_is_not_sent_twice(treadle, serve):
    """A whole view would send a reader who has scrolled up back to the end."""
    session_id = treadle.events("Hello")[0]["conversation_id"]
    http = serve().http
    path = f"/v1/sessions/{session_id}/view"
    first = http.get(path).json()
    position = {"epoch": first["epoch"], "after": first["summary"]["revision"]}
    assert (len(first["items"]), http.get(path, params=position).json()["items"]) == (2, [])
