"""Errors by kind, retries, remedies and fallbacks."""

import asyncio
import time
from email.utils import formatdate

import pytest

from tests.llm import replies
from tests.llm.loopback import KEY, READ, Answer, Heard, Server, ask, document, failure, sse
from tests.llm.replies import chat
from treadle.llm import Fallback, Image, Message, ProviderError, connect, fallback


async def error_from(provider, *messages, **fields):
    with pytest.raises(ProviderError) as caught:
        await ask(provider, *messages, **fields)
    return caught.value


@pytest.mark.parametrize(
    "words",
    [
        "prompt is too long: 9 tokens > 8 maximum",
        "prompt too long; exceeded max context length by 3 tokens",
        "Your input exceeds the context window of this model",
        "This model's maximum context length is 4096 tokens",
        "The prompt (9) is longer than the maximum model length of 8",
        "the request exceeds the available context size",
        "Context size has been exceeded.",
        "the input length exceeds the context length",
        "the prompt is longer than the context length currently available",
        "Please reduce the length of the messages or completion.",
        "Prompt contains 9 tokens, too large for model with 8 maximum context length",
        "This model's maximum prompt length is 8 but the request contains 9 tokens",
        "`inputs` tokens + `max_new_tokens` must be <= 8193",
        "The number of tokens to keep is greater than the context length",
        "input length and `max_tokens` exceed context limit: 9 + 9 > 10",
    ],
)
async def test_every_wording_of_overflow_is_one_kind_and_is_not_retried(words, server):
    provider = server.connect()
    for answer in (failure(400, words), failure(500, words), sse({"error": {"message": words}})):
        server.play(answer)
        assert (await error_from(provider)).kind == "overflow"
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("answer", "kind", "tries"),
    [
        (
            failure(429, "Limit 6000 tokens per minute: reduce the length of the messages"),
            "rate_limit",
            5,
        ),
        (failure(429, "Request too large for m on tokens per min"), "overflow", 1),
        (document({"error": {"message": "x", "code": "insufficient_quota"}}, 429), "quota", 1),
        (failure(400, "Your credit balance is too low"), "quota", 1),
        (failure(402), "quota", 1),
        (failure(401), "auth", 1),
        (failure(400), "bad_request", 1),
        (failure(400, x_should_retry="true"), "bad_request", 3),
        (failure(408), "overload", 5),
        (failure(529), "overload", 5),
        (failure(500, x_should_retry="false"), "overload", 1),
        (failure(500, "image input is not supported"), "bad_request", 1),
        (Answer([b"<html><h1>Bad gateway</h1></html>"], 502), "overload", 5),
        (sse({"error": {"type": "overloaded_error", "message": "Overloaded"}}), "overload", 5),
        (
            sse({"error": {"code": "tool_use_failed", "message": "invalid api key"}}),
            "bad_request",
            3,
        ),
    ],
)
async def test_only_what_may_pass_is_retried_and_only_a_few_times(
    answer, kind, tries, server, heard
):
    server.play(answer)
    plain = server.connect(extra_body={"stream_options": None})  # nothing optional to do without
    error = await error_from(plain, heard=heard)
    assert (error.kind, len(server.requests), len(heard.notices("retry"))) == (
        kind,
        tries,
        tries - 1,
    )
    assert "<" not in str(error)


@pytest.mark.parametrize(
    "answer",
    [
        lambda: failure(429, retry_after="90"),
        lambda: failure(503, retry_after="1", retry_after_ms="90000"),
        lambda: failure(429, retry_after=formatdate(time.time() + 100, usegmt=True)),
        lambda: document({"error": {"message": "x", "details": [{"retryDelay": "90s"}]}}, 429),
    ],
    ids=["seconds", "milliseconds", "date", "body"],
)
async def test_the_servers_wait_is_shown_and_can_be_cancelled(answer, server):
    server.play(answer(), chat())
    notices = asyncio.Queue()
    task = asyncio.create_task(ask(server.connect(), heard=notices.put))
    notice = await notices.get()
    assert notice.kind == "retry" and 60 < float(notice.text.split()[-2]) <= 100
    await asyncio.sleep(0.05)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert len(server.requests) == 1


async def test_a_wait_of_days_is_a_spent_quota_and_fails_at_once(server):
    server.play(failure(429, "slow down", retry_after="500000"))
    error = await error_from(server.connect())
    assert (error.kind, len(server.requests)) == ("quota", 1)
    assert str(error) == "chat/m is out of quota (HTTP 429: slow down); try again in 6 days"


async def test_a_wrong_key_is_one_line_that_names_its_variable_and_not_the_key(server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    server.play(failure(401, f"Incorrect API key\n\x1b[31mprovided: {KEY}."))
    error = await error_from(server.connect(api_key=None, api_key_env="MY_KEY"))
    wanted = "chat/m refused access (HTTP 401: Incorrect API key provided: ***): check MY_KEY"
    assert str(error) == wanted


async def test_an_unknown_model_says_how_to_get_it(server):
    server.play(document({"error": "model 'm' not found"}, 404))
    assert "run `ollama pull m`" in str(await error_from(server.connect("ollama")))


async def test_an_unreachable_server_is_tried_twice_and_named_without_its_password(dead_url, heard):
    provider = connect("chat/m", base_url=dead_url.replace("//", "//me:secret@") + "/v1?key=secret")
    error = await error_from(provider, heard=heard)
    assert (error.kind, len(heard)) == ("connection", 1)
    assert str(error).startswith(f"cannot reach {dead_url}/v1 (connection refused): check that")


@pytest.mark.parametrize(
    "answer",
    [
        Answer([b"<html>Welcome</html>"], headers={"content-type": "text/html"}),
        Answer([], 307, {"location": "/elsewhere"}),
    ],
)
async def test_an_address_that_is_no_model_server_says_so(answer, server):
    server.play(answer)
    assert "check base_url" in str(await error_from(server.connect()))
    assert len(server.requests) == 1


def rejecting(fragment, words, answer, status=400):
    return lambda request: failure(status, words) if fragment in request.content else answer


@pytest.mark.parametrize(
    ("protocol", "words"),
    [
        ("anthropic", "messages.1.content.0: Invalid `signature` in `thinking` block"),
        ("anthropic", "The block is bound to a different conversation"),
        ("responses", "The encrypted content could not be verified"),
        ("gemini", "Corrupted thought signature"),
    ],
)
async def test_rejected_reasoning_is_stripped_once_and_later_reasoning_kept(
    protocol, words, server
):
    provider, stream = server.connect("mine", type=protocol), replies.STREAMS[protocol]
    server.play(stream("one", thinking="Hm.", signature="OLD"))
    history = [Message.user("1"), (await ask(provider)).message, Message.user("2")]
    server.play(rejecting(b"OLD", words, stream("two", thinking="Hm.", signature="NEW")))
    history += [(await ask(provider, *history, cache_key="k")).message, Message.user("3")]
    await ask(provider, *history, cache_key="k")
    assert len(server.requests) == 4 and b"NEW" in server.requests[-1].content


@pytest.mark.parametrize("status", [400, 500])
async def test_a_rejected_image_becomes_a_note_for_the_rest_of_the_conversation(
    status, server, heard
):
    server.play(rejecting(b"QkFE", "Failed to load image", chat(), status))
    provider, history = server.connect(), [Message("user", [Image("image/png", "QkFE")])]
    history += [(await ask(provider, *history, heard=heard, cache_key="k")).message]
    await ask(provider, *history, Message("user", [Image("image/png", "R09PRA==")]), cache_key="k")
    assert "without images" in heard.notices("retry")[0] and len(server.requests) == 3
    assert b"left out" in server.requests[2].content and b"R09PRA==" in server.requests[2].content


async def test_a_new_context_under_the_same_key_gets_its_images_through(server):
    server.play(rejecting(b"QkFE", "Failed to load image", chat()))
    provider = server.connect()
    for data in ("QkFE", "R09PRA=="):
        await ask(provider, Message("user", [Image("image/png", data)]), cache_key="k")
    assert b"R09PRA==" in server.requests[-1].content


async def test_a_remedy_that_does_not_help_ends_in_the_error_and_is_not_kept(server):
    provider, picture = server.connect(), Message("user", [Image("image/png", "QQ==")])
    server.play(failure(400, "bad image signature"))
    assert (await error_from(provider, picture, cache_key="k")).kind == "bad_request"
    server.play(chat())
    await ask(provider, picture, cache_key="k")
    assert b"left out" in server.requests[-2].content and b"QQ==" in server.requests[-1].content


@pytest.mark.parametrize(
    ("protocol", "fragment", "words", "then"),
    [
        ("chat", b"stream_options", "Unknown parameter: stream_options", b"xhigh"),
        ("chat", b"max_tokens", "Unsupported parameter: 'max_tokens'", b"max_completion_tokens"),
        ("chat", b"reasoning_effort", "Model does not support reasoning_effort", b"max_tokens"),
        ("anthropic", b"xhigh", "This model does not support effort level 'xhigh'", b'"high"'),
        ("anthropic", b"9000", "max_tokens: 9000 > 8192, which is the maximum allowed", b"8192"),
        ("responses", b"summary", "Must be verified to generate reasoning summaries", b"xhigh"),
        ("ollama", b"think", '"claude-opus-5-6" does not support thinking', b"num_predict"),
    ],
)
async def test_an_option_that_a_server_refuses_is_adjusted_and_remembered(
    protocol, fragment, words, then, server
):
    server.play(rejecting(fragment, words, replies.STREAMS[protocol]()))
    provider = server.connect("mine", "claude-opus-5-6", type=protocol)
    fields = {"effort": "xhigh", "max_output_tokens": 9000, "tools": [READ]}
    await asyncio.gather(*(ask(provider, **fields) for _ in range(5)))
    count = len(server.requests)
    await ask(provider, **fields)
    assert len(server.requests) == count + 1 and then in server.requests[-1].content


@pytest.fixture
def spare():
    with Server() as server:
        server.play(chat("spare"))
        yield server


async def test_a_failed_model_rests_and_is_then_tried_again(server, spare, heard, monkeypatch):
    first = server.connect(model="first", max_retries=0, context_window=1000)
    chain = Fallback([first, spare.connect(model="second", context_window=2000)])
    server.play([*chat("half")[:1], *sse({"error": "boom"})], chat("back"))
    reply = await ask(chain, heard=heard)
    assert (reply.message.origin, heard.text) == ("chat/second", "spare")
    assert "Falling back to chat/second" in heard.notices("retry")[0]
    assert (await ask(chain)).message.text == "spare" and len(server.requests) == 1
    assert (await chain.info()).context_window == 2000
    later = time.monotonic() + fallback.SHORT_COOLDOWN + 1
    monkeypatch.setattr(fallback, "monotonic", lambda: later)
    assert (await ask(chain)).message.text == "back"


@pytest.mark.parametrize("words", ["prompt is too long", "malformed request"])
async def test_the_requests_own_fault_does_not_fall_back(words, server, spare):
    server.play(failure(400, words))
    await error_from(Fallback([server.connect(), spare.connect()]))
    assert not spare.requests


async def test_when_all_models_rest_they_are_still_tried(server, spare):
    server.play(failure(401), chat("back"))
    spare.play(failure(404))
    chain, heard = Fallback([server.connect(), spare.connect()]), Heard()
    assert (await error_from(chain, heard=heard)).status == 404 and len(heard) == 1
    assert (await ask(chain)).message.text == "back"
