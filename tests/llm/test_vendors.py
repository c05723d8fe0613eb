"""What is particular to Anthropic, Responses and Gemini."""

import pytest

from tests.llm import replies, strict
from tests.llm.loopback import KEY, ask, document, sse
from treadle.llm import Image, Message, ProviderError, ToolResult, ToolUse, connect

ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "level"),
    [
        ("claude-haiku-4-5-20251001", None, None, None),
        ("claude-haiku-4-5", "medium", {"type": "enabled", "budget_tokens": 8192}, None),
        ("claude-sonnet-4-20250514", "max", {"type": "enabled", "budget_tokens": 24000}, None),
        ("claude-opus-4-6", "xhigh", {"type": "adaptive"}, "high"),
        ("claude-opus-4-7", "xhigh", ADAPTIVE, "xhigh"),
        ("claude-opus-4-7", "none", None, None),
        ("claude-opus-5-6", None, ADAPTIVE, None),
        ("claude-opus-5-6", "none", ADAPTIVE, "low"),
        ("claude-fable-5-2", "none", ADAPTIVE, "low"),
        ("claude-mythos-5", "none", ADAPTIVE, "low"),
        ("claude-sonnet-5-5", "none", {"type": "between_tools"}, None),
        ("claude-haiku-5-5", "none", {"type": "disabled"}, None),
    ],
)
async def test_each_claude_gets_the_thinking_that_it_takes(model, effort, thinking, level, server):
    server.play(replies.anthropic())
    await ask(server.connect("mine", model, type="anthropic"), effort=effort)
    body = server.bodies[0]
    assert (body.get("thinking"), body.get("output_config", {}).get("effort")) == (thinking, level)


async def test_anthropic_marks_the_system_prompt_and_the_last_two_user_turns(server):
    server.play(replies.anthropic())
    history = [Message.user("1"), Message.assistant("a")] * 3 + [Message.user("2")]
    await ask(server.connect("mine", type="anthropic"), *history, system="Be brief.")
    body = server.bodies[0]
    marked = [i for i, m in enumerate(body["messages"]) if "cache_control" in m["content"][-1]]
    assert marked == [4, 6] and "cache_control" in body["system"][0]


async def test_a_paused_turn_goes_back_to_anthropic_as_it_is_and_to_nobody_else(server):
    search = {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"q": "x"}}
    paused = replies.anthropic("Searching.", stop="pause_turn", extra=[search])
    server.play(strict.strictly(strict.anthropic, paused))
    provider = server.connect("mine", type="anthropic")
    reply = await ask(provider)
    assert (reply.stop, reply.message.calls) == ("pause", [])
    await ask(provider, Message.user("Go"), reply.message)
    assert server.bodies[1]["messages"][-1]["content"][-1] == search
    await ask(server.connect("mine", "other", type="anthropic"), Message.user("Go"), reply.message)
    assert b"srv_1" not in server.requests[2].content


@pytest.mark.parametrize("stop", ["schema_enforcement_failed", "refusal"])
async def test_calls_that_anthropic_disowns_must_not_run(stop, server):
    server.play(replies.anthropic("", [("a", "f", "{}"), ("b", "f", "{}")], stop=stop))
    reply = await ask(server.connect("mine", type="anthropic"))
    assert [call.cut_off for call in reply.message.calls] == [True, True]


@pytest.mark.parametrize(
    ("provider", "variables", "header", "value", "path"),
    [
        ("anthropic", "ANTHROPIC_API_KEY ANTHROPIC_BASE_URL", "x-api-key", KEY, "/v1/messages"),
        (
            "anthropic",
            "ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL",
            "authorization",
            None,
            "/v1/messages",
        ),
        ("openai", "OPENAI_API_KEY OPENAI_BASE_URL", "authorization", None, "/responses"),
        ("chat", "OPENAI_API_KEY OPENAI_BASE_URL", "authorization", None, "/chat/completions"),
        ("ollama", "OLLAMA_API_KEY OLLAMA_HOST", "authorization", None, "/api/chat"),
        (
            *("gemini", "GEMINI_API_KEY GOOGLE_GEMINI_BASE_URL", "x-goog-api-key", KEY),
            "/v1beta/models/m:streamGenerateContent?alt=sse",
        ),
    ],
)
async def test_the_vendors_usual_variables_work(
    provider, variables, header, value, path, server, monkeypatch
):
    for name, content in zip(variables.split(), (f"{KEY}\n", f"{server.url}/"), strict=True):
        monkeypatch.setenv(name, content)
    server.play(replies.STREAMS.get(provider, replies.responses)())
    await ask(connect(f"{provider}/m"))
    [request] = server.requests
    assert (request.headers[header], request.path) == (value or f"Bearer {KEY}", path)


async def test_responses_replays_the_finished_reasoning_item_and_the_phase(server):
    server.play(replies.responses("Looking.", [("c1", "f", "{}")], "Hm.", "SEALED"))
    provider = server.connect("responses")
    message = (await ask(provider)).message
    await ask(provider, Message.user("Go"), message, cache_key="conv")
    reasoning, said, call, _ = server.bodies[1]["input"][1:]
    assert (reasoning["encrypted_content"], said["phase"]) == ("SEALED", "commentary")
    assert (call["id"], server.bodies[1]["prompt_cache_key"]) == ("fc_2_SEALED", "conv")
    await ask(provider, Message.user("Go"), message.without_thinking())
    assert not any("id" in item for item in server.bodies[2]["input"])


async def test_responses_events_need_no_index_or_item_id(server):
    def event(kind, **fields):
        return {"type": f"response.{kind}", **fields}

    calls = [{"type": "function_call", "call_id": i, "name": "f"} for i in "ab"]
    events = [event("output_text.delta", delta="Hi")]
    for number, call in enumerate(calls):
        events += [event("output_item.added", item=call)]
        events += [event("function_call_arguments.delta", delta=f'{{"n":{number}}}')]
    said = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    events += [event("output_item.done", item=item) for item in (said, *calls)]
    server.play(sse(*events, event("completed", response={})))
    message = (await ask(server.connect("responses"))).message
    assert message.text == "Hi"
    assert [(c.wire_id, c.input) for c in message.calls] == [("a", {"n": 0}), ("b", {"n": 1})]


@pytest.mark.parametrize(
    ("model", "effort", "config"),
    [
        ("gemini-2.0-flash", "high", None),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128, "includeThoughts": True}),
        ("gemini-3.5-flash", "minimal", {"thinkingLevel": "MINIMAL", "includeThoughts": True}),
        ("gemini-3.8-flash", "minimal", {"thinkingLevel": "LOW", "includeThoughts": True}),
        ("gemini-4-argon", "xhigh", {"thinkingLevel": "HIGH", "includeThoughts": True}),
        ("gemini-4-neon", "max", {"thinkingLevel": "XHIGH", "includeThoughts": True}),
        ("gemini-4-hydrogen", "minimal", {"thinkingLevel": "LOW", "includeThoughts": True}),
        ("gemini-flash-latest", "max", {"thinkingLevel": "HIGH", "includeThoughts": True}),
    ],
)
async def test_each_gemini_gets_the_thinking_that_it_takes(model, effort, config, server):
    server.play(replies.gemini())
    await ask(server.connect("mine", model, type="gemini"), effort=effort)
    assert server.bodies[0]["generationConfig"].get("thinkingConfig") == config


async def test_gemini_gets_a_signature_back_on_the_part_that_it_came_on(server):
    server.play(replies.gemini("Hello", signature="SIG"))
    provider = server.connect("mine", "gemini-4-neon", type="gemini")
    await ask(provider, Message.user("Hi"), (await ask(provider)).message, Message.user("More"))
    parts = [{"text": "Hello"}, {"text": "", "thoughtSignature": "SIG"}]
    assert server.bodies[1]["contents"][1] == {"role": "model", "parts": parts}


async def test_a_long_gemini_reply_is_continued_with_its_token(server, heard):
    first = replies.gemini("one ", finishReason="CONTINUATION", continuationToken="T")
    server.play(first, replies.gemini("two"))
    reply = await ask(server.connect("mine", type="gemini"), heard=heard)
    assert (reply.message.text, heard.text, reply.stop) == ("one two", "one two", "end")
    assert (reply.usage.prompt_tokens, reply.usage.output_tokens) == (100, 14)
    assert server.bodies[1] == server.bodies[0] | {"continuationToken": "T"}


async def test_what_gemini_blocks_is_a_refusal_that_says_why(server):
    server.play(sse({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}))
    reply = await ask(server.connect("mine", type="gemini"))
    assert reply.stop == "refusal" and "PROHIBITED_CONTENT" in reply.message.text


async def test_a_call_that_gemini_garbled_is_asked_for_again(server):
    server.play(replies.gemini("", finishReason="MALFORMED_FUNCTION_CALL"), replies.gemini())
    assert (await ask(server.connect("mine", type="gemini"))).message.text == "ok"


@pytest.mark.parametrize(("size", "kind"), [(40_000, "overflow"), (400, "rate_limit")])
async def test_a_prompt_over_geminis_token_quota_is_an_overflow(size, kind, server):
    message = "Quota exceeded for metric: paid_tier_input_token_count, limit: 5000, model: m"
    server.play(document({"error": {"message": message, "details": [{"retryDelay": "0s"}]}}, 429))
    with pytest.raises(ProviderError) as caught:
        await ask(server.connect("mine", type="gemini"), Message.user("x" * size))
    assert caught.value.kind == kind


@pytest.mark.parametrize("protocol", list(replies.STREAMS))
@pytest.mark.parametrize("is_error", [False, True])
async def test_images_in_prompts_and_results_reach_every_protocol(protocol, is_error, server):
    server.play(strict.strictly(getattr(strict, protocol), replies.STREAMS[protocol]()))
    result = ToolResult("call_1", "", is_error, (Image("image/png", "UkVTVUxU"),))
    history = [Message("user", [Image("image/jpeg", "UFJPTVBU")])]
    history += [Message("assistant", [ToolUse("call_1", "look", {})]), Message("user", [result])]
    await ask(server.connect("mine", "gemini-4-neon", type=protocol), *history)
    [request] = server.requests
    assert b"UFJPTVBU" in request.content and b"UkVTVUxU" in request.content
