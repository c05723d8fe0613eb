"""A web chat that streams, and whose refunds wait for approval however often it is restarted.

Usage: web_chat.py PORT [PROVIDER/MODEL], then open the address that it prints. Chats are kept in
chats.db, or in PostgreSQL if DATABASE_URL is set. It has no sign-in, so it listens on loopback.
"""

import os
import socket
import sys
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response, StreamingResponse
from starlette.routing import Route

from treadle import AskBefore, Chat, Runner, checkpoint, llm, tool
from treadle.review import Review
from treadle.runner import server_sent_events
from treadle.testing import ScriptedProvider, Turn, call


@tool
def refund(order: int) -> str:
    """Refund an order in full."""
    return f"Order {order} is refunded."


def pretend(request: llm.Request) -> Turn:
    """Stands in for a model: it asks for a refund if the user does."""
    last = request.messages[-1]
    if last.results:
        return last.results[0].output
    return call("refund", order=1042) if "refund" in last.text else "Ask me for a refund."


runner = Runner(
    sys.argv[2] if sys.argv[2:] else ScriptedProvider(then=pretend),
    system="You help the customers of a shop.",
    tools=[refund],
    guardrails=[AskBefore({refund: "high"})],
    refresh="run",  # old chats take up a new prompt or new tools
)
url = os.environ.get("DATABASE_URL")
store = checkpoint.PostgresStore(url) if url else checkpoint.SQLiteStore("chats.db")


async def show(request: Request) -> Response:
    state = await Chat(runner, store, request.path_params["id"]).load()
    return Response(state.to_json(), media_type="application/json")


async def take_turn(request: Request) -> Response:
    """The body is {"prompt": TEXT}, or {"request": ID, "decision": "approve" or "deny"}."""
    if request.headers.get("content-type") != "application/json":  # which no other site can send
        return Response("Send JSON.", 415)
    chat = Chat(runner, store, request.path_params["id"])
    body = await request.json()
    reviews = [Review(body["request"], body["decision"])] if "request" in body else []
    events = chat.stream(body.get("prompt"), reviews=reviews)
    return StreamingResponse(server_sent_events(events), media_type="text/event-stream")


app = Starlette(
    routes=[
        Route("/", lambda request: FileResponse(Path(__file__).with_suffix(".html"))),
        Route("/chats/{id}", show),
        Route("/chats/{id}", take_turn, methods=["POST"]),
    ],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
)

if sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
else:
    print(__doc__)
