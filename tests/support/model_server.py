"""A scripted Chat Completions server on loopback, for driving the installed command."""

import itertools
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from tests.support.background_server import BackgroundServer


@dataclass
class Call:
    name: str
    arguments: str  # raw, so that it can be malformed


@dataclass
class Failure:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Hold:
    """In a reply: send what came before, then wait until `release` is set."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


def call(tool, /, **arguments):
    return Call(tool, json.dumps(arguments))


class ModelServer(BackgroundServer):
    """Plays `replies` in order, then says "done" for ever.

    A reply is text, a `Call`, a `Failure`, a list of texts, calls and `Hold`s, or a function from
    the request's body to one of those. Set `respond` to such a function to answer every request.
    Like a real server, this one rejects a history whose calls and results do not pair up.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(_Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.replies = []
        self.rejected = None, None  # the latest messages that failed, and how
        self.respond = lambda body: self.replies.pop(0) if self.replies else "done"
        self.prompt_tokens = lambda body: len(json.dumps(body)) // 4
        self.call_numbers = itertools.count(1)

    def play(self, *replies):
        self.replies = list(replies)

    def results(self):
        """The tool results in the latest request."""
        return [m["content"] for m in self.requests[-1]["messages"] if m["role"] == "tool"]


def pairing_fault(messages):
    waiting, seen = [], set()
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "a tool result has no call"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            break
        waiting = [c["id"] for c in message.get("tool_calls", [])]
        if seen & set(waiting):
            return "call ids repeat"
        seen.update(waiting)
    return "a tool call has no result" if waiting else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.path.endswith("/models"):
            self.send_json(200, {"data": [{"id": "model"}]})
        else:
            self.send_json(404, {"error": {"message": "not found"}})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        rejected, failure = self.server.rejected
        if body["messages"] == rejected and "stream_options" not in body:
            # The client is finding out whether an option was at fault. The script meant the prompt.
            self.send_json(failure.status, {"error": {"message": failure.message}})
            return
        self.server.requests.append(body)
        fault = pairing_fault(body["messages"])
        reply = Failure(400, fault) if fault else self.server.respond(body)
        if callable(reply):
            reply = reply(body)
        if isinstance(reply, Failure):
            self.server.rejected = body["messages"], reply
            self.send_json(reply.status, {"error": {"message": reply.message}}, reply.headers)
        else:
            self.stream(reply if isinstance(reply, list) else [reply], body)

    def stream(self, parts, body):
        self.start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        calls = 0
        for part in parts:
            if isinstance(part, Hold):
                part.reached.set()
                part.release.wait(60)
            elif isinstance(part, Call):
                function = {"name": part.name, "arguments": part.arguments}
                wire_id = f"call_{next(self.server.call_numbers)}"
                self.delta({"tool_calls": [{"index": calls, "id": wire_id, "function": function}]})
                calls += 1
            else:
                self.delta({"content": part})
        self.delta({}, "tool_calls" if calls else "stop")
        usage = {"prompt_tokens": self.server.prompt_tokens(body), "completion_tokens": 10}
        self.event(json.dumps({"choices": [], "usage": usage}))
        self.event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def delta(self, delta, finish=None):
        self.event(json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))

    def event(self, data):
        frame = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))

    def send_json(self, status, data, headers=None):
        body = json.dumps(data).encode()
        self.start(status, {"Content-Length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
