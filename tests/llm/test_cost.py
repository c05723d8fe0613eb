"""Cache hits over a session, compaction below a price step, and the warning when caching fails."""

import itertools
from dataclasses import replace

import pytest

from benchmarks.cost import session, worker
from tests.llm.loopback import Heard, ask, failure
from tests.llm.vendors import ROUTES
from treadle import Runner
from treadle.compact import Tiered
from treadle.llm import Conversation, Message, ModelInfo, Usage, connect
from treadle.llm.wire import monitor
from treadle.testing import ScriptedProvider

PAGE = "word " * 5000


async def converse(provider, rounds=6, system=lambda: "Be brief."):
    heard, history, usage = Heard(), [], Usage()
    for number in range(rounds):
        history.append(Message.user(PAGE if number == 0 else f"Next, {number}."))
        reply = await ask(provider, *history, heard=heard, cache_key="conv", system=system())
        history.append(reply.message)
        usage += reply.usage
    return usage, heard.notices("warning")


@pytest.mark.parametrize("name", ROUTES)
async def test_every_route_reads_each_round_from_the_cache(name, vendor):
    usage, warnings = await converse(vendor(name).connect())
    assert usage.cache_read_tokens > 0.8 * usage.prompt_tokens and warnings == []
    assert usage.cost is not None or name == "openrouter auto"


async def test_the_coding_agents_own_requests_keep_their_prefix(vendor, project):
    usage, _ = await session(project, vendor("anthropic", worker(30)).spec, rounds=30)
    assert usage.cache_read_tokens > 0.9 * usage.prompt_tokens


@pytest.mark.parametrize(
    ("model", "config", "is_cached"),
    [("claude-opus-5-5", {}, True), ("alias", {}, False), ("alias", {"cache_marks": True}, True)],
)
async def test_a_chat_gateway_to_claude_gets_cache_marks(model, config, is_cached, vendor, server):
    vendor("openrouter").route = replace(ROUTES["openrouter"], affinity=())
    provider = server.connect("gateway", model, base_url=f"{server.url}/v1", **config)
    usage, _ = await converse(provider)
    assert bool(usage.cache_read_tokens) == is_cached


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("gateway", "A gateway may be dropping cache marks"),
        ("prompt", "The system prompt changes between requests"),
        ("marks", "The server refused cache marks"),
        ("idle", "further apart than the 5 minutes"),
    ],
)
async def test_a_provider_that_does_not_cache_is_reported_once_with_the_cause(
    fault, cause, vendor, server, monkeypatch
):
    simulated = vendor("anthropic")
    simulated.caches = fault not in ("gateway", "idle")
    clock = itertools.count(step=1000)
    if fault == "idle":
        monkeypatch.setattr(monitor, "time", lambda: next(clock))
    if fault == "marks":
        refusal = failure(400, "cache_control: unknown field")
        server.play(lambda r: refusal if b"cache_control" in r.content else simulated(r))
    system = (lambda: f"It is {next(clock)}.") if fault == "prompt" else (lambda: "Be brief.")
    _, [warning] = await converse(simulated.connect(), system=system)
    assert "is not caching" in warning and cause in warning


async def test_a_server_that_is_not_expected_to_cache_draws_no_warning(vendor, server):
    vendor("together").caches = False
    assert (await converse(server.connect("vllm", base_url=f"{server.url}/v1")))[1] == []


@pytest.mark.parametrize(
    ("model", "window", "step"),
    [
        ("openai/gpt-6.2-sol", 1_050_000, 272_000),
        ("xai/grok-4.7", 500_000, 199_999),
        ("anthropic/claude-opus-5-5", 1_000_000, None),
        ("chatgpt/gpt-6.2-sol", 500_000, None),
        ("chatgpt/gpt-5.5", 272_000, None),
    ],
)
async def test_windows_and_price_steps(model, window, step, dead_url):
    info = await connect(model, api_key="fake", base_url=dead_url).info()
    assert (info.context_window, info.price_step) == (window, step)


class Stepped(ScriptedProvider):
    async def info(self):
        return ModelInfo(100_000, price_step=20_000)


@pytest.mark.parametrize(
    ("compactor", "prompt", "is_compacted"),
    [(Tiered(), "Go", True), (Tiered(window=100_000), "Go", False), (Tiered(), PAGE * 2, False)],
    ids=["by default", "told otherwise", "a long prompt is not cut to save money"],
)
async def test_compaction_comes_before_the_price_step(compactor, prompt, is_compacted):
    history = [Message.user("More"), Message.assistant(PAGE)] * 3
    runner = Runner(Stepped("ok"), compactor=compactor)
    result = await runner.run(prompt, conversation=Conversation(messages=history))
    assert result.conversation.context == is_compacted
