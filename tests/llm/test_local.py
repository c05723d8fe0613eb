"""Local servers: windows, cut prompts, discovery and downloads."""

import json

import pytest

from tests.llm.loopback import DROP, KEY, Server, ask
from tests.llm.replies import chat, ollama
from treadle.errors import ConfigError
from treadle.llm import (
    Found,
    Image,
    Message,
    ProviderConfig,
    ProviderError,
    PullProgress,
    default_model,
    discover,
    list_models,
    pull,
)

LONG = Message.user("word " * 7200)  # about 9,000 tokens


def shown(window, parameters=""):
    facts = {"general.architecture": "llama", "llama.context_length": window}
    return {"model_info": facts, "parameters": parameters}


@pytest.mark.parametrize(
    ("page", "configured", "window"),
    [
        (shown(131072), None, 32768),
        (shown(8192), None, 8192),
        (shown(131072, "num_ctx      65536\nstop x"), None, 65536),
        (shown(131072, "num_ctx 2048"), None, 32768),
        (shown(131072), 100_000, 100_000),
        ({}, None, 32768),
    ],
)
async def test_ollama_is_asked_for_a_usable_window_and_not_to_cut(page, configured, window, server):
    server.pages["/api/show"] = page
    server.play(ollama())
    provider = server.connect("ollama", context_window=configured)
    assert (await ask(provider)).usage.cost == 0
    body = server.bodies[0]
    assert (body["options"]["num_ctx"], body["truncate"], body["shift"]) == (window, False, False)
    assert (await provider.info()).context_window == window


async def test_the_window_that_ollama_really_loaded_is_read_back(server, heard):
    server.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 4096}]}
    server.play(ollama())
    provider = server.connect("ollama")
    for _ in range(2):
        await ask(provider, heard=heard)
    [warning] = heard.notices("warning")
    assert "4,096" in warning and (await provider.info()).context_window == 4096
    assert server.bodies[1]["options"] == server.bodies[0]["options"]  # or it would reload


@pytest.mark.parametrize(
    ("provider", "pages"),
    [
        ("vllm", {"/v1/models": {"data": [{"id": "x"}, {"id": "m", "max_model_len": 7000}]}}),
        (
            "lmstudio",
            {
                "/v1/models": {"data": [{"id": "m"}]},
                "/api/v0/models": {"data": [{"id": "m", "loaded_context_length": 7000}]},
            },
        ),
        (
            "llamacpp",
            {
                "/v1/models": {"data": [{"id": "some.gguf", "owned_by": "llamacpp"}]},
                "/props": {"default_generation_settings": {"n_ctx": 7000}},
            },
        ),
    ],
)
async def test_a_compatible_server_is_asked_for_its_window_once(provider, pages, server):
    server.pages = pages
    connected = server.connect(provider)
    assert [(await connected.info()).context_window for _ in range(2)] == [7000, 7000]
    assert len(server.lookups) == len(pages)


@pytest.mark.parametrize(("provider", "stream"), [("ollama", ollama), ("chat", chat)])
@pytest.mark.parametrize(("counted", "warnings"), [(2000, 1), (7000, 0)])
async def test_a_count_far_below_the_prompt_warns_once(
    provider, stream, counted, warnings, server, heard
):
    server.play(stream(usage=(counted, 0, 0, 7)))
    connected = server.connect(provider)
    for _ in range(2):
        await ask(connected, LONG, heard=heard, cache_key="k")
    assert len(heard.notices("warning")) == warnings


async def test_a_prompt_that_ollama_had_cached_is_not_taken_for_a_cut_one(server, heard):
    server.play(ollama(usage=(8000, 0, 0, 7)), ollama(usage=(12, 0, 0, 7)))
    provider = server.connect("ollama")
    reply = await ask(provider, LONG, heard=heard, cache_key="k")
    await ask(provider, LONG, reply.message, Message.user("More"), heard=heard, cache_key="k")
    assert heard.notices("warning") == []


async def test_nothing_is_found_without_keys_or_servers():
    assert (await discover(), await default_model()) == ([], None)


async def test_keys_come_before_running_servers(server, monkeypatch):
    server.pages["/api/tags"] = {"models": [{"name": "nomic-embed-text"}, {"name": "qwen3:8b"}]}
    monkeypatch.setenv("OLLAMA_HOST", f":{server.port}")
    assert await default_model() == "ollama/qwen3:8b"
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", " ")
    assert await default_model() == "gemini/gemini-4-hydrogen" and len(server.lookups) == 1
    with Server() as other:
        other.pages["/v1/models"] = {"data": [{"id": "org/m"}]}
        monkeypatch.setenv("LMSTUDIO_BASE_URL", other.url)
        assert await discover() == [
            Found("gemini/gemini-4-hydrogen", "GEMINI_API_KEY"),
            Found("ollama/qwen3:8b", server.url),
            Found("lmstudio/org/m", f"{other.url}/v1"),
        ]


@pytest.mark.parametrize("page", [[b"<html>"], {"data": "x"}, {"data": [1, {}]}, [b"[]"]])
async def test_some_other_program_on_a_servers_port_is_passed_over(page, server, monkeypatch):
    server.pages["/v1/models"] = page
    monkeypatch.setenv("VLLM_BASE_URL", server.url)
    assert await discover() == [] and len(server.lookups) == 1


async def test_hosted_protocols_list_their_chat_models(server):
    embedder = {"name": "models/e", "supportedGenerationMethods": ["embedContent"]}
    server.pages["/v1beta/models"] = {"models": [{"name": "models/g"}, embedder]}
    server.pages["/v1/models"] = {"data": [{"id": "c"}]}
    providers = {name: ProviderConfig(base_url=server.url) for name in ("gemini", "anthropic")}
    assert await list_models("gemini", providers) == ["gemini/g"]
    assert await list_models("anthropic", providers) == ["anthropic/c"]


def lines(*values):
    return [json.dumps(value).encode() + b"\n" for value in values]


async def test_a_pull_reports_progress_over_all_layers(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    layers = [("a", 10, 4), ("a", 10, 10), ("b", 5, 1)]
    steps = [{"status": "pulling", "digest": d, "total": t, "completed": c} for d, t, c in layers]
    server.play(lines({"status": "manifest"}, *steps, {"status": "success"}))
    seen = [progress async for progress in pull("ollama/qwen3")]
    assert seen[0] == PullProgress("manifest") and server.bodies == [{"model": "qwen3"}]
    assert [(p.completed, p.total) for p in seen[1:4]] == [(4, 10), (10, 10), (11, 15)]


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lines({"error": "file does not exist"}), "does not exist"),
        ([], "ended early"),
        ([DROP], "broke off"),
    ],
)
async def test_a_pull_that_does_not_finish_raises(ending, words, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.play([*lines({"status": "manifest"}), *ending])
    with pytest.raises(ProviderError, match=words):
        _ = [progress async for progress in pull("ollama/x")]
    with pytest.raises(ConfigError, match="only Ollama"):
        await anext(pull("vllm/x"))


@pytest.mark.parametrize("capabilities", [["completion"], ["completion", "vision"], None])
async def test_an_image_that_ollama_would_drop_in_silence_becomes_a_note(
    capabilities, server, heard
):
    server.pages["/api/show"] = {"capabilities": capabilities}
    server.play(ollama())
    prompt = Message("user", [Image("image/png", b"\x89PNG\r\n\x1a\n")])
    await ask(server.connect("ollama"), prompt, heard=heard)
    [request] = server.requests
    is_blind = capabilities == ["completion"]
    assert (b"left out" in request.content, b"iVBOR" in request.content) == (is_blind, not is_blind)
    assert any("does not read images" in text for text in heard.notices("retry")) == is_blind
