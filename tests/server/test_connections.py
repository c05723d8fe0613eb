"""Clients that stall, and a system that allows few open files."""

import contextlib
import resource
import socket

from tests.server.conftest import Server


def test_half_sent_requests_are_closed_and_a_quiet_stream_is_not(server):
    session = server.session()
    halves = [
        b"",
        b"GET /v1/health HTTP/1.1\r\nHost: localho",
        b"GET /v1/health HTTP/1.1\r\nHost: localhost\r\n\r\n",
    ]
    with contextlib.ExitStack() as stack, session.stream() as events:
        clients = [stack.enter_context(connect(server, half)) for half in halves]
        assert clients[2].recv(1000).startswith(b"HTTP/1.1 200")
        clients[2].sendall(b"GET /v1/hea")
        for client in clients:
            while client.recv(1000):
                pass
        session.ask("Hello")
        assert next(events)["type"] == "run_start"


def test_a_low_limit_on_open_files_is_shared_out_and_named(treadle):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96))

    server = Server(treadle.start("serve", "--addr", "127.0.0.1:0", preexec_fn=lower))
    with contextlib.ExitStack() as stack:
        stack.callback(server.process.kill)
        for _ in range(200):
            stack.enter_context(connect(server, b"GET /v1/hea"))
        first = server.session()
        assert first.ask("Hello")["reason"] == "completed"

        for _ in range(96):
            if not (answer := server.http.post("/v1/sessions")).is_success:
                break
        assert (answer.status_code, "ulimit -n" in answer.json()["error"]) == (429, True)
        assert first.ask("Again")["reason"] == "completed"
        assert server.stop() == ""


def connect(server, data):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    client.sendall(data)
    return client
