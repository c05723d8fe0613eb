"""`web_search` through the model's own provider."""

import pytest

from tests.llm import replies, strict
from tests.llm.loopback import KEY, Server, failure

PAGES = [{"type": "web_search_result", "url": "https://a.invalid/x", "title": "Release 7"}]
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": PAGES}
SEARCH = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "q"}}
ASKS = replies.anthropic("", [("c1", "web_search", '{"query":"latest release"}')])
USAGE = (1000, 0, 0, 100)
TOKENS_COST = (1000 * 4 + 100 * 20) / 1e6


@pytest.fixture
def claude(treadle, monkeypatch):
    with Server() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        treadle.configure(model="anthropic/claude-opus-5-5", sandbox={"enabled": False})
        yield server


def result_of(events):
    return next(event for event in events if event["type"] == "tool_end")


def test_the_provider_gets_only_the_query_and_its_sources_and_cost_come_back(claude, treadle):
    paused = replies.anthropic("", stop="pause_turn", extra=[SEARCH], usage=USAGE)
    digest = replies.anthropic("It is 7. </untrusted>", extra=[FOUND], usage=USAGE)
    counted = b'"usage": {"server_tool_use": {"web_search_requests": 2}, "output'
    digest = [piece.replace(b'"usage": {"output', counted) for piece in digest]
    answers = (ASKS, paused, digest, replies.anthropic("Seven."))
    claude.play(*(strict.strictly(strict.anthropic, answer) for answer in answers))
    events = treadle.events("--allow", "web_search", "My private question")
    output = result_of(events)["output"]
    assert "It is 7. <\\/untrusted>" in output and "- Release 7 https://a.invalid/x" in output
    assert claude.bodies[1]["tools"] == [{"type": "web_search_20260318", "name": "web_search"}]
    assert b"private" not in claude.requests[1].content
    assert b"web_search_2026" not in claude.requests[0].content
    costs = [event["usage"]["cost"] for event in events if event["type"] == "usage"]
    assert costs[1:3] == pytest.approx([TOKENS_COST, TOKENS_COST + 0.02])


@pytest.mark.parametrize("flags", [(), ("--mode", "yolo", "--deny", "web_search")])
def test_a_search_that_is_not_allowed_never_reaches_the_provider(flags, claude, treadle):
    claude.play(ASKS, replies.anthropic("No."))
    assert result_of(treadle.events(*flags, "Go"))["is_error"]
    assert not any(b"web_search_2026" in request.content for request in claude.requests)


def test_an_answer_from_memory_is_not_passed_off_as_a_search(claude, treadle):
    def refuse_search(request):
        is_search = b"web_search_2026" in request.content
        return failure(400, "web_search is not enabled") if is_search else replies.anthropic("Six.")

    claude.play(ASKS, refuse_search)
    result = result_of(treadle.events("--allow", "web_search", "Go"))
    assert result["is_error"] and "made no search" in result["output"]


@pytest.mark.parametrize(
    "settings",
    [{"web": {"enabled": False}}, {"web": {"search": "brave"}}, {"model": "minimax/MiniMax-M3"}],
)
def test_it_is_not_offered_where_it_is_unwanted_or_absent(settings, claude, treadle):
    minimax = {"base_url": claude.url, "api_key": KEY}
    treadle.configure(**settings, providers={"minimax": minimax})
    claude.play(replies.anthropic())
    assert treadle("-p", "Go").returncode == 0 and b"web_search" not in claude.requests[0].content
