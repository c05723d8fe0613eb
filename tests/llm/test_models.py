"""Names, settings, roles and prices. No test here sends anything to a vendor's address."""

import subprocess
import sys

import pytest

from tests.llm.loopback import KEY, ask, failure, sse
from tests.llm.replies import chat, chunk
from treadle.errors import ConfigError
from treadle.llm import (
    Image,
    Message,
    ModelConfig,
    ModelInfo,
    Models,
    Price,
    ProviderConfig,
    Request,
    Usage,
    connect,
    estimate_tokens,
)
from treadle.llm.catalog import cost_of, look_up
from treadle.llm.endpoint import resolve
from treadle.llm.presets import PRESETS


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("claude-sonnet-5-6", "anthropic/claude-sonnet-5-6"),
        ("gpt-6-luna", "openai/gpt-6-luna"),
        ("gemini-4-neon", "gemini/gemini-4-neon"),
        ("grok-4.6", "xai/grok-4.6"),
        ("anthropic:claude-sonnet-5-5", "anthropic/claude-sonnet-5-5"),
        ("openrouter:qwen/qwen3-coder:free", "openrouter/qwen/qwen3-coder:free"),
        ("openrouter/qwen/qwen3-coder:free", "openrouter/qwen/qwen3-coder:free"),
        ("google-gla:gemini-4-neon", "gemini/gemini-4-neon"),
        ("mistral:mistral-large-latest", "mistral/mistral-large-latest"),
        ("ollama:qwen3:8b", "ollama/qwen3:8b"),
        ("mistral:7b-instruct", "ollama/mistral:7b-instruct"),
        ("mistral:latest", "ollama/mistral:latest"),
        ("sonnet[1m]", "anthropic/claude-sonnet-5-5"),
        ("kimi-k3", "kimi/kimi-k3"),
        ("MiniMax-M3", "minimax/MiniMax-M3"),
        ("gpt-oss:20b", "ollama/gpt-oss:20b"),
        (" groq/openai/gpt-oss-20b ", "groq/openai/gpt-oss-20b"),
    ],
)
def test_a_spec_names_its_provider(spec, name):
    assert connect(spec, api_key=KEY).name == name


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("antropic/x", {}, "unknown provider 'antropic': did you mean 'anthropic'?"),
        ("google/x", {}, "did you mean 'gemini'?"),
        ("qqq/x", {}, "choose from anthropic, openai"),
        ("llama", {}, "as PROVIDER/MODEL"),
        ("", {}, "as PROVIDER/MODEL"),
        ("ollama/", {}, "such as ollama/MODEL"),
        ("anthropic/x", {}, "anthropic needs an API key: set ANTHROPIC_API_KEY"),
        ("chat/x", {}, "set OPENAI_API_KEY"),
        ("mine/x", {"providers": {"mine": ProviderConfig()}}, "providers.mine needs a base_url"),
        ("vllm/x", {"providers": {"vllm": ProviderConfig(api_key_env="MINE")}}, "set MINE"),
        ("vllm/x", {"providers": {"vllm": ProviderConfig(type="grpc")}}, "must be one of"),
        ("vllm/x", {"providers": {"vllm": ProviderConfig(headers={"a": "b\nc: d"})}}, "headers"),
        ("chat/x", {"base_url": "localhost:8080"}, "must be an http or https URL"),
        ("chat/x", {"base_url": "http://localhost:port"}, "must be an http or https URL"),
        ("vllm/x", {"api_key": "sk-\u201csecret\nmore"}, "copy it again"),
    ],
)
def test_a_mistake_is_one_clear_line(spec, options, message):
    with pytest.raises(ConfigError) as caught:
        connect(spec, **options)
    assert message in str(caught.value) and "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("provider", "given", "url"),
    [
        ("ollama", "box", "http://box:11434"),
        ("ollama", "0.0.0.0:9", "http://127.0.0.1:9"),
        ("ollama", "[::1]", "http://[::1]:11434"),
        ("ollama", "https://box/v1/", "https://box"),
        ("lmstudio", "box", "http://box:1234/v1"),
        ("anthropic", "https://box/a/v1", "https://box/a"),
        ("chat", "https://box/v1/chat/completions?api-version=1", "https://box/v1?api-version=1"),
    ],
)
def test_addresses_are_read_as_people_write_them(provider, given, url):
    assert resolve(provider, "m", {}, {}, given).base_url == url


@pytest.mark.parametrize(
    "name", [name for name, p in PRESETS.items() if p.key_variables and p.base_url]
)
def test_every_preset_connects_with_its_own_variable(name, monkeypatch):
    monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    assert connect(f"{name}/m").name == f"{name}/m"
    endpoint = resolve(name, "m", {}, {})
    assert endpoint.key == KEY and KEY not in repr(endpoint)
    assert endpoint.hosted != endpoint.free


def test_a_vendors_address_brings_its_dialect_under_any_name():
    endpoint = resolve("chat", "m", {}, {}, PRESETS["mistral"].base_url, KEY)
    assert endpoint.profile.short_ids and endpoint.catalog == "mistral"


async def test_a_vendors_key_is_never_sent_to_a_server_of_ones_own(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.play(chat())
    await ask(connect("chat/m", base_url=server.url))
    await ask(server.connect("mine", api_key=None, headers={"X-Team": "blue"}))
    assert not any("authorization" in request.headers for request in server.requests)
    assert server.requests[1].headers["x-team"] == "blue"


async def test_roles_default_to_the_main_model_and_share_its_fallbacks(server):
    server.play(lambda request: failure(401) if request.body["model"] == "big" else chat())
    models = Models(
        "mine/big",
        roles={"explore": "mine/small", "review": "explore"},
        fallbacks={"main": ["review"]},
        providers={"mine": ProviderConfig(base_url=server.url)},
    )
    assert models.get() is models.get("worker") is models.get("compact")
    assert models.get("review") is models.get("explore") is models.get("mine/small")
    assert (await ask(models.get("worker"))).message.origin == "mine/small"


def test_roles_that_refer_to_each_other_are_refused():
    with pytest.raises(ConfigError, match="names no model"):
        Models("vllm/m", roles={"a": "b", "b": "a"}).get("a")


async def test_settings_give_the_window_and_price_without_asking_anyone(server):
    server.play(chat())
    facts = {"m": ModelConfig(context_window=500, price=Price(2, 10, cache_read=0.5))}
    provider = server.connect(models=facts, context_window=900, max_output_tokens=50)
    assert await provider.info() == ModelInfo(500, 50, facts["m"].price) and not server.lookups
    reply = await ask(provider, max_output_tokens=4000)
    assert reply.usage.cost == pytest.approx((40 * 2 + 60 * 0.5 + 7 * 10) / 1e6)
    assert server.bodies[0]["max_tokens"] == 50


async def test_an_unknown_price_is_unknown_and_not_zero(server):
    server.play(chat())
    for provider in (server.connect(), server.connect("groq", "no-such-model")):
        assert (await ask(provider)).usage.cost is None and (await provider.info()).price is None
    server.play(sse(chunk({"content": "no usage"}, "stop")))
    assert (await ask(server.connect("groq", "openai/gpt-oss-20b"))).usage.cost is None


async def test_a_hosted_model_is_priced_from_the_catalogue(server):
    server.play(chat())
    provider = server.connect("groq", "openai/gpt-oss-20b")
    reply, info = await ask(provider), await provider.info()
    assert reply.usage.cost == cost_of(reply.usage, info.price) > 0
    assert info.context_window > 100_000


@pytest.mark.parametrize("prompt", [1000, 900_000])
@pytest.mark.parametrize(
    ("vendor", "model"), [("anthropic", "claude-sonnet-4-5"), ("google", "gemini-2.5-pro")]
)
def test_costs_agree_with_the_catalogues_own_sums_in_every_tier(vendor, model, prompt):
    import genai_prices

    usage = Usage(prompt, 300, 200, 100 * (vendor == "anthropic"))
    theirs = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=300,
        cache_read_tokens=200,
        cache_write_tokens=usage.cache_write_tokens,
    )
    total = genai_prices.calc_price(theirs, model, provider_id=vendor).total_price
    price = look_up(vendor, model).price(usage.prompt_tokens)
    assert cost_of(usage, price) == pytest.approx(float(total))


def test_a_custom_endpoint_loads_no_catalogue_and_no_other_adapter(server):
    server.play(chat())
    script = f"""
import asyncio, sys
from treadle.llm import Message, Request, connect
from treadle.llm.events import ignore
provider = connect("chat/gpt-6-luna", base_url={server.url!r})
asyncio.run(provider.info())
asyncio.run(provider.complete(Request(messages=[Message.user("Hi")]), ignore))
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "treadle.llm.wire.chat" in loaded
    assert not {"genai_prices", "pydantic", "treadle.llm.wire.anthropic"} & set(loaded)


def test_estimates_go_by_bytes_of_text_and_not_by_the_size_of_images():
    assert (estimate_tokens("word" * 100), estimate_tokens("東京" * 100)) == (100, 150)
    picture = Message("user", [Image("image/png", "A" * 1_000_000)])
    assert 1000 < estimate_tokens(picture) < 2000
    request = Request(system="word" * 100, messages=[picture, picture])
    assert estimate_tokens(request) == 100 + 2 * estimate_tokens(picture)


@pytest.mark.parametrize("name", [name for name, p in PRESETS.items() if p.default_model])
def test_a_default_model_has_a_price_so_that_a_cost_limit_works_at_once(name):
    preset = PRESETS[name]
    assert look_up(preset.catalog, preset.default_model).price()
