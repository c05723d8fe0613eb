"""Limits, waits, and doing without what a server refuses, whatever words it refuses it in."""

import base64
import gzip
import io
import itertools
import json
import random
from urllib.parse import urlsplit

import PIL.Image
import pytest

from tests.llm import replies
from tests.llm.loopback import READ, Answer, Heard, ask, document, failure, sse
from tests.llm.replies import STREAMS, chat
from treadle import Runner
from treadle.compact import Summary
from treadle.llm import (
    Conversation,
    Image,
    Message,
    ModelSettings,
    ProviderError,
    Text,
    Thinking,
    connect,
)
from treadle.llm.http import proxy_for

MUTE = failure(400, "Bad request")


def picture(side, shade=0):
    PIL.Image.new("L", (side, 8), shade).save(buffer := io.BytesIO(), "png")
    return Image("image/png", buffer.getvalue())


def refusing(answer, *fragments, refusal=MUTE):
    def respond(request):
        sent = request.content + json.dumps(request.headers).encode()
        return refusal if any(fragment in sent for fragment in fragments) else answer

    return respond


@pytest.mark.parametrize(
    ("protocol", "model", "field", "kept"),
    [
        ("anthropic", "claude-opus-5-5", b"eager_input_streaming", b"cache_control"),
        ("anthropic", "claude-opus-5-5", b"cache_control", b"eager_input_streaming"),
        ("anthropic", "claude-opus-5-5", b"128000", b"eager_input_streaming"),
        ("anthropic", "claude-opus-5-5", b"adaptive", b"cache_control"),
        ("chat", "claude-opus-5-5", b"cache_control", b"stream_options"),
        ("chat", "m", b"stream_options", b"temperature"),
        ("chat", "m", b"temperature", b"stream_options"),
        ("chat", "m", b"reasoning_effort", b"temperature"),
        ("responses", "m", b"prompt_cache_key", b"summary"),
        ("responses", "m", b"encrypted_content", b"prompt_cache_key"),
    ],
)
async def test_a_field_refused_without_a_word_is_found_named_and_remembered(
    protocol, model, field, kept, server, heard
):
    server.play(refusing(STREAMS[protocol](), field))
    provider = server.connect("mine", model, type=protocol)
    options = {"tools": [READ], "effort": "high", "cache_key": "k"}
    options |= {"settings": ModelSettings(temperature=0.5)} if protocol == "chat" else {}
    await ask(provider, heard=heard, **options)
    assert "It worked with" in heard.notices("warning")[-1] and kept in server.requests[-1].content
    count = len(server.requests)
    await ask(provider, **options)
    assert len(server.requests) == count + 1 and kept in server.requests[-1].content


async def test_any_set_of_refused_fields_is_found_and_the_others_come_back(server):
    fields = [b"stream_options", b"cache_control", b"temperature", b"seed", b"reasoning_effort"]
    fields.append(b"image_url")
    chance = random.Random(0)
    options = {"effort": "high", "settings": ModelSettings(temperature=1, seed=1), "cache_key": "k"}
    for _ in range(12):
        refused = chance.sample(fields, chance.randint(2, 3))
        server.play(refusing(chat(), *refused))
        provider = server.connect("mine", "claude-opus-5-5")
        history = [Message("user", [picture(8)])]
        for _ in range(len(refused) + 1):
            count = len(server.requests)
            history += [(await ask(provider, *history, **options)).message, Message.user("More")]
        assert len(server.requests) == count + 1, refused
        sent = {field for field in fields[:-1] if field in server.requests[-1].content}
        assert sent == set(fields[:-1]) - set(refused), refused


async def test_options_that_have_worked_are_not_suspected(server):
    provider = server.connect("mine", "claude-opus-5-5", type="anthropic")
    server.play(replies.anthropic(), MUTE)
    await ask(provider, tools=[READ], effort="high")
    with pytest.raises(ProviderError, match="Bad request"):
        await ask(provider, tools=[READ], effort="high")
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "expected a string, got a list"),
        failure(422, "Unprocessable"),
        failure(500, "TypeError: can only concatenate str"),
        sse({"error": {"code": "image_too_large", "message": "No."}}),
    ],
)
async def test_a_text_only_server_gets_a_note_for_each_image_in_any_words(refusal, server, heard):
    server.play(refusing(chat(), b"image_url", refusal=refusal))
    provider, history = server.connect(), []
    for shade in (1, 2):
        history.append(Message("user", [picture(8, shade), Text("See?")]))
        history.append((await ask(provider, *history, heard=heard, cache_key="k")).message)
    count = len(server.requests)
    await ask(provider, *history, Message.user("Well?"), cache_key="k")
    assert len(server.requests) == count + 1 and server.requests[-1].content.count(b"left out") == 2
    assert any("without images" in notice.text for notice in heard)


def sides_in(request):
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    images = [base64.b64decode(b["source"]["data"]) for b in blocks if b["type"] == "image"]
    return [PIL.Image.open(io.BytesIO(image)).width for image in images]


def gallery(*images):
    turns = [[Message.assistant("Next."), Message("user", [image])] for image in images]
    return [message for turn in turns for message in turn][1:]


async def test_images_over_the_side_that_anthropic_names_are_scaled_and_none_is_lost(server):
    details = {"error_code": "image_dimensions_too_large", "max_side_length_pixels": 1500}
    refusal = document({"error": {"message": "No.", "details": details}}, 400)
    server.play(lambda r: refusal if max(sides_in(r)) > 1500 else replies.anthropic())
    images = [picture(3000 if number % 10 == 0 else 100, number) for number in range(21)]
    await ask(server.connect("mine", type="anthropic"), *gallery(*images))
    assert sides_in(server.requests[1]) == [1500 if n % 10 == 0 else 100 for n in range(21)]


@pytest.mark.parametrize(
    ("is_refused", "kept"),
    [(lambda sides: len(sides) > 2, [13]), (lambda sides: 13 in sides, [11, 12])],
    ids=["too many", "the latest is bad"],
)
async def test_only_the_images_that_have_to_go_are_dropped(is_refused, kept, server):
    server.play(lambda request: MUTE if is_refused(sides_in(request)) else replies.anthropic())
    await ask(server.connect("mine", type="anthropic"), *gallery(*map(picture, (11, 12, 13))))
    assert sides_in(server.requests[-1]) == kept


@pytest.mark.parametrize(
    ("provider", "model", "limit"),
    [
        ("anthropic", "claude-opus-5-5", 128_000),
        ("anthropic", "claude-sonnet-4-6", 128_000),
        ("anthropic", "claude-haiku-4-5", 64_000),
        ("anthropic", "opus", 32_000),
        ("groq", "m", 32_000),
        ("vllm", "m", None),
    ],
)
async def test_each_model_is_asked_for_its_own_output_limit(provider, model, limit, server):
    server.play(STREAMS.get(provider, chat)())
    await ask(server.connect(provider, model), tools=[READ])
    body = server.bodies[0]
    assert body.get("max_tokens", body.get("max_completion_tokens")) == limit
    assert body["tools"][0].get("eager_input_streaming", False) == (provider == "anthropic")


@pytest.mark.parametrize(("tokens", "least"), [(30_000, 8000), (39_900, 6000)])
async def test_the_default_limit_fits_the_window_and_is_never_tiny(tokens, least, server):
    server.play(chat())
    await ask(server.connect("together", context_window=50_000), Message.user("word" * tokens))
    assert least < server.bodies[0]["max_tokens"] <= 50_000 - tokens


async def test_an_unknown_hosts_own_tiny_limit_is_noticed_and_lifted(server, heard):
    cut = chat("Half", cut=True, usage=(100, 0, 0, 2048))
    server.play(lambda request: chat("Whole") if "max_tokens" in request.body else cut)
    provider = server.connect()
    assert (await ask(provider, heard=heard)).message.text == heard.text == "Whole"
    await ask(provider)
    assert [body.get("max_tokens") for body in server.bodies] == [None, 32_000, 32_000]


async def test_a_cut_off_reply_names_the_setting_and_a_refusal_its_reason(server):
    details = {"type": "refusal", "category": "cyber", "explanation": "It may enable malware."}
    ending = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    server.play(replies.anthropic("", thinking="Hm", cut=True), sse(ending))
    runner = Runner(server.connect("mine", type="anthropic"))
    assert "32,000 tokens, and `max_output_tokens` for mine/m" in (await runner.run("Go")).error
    assert "It may enable malware. (category: cyber)" in (await runner.run("Go")).error


def allowing(tokens, status, counts_limit):
    def respond(request):
        size = len(request.content) // 4
        size += request.body.get("max_completion_tokens", 0) if counts_limit else 0
        words = (
            f"Request too large for m in organization org-1 on tokens per min (TPM): Limit "
            f"{tokens}, Requested {size}. The input or output tokens must be reduced."
        )
        too_large = document({"error": {"message": words, "code": "rate_limit_exceeded"}}, status)
        return too_large if size > tokens else chat("Fine.", usage=(size, 0, 0, 7))

    return respond


async def test_groqs_allowance_lowers_the_output_limit_before_anything_is_compacted(server):
    server.play(allowing(8000, 413, counts_limit=True))
    provider = server.connect("groq")
    for _ in range(2):
        await ask(provider, Message.user("word " * 2000))
    first, *later = (body["max_completion_tokens"] for body in server.bodies)
    assert first == 32_000 and len(later) == 2 and 4000 < min(later) <= 5500


@pytest.mark.parametrize("first", ["prompt", "compact"])
async def test_a_history_over_the_accounts_minute_is_compacted_and_the_work_goes_on(first, server):
    server.play(allowing(30_000, 429, counts_limit=False))
    provider = server.connect(context_window=1_000_000)
    runner = Runner(provider, compactor=Summary())
    turns = [[Message.user(f"Step {n}"), Message.assistant("word " * 4000)] for n in range(12)]
    conversation = Conversation(messages=[message for turn in turns for message in turn])
    if first == "compact":
        conversation = (await runner.compact(conversation=conversation)).conversation
    result = await runner.run("Go on", conversation=conversation)
    assert (result.reason, result.text, result.conversation.context) == ("completed", "Fine.", 1)
    assert (await provider.info()).context_window == 30_000


@pytest.mark.parametrize(
    ("phrase", "seconds"), [("41.5s", 41.5), ("1m3.5s", 63.5), ("250ms", 0.25), ("34 seconds", 34)]
)
async def test_a_wait_that_is_only_in_a_streamed_errors_text_is_kept(phrase, seconds, server):
    words = f"Limit 30000, Used 29000, Requested 2000. Please try again in {phrase}. Visit us."
    error = {"code": "rate_limit_exceeded", "message": words}
    server.play(sse({"type": "response.failed", "response": {"error": error}}))
    with pytest.raises(ProviderError) as caught:
        await ask(server.connect("responses", max_retries=0))
    assert (caught.value.kind, caught.value.retry_after) == ("rate_limit", seconds)


@pytest.mark.parametrize(
    ("code", "kind", "tries"),
    [
        ("bio_policy", "bad_request", 1),
        ("misalignment_policy_violation", "bad_request", 1),
        ("data_residency_mismatch", "bad_request", 1),
        ("invalid_prompt", "bad_request", 1),
        ("something_new", "overload", 2),
        ("server_error", "overload", 5),
        ("vector_store_timeout", "overload", 5),
    ],
)
async def test_a_streamed_error_is_retried_only_if_its_code_may_pass(code, kind, tries, server):
    error = {"code": code, "message": "No.", "type": None}
    server.play(sse({"type": "response.failed", "response": {"error": error}}))
    with pytest.raises(ProviderError) as caught:
        await ask(server.connect("responses"))
    assert (caught.value.kind, len(server.requests)) == (kind, tries)


@pytest.mark.parametrize("code", ["enforced_spend_limit_reached", "contract_spend_limit_reached"])
async def test_anthropics_spend_limit_is_a_quota(code, server):
    error = {"type": "rate_limit_error", "message": "No.", "details": {"error_code": code}}
    server.play(document({"type": "error", "error": error}, 429))
    with pytest.raises(ProviderError) as caught:
        await ask(server.connect("mine", type="anthropic"))
    assert (caught.value.kind, len(server.requests)) == ("quota", 1)


def in_pieces(text, size):
    chunks = [replies.chunk({"content": text[at : at + size]}) for at in range(0, len(text), size)]
    return sse(*chunks, replies.chunk(finish="stop"))


@pytest.mark.parametrize("model", ["m", "qwen3:8b"])
@pytest.mark.parametrize(
    ("content", "thinking", "text"),
    [
        ("Let me see.\n</think>\n\nYes <b>", "Let me see.\n", "Yes <b>"),
        ("So 4.</think>Four", "So 4.", "Four"),
        ("So 4. </think>\nFour", "So 4. ", "Four"),
        ("</think>\n\nFour", "", "Four"),
        ("It ends with </think> as a rule.", "", "It ends with </think> as a rule."),
        ("Strip `</think>`:\n```\n</think>\n```", "", "Strip `</think>`:\n```\n</think>\n```"),
        ("No tags <", "", "No tags <"),
    ],
)
async def test_what_precedes_a_lone_closing_tag_is_thinking(model, content, thinking, text, server):
    for size in (1, 3, 100):
        server.play(in_pieces(content, size))
        heard = Heard()
        message = (await ask(server.connect(model=model), heard=heard)).message
        stored = "".join(block.text for block in message.blocks if isinstance(block, Thinking))
        assert (stored, message.text, heard.text) == (thinking, text, text)


async def test_after_one_lone_tag_the_models_reasoning_is_never_shown_as_its_answer(server, heard):
    server.play(in_pieces("Hm.\n</think>\nYes", 2))
    provider = server.connect()
    await ask(provider)
    await ask(provider, heard=heard)
    assert (heard.thinking, heard.text, heard.notices("retry")) == ("Hm.\n", "Yes", [])


@pytest.mark.parametrize("ending", [b"\r", b"\r\n"])
async def test_events_may_end_their_lines_in_any_way(ending, server):
    data = b'data: {"choices":\ndata: [{"delta":{"content":"A"}\ndata: }]}\n\n' + b"".join(chat())
    server.play([bytes([byte]) for byte in data.replace(b"\n", ending)])
    assert (await ask(server.connect())).message.text == "Aok"


async def test_a_compressed_reply_is_read_or_its_encoding_is_named(server):
    packed = {"content-encoding": "gzip"}
    whole = gzip.compress(b"".join(chat()))
    for pieces in ([bytes([byte]) for byte in whole], list(map(gzip.compress, chat()))):
        server.play(Answer(pieces, 200, packed))
        assert (await ask(server.connect())).message.text == "ok"
    server.play(Answer([gzip.compress(b'{"error":"Wrong key"}')], 401, packed))
    with pytest.raises(ProviderError, match="HTTP 401: Wrong key"):
        await ask(server.connect())
    server.play(Answer([gzip.compress(b"unlabelled")], 401))
    with pytest.raises(ProviderError, match="HTTP 401: a body that is not text"):
        await ask(server.connect())
    server.play(Answer([b"\x8b\x02"], 200, {"content-encoding": "br"}))
    with pytest.raises(ProviderError, match="compressed with br"):
        await ask(server.connect())


async def test_a_dead_proxy_is_blamed_and_not_the_models_server(dead_url, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", dead_url.replace("//", "//me:secret@"))
    with pytest.raises(ProviderError) as caught:
        await ask(connect("chat/m", base_url="https://model.invalid/v1"))
    wanted = (
        f"through the proxy {dead_url[7:]} of HTTPS_PROXY (connection refused): check the proxy"
    )
    assert wanted in str(caught.value) and "secret" not in str(caught.value)


@pytest.mark.parametrize("status", [407, 502])
async def test_a_proxys_own_refusal_is_not_taken_for_the_servers(status, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    server.play(Answer([b"<html>No</html>"], status))
    with pytest.raises(ProviderError, match=rf"the proxy \S+ of http_proxy \(HTTP {status}\)"):
        await ask(connect("chat/m", base_url="http://model.invalid/v1"))


def test_reasoning_before_a_lone_tag_is_not_printed_as_the_answer(treadle, model):
    model.play(["Let me ", "think.\n</th", "ink>\n\nFour."])
    assert treadle("-p", "Two and two?").stdout == "Four.\n"


@pytest.mark.parametrize(
    "entry", ["a.invalid:443", "x b.invalid .invalid:443", "https://a.invalid"]
)
def test_no_proxy_may_name_the_port_that_the_url_implies(entry, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", entry)
    assert proxy_for(urlsplit("https://a.invalid/v1")) is None
    assert proxy_for(urlsplit("https://c.example/v1")) is not None


async def test_mistrals_window_is_read_from_its_list(server):
    server.pages["/models"] = {"data": [{"id": "m", "max_context_length": 262_144}]}
    assert (await server.connect("mistral").info()).context_window == 262_144


async def requests_until_it_fails(server, *answers):
    circle = itertools.cycle(answers)
    server.play(lambda request: next(circle))
    server.requests.clear()
    provider = server.connect("mine", "claude-opus-5-5", type="anthropic")
    with pytest.raises(ProviderError):
        await ask(provider, *gallery(*map(picture, (11, 12))), tools=[READ], cache_key="k")
    return len(server.requests)


async def test_retries_and_the_search_for_another_form_add_up_and_do_not_multiply(server):
    search = await requests_until_it_fails(server, MUTE)
    assert search <= 16
    # The first try, four retries, and once each of the three ways to leave out images.
    assert await requests_until_it_fails(server, failure(500)) == 8
    for rejections in (5, 9):
        count = await requests_until_it_fails(server, *[MUTE] * rejections, failure(503))
        assert count <= search + 2 * 4


@pytest.mark.parametrize("period", [3, 4, 5])
async def test_a_search_that_overloads_interrupt_still_finds_the_field(period, server):
    picky = refusing(chat(), b'"seed"')
    server.play(lambda r: picky(r) if len(server.requests) % period else failure(503))
    settings = ModelSettings(temperature=1, top_p=1, seed=1)
    await ask(server.connect("mine"), settings=settings)
    assert {"temperature", "top_p", "seed"} & server.bodies[-1].keys() == {"temperature", "top_p"}
