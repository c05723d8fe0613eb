"""Real traffic of each vendor, replayed. `expect` is what the vendor's own SDK made of it."""

import json
import random

import pytest

from tests.llm.loopback import Answer, Heard, ask
from tests.support.programs import SHARED
from treadle.llm import Message, ProviderError, Thinking, ToolResult

RECORDINGS = sorted((SHARED / "recordings").glob("*/*.json"))
PROVIDERS = {
    "anthropic-messages": "anthropic",
    "openai-chat": "chat",
    "openai-responses": "responses",
}
CUT = {"length", "max_tokens", "max_output_tokens", "MAX_TOKENS"}


def counts(usage):
    """The whole prompt, its cached part and the output, from any vendor's names."""

    def total(*names):
        return sum(usage.get(name) or 0 for name in names)

    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    cached = total("cache_read_input_tokens", "cachedContentTokenCount")
    prompt = total("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    prompt += total("prompt_tokens", "promptTokenCount", "toolUsePromptTokenCount")
    output = total("output_tokens", "completion_tokens", "candidatesTokenCount")
    return (
        prompt + total("prompt_eval_count"),
        cached + (details.get("cached_tokens") or 0),
        output + total("thoughtsTokenCount", "eval_count"),
    )


def error_kind(path, recording):
    name, status = path.name, recording["status"]
    if status == 429:
        return "rate_limit"
    if "context_" in name or "context length" in recording["body"]:
        return "overflow"
    return "auth" if status == 401 or "API key" in recording["body"] else "bad_request"


def split(data, seed):
    cuts = sorted(random.Random(seed).sample(range(len(data)), min(len(data), 150)))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
async def test_a_recording_replays_to_what_the_sdk_saw_however_it_is_split(path, server):
    recording = json.loads(path.read_text())
    expect, data = recording["expect"], recording["body"].encode()
    name = PROVIDERS.get(path.parent.name, path.parent.name)
    provider = server.connect("recorded", type=name, max_retries=0)
    for pieces in ([data], split(data, path.name)):
        headers = {"content-type": recording["content_type"]}
        server.play(Answer(pieces, recording["status"], headers))
        heard = Heard()
        if expect["error"]:
            with pytest.raises(ProviderError) as caught:
                await ask(provider, heard=heard)
            assert caught.value.kind == error_kind(path, recording)
            assert "\n" not in str(caught.value) and '{"error' not in str(caught.value)
        else:
            reply = await ask(provider, heard=heard)
            check_reply(reply, heard, expect)
        text, thinking = expected_words(expect)
        assert (heard.text, heard.thinking) == (text, thinking)
    if not expect["error"]:
        results = [ToolResult(call.id, "fine") for call in reply.message.calls]
        stored = Message("user", results)
        await ask(provider, Message.user("Hi"), reply.message, stored)
        sent = server.requests[-1].content.decode()
        assert all(call.wire_id in sent for call in reply.message.calls if call.wire_id)


def expected_words(expect):
    text = (expect.get("text") or "") + (expect.get("refusal") or "")
    thought, closed, answer = text.partition("</think>")  # an SDK leaves Qwen3's in the text
    return (answer.lstrip(), thought) if closed else (text, expect.get("thinking") or "")


def check_reply(reply, heard, expect):
    message = reply.message
    thinking = "".join(block.text for block in message.blocks if isinstance(block, Thinking))
    assert (message.text, thinking) == expected_words(expect)
    for call, wanted in zip(message.calls, expect["tool_calls"], strict=True):
        assert (call.name, call.input) == (wanted["name"], wanted["arguments"] or {})
        assert wanted["id"] in (None, call.wire_id)
        assert call.cut_off == (wanted["arguments"] is None and wanted["raw_arguments"] != "null")
    usage = reply.usage
    normalised = usage.prompt_tokens, usage.cache_read_tokens, usage.output_tokens
    assert normalised == counts(expect["usage"] or {})
    if expect.get("refusal"):
        assert reply.stop == "refusal"
    elif expect["stop_reason"] in CUT or any(call.cut_off for call in message.calls):
        assert reply.stop == "output_tokens"
    else:
        assert reply.stop == ("tool_use" if message.calls else "end")
