"""Any stored history is valid for any provider."""

import asyncio
import json
import random
import re

import msgspec
import pytest

from tests.llm import strict
from tests.llm.loopback import PROTOCOLS, READ, Heard, Server, ask
from tests.llm.replies import STREAMS
from treadle.llm import (
    Conversation,
    File,
    Image,
    Message,
    Opaque,
    Text,
    Thinking,
    ToolResult,
    ToolSpec,
    ToolUse,
)
from treadle.llm.history import INTERRUPTED

TARGETS = [*PROTOCOLS, "mistral", "groq", "deepseek", "kimi", "glm"]
MODELS = {"anthropic": "claude-haiku-4-5", "gemini": "gemini-4-neon", "responses": "gpt-6-luna"}
MODELS |= {"kimi": "kimi-k3", "glm": "glm-5.3"}
PICTURE = Image("image/png", "aGVsbG8=")
UNSENDABLE = [Image("image/tiff", "AA=="), Image("image/png", ""), File("audio/ogg", "AA==")]
TEXTS = ["", " ", "\n", "hello", "größe 東京 \U0001f600", 'a "quote" \\ \u2028', "\udcff"]
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}}}
TOOLS = [
    READ,
    READ,
    ToolSpec("cart.add größe", "", {}),
    ToolSpec("9" * 90, "Long.", {"anyOf": [READ.parameters, {"properties": {"n": {"const": 1}}}]}),
    ToolSpec(
        "walk", "Recursive.", {"$schema": "x", "$ref": "#/$defs/Node", "$defs": {"Node": NODE}}
    ),
]


def provider_for(server, target):
    """Under a name of its own, a protocol has no vendor's catalogue to load."""
    config = {"max_retries": 0, "context_window": 99_999}
    if target in PROTOCOLS:
        return server.connect(f"my-{target}", MODELS.get(target, "m"), type=target, **config)
    return server.connect(target, MODELS.get(target, "m"), **config)


def stream_of(target):
    return STREAMS.get(target, STREAMS["chat"])


@pytest.fixture(scope="module")
def written():
    """Assistant messages as the adapters really make them, with each vendor's own data."""

    async def write(server):
        chance, messages = random.Random(1), []
        for number in range(160):
            target = TARGETS[number % len(TARGETS)]
            ids = ["fn.stat:0", "fn.stat:0", "", f"id{number}", "abcDEF123"]
            names = ["read", "", "multi.tool use"]
            calls = [
                (chance.choice(ids), chance.choice(names), chance.choice(['{"path":"a"}', "{}"]))
                for _ in range(chance.choice([0, 1, 1, 3]))
            ]
            text, thinking = chance.choice(TEXTS[:-1]), chance.choice(["", "Hm."])
            signature = f"{target}{number}".ljust(16, "A")
            server.play(stream_of(target)(text, calls, thinking, signature))
            messages.append((await ask(provider_for(server, target))).message)
        return messages

    with Server() as server:
        return asyncio.run(write(server))


def damaged_history(chance, written):
    messages = []
    for _ in range(chance.randrange(8)):
        calls = []
        if chance.random() < 0.75:
            message = chance.choice(written)
            if chance.random() < 0.15:
                message = message.without_thinking()
            elif chance.random() < 0.15:  # cancelled midway
                message = msgspec.structs.replace(message, blocks=message.blocks[:1])
            elif chance.random() < 0.15:
                odd = ToolUse("x" * 99 + "!", "read", {}, malformed='{"pa', cut_off=True)
                blocks = [Thinking("?"), Opaque({"type": "alien"}), PICTURE, odd, odd]
                message = Message("assistant", chance.sample(blocks, 3))
            messages.append(message)
            calls = [call.id for call in message.calls]
        ids = [each for each in [*calls, *calls[:1], "stray"] if chance.random() < 0.7]
        blocks = [
            ToolResult(each, chance.choice(TEXTS), chance.random() < 0.3, (PICTURE,) * (i % 2))
            for i, each in enumerate(ids)
        ]
        extras = [*map(Text, TEXTS), PICTURE, *UNSENDABLE]
        blocks += chance.sample(extras, chance.randrange(3))
        chance.shuffle(blocks)
        cut = chance.randrange(len(blocks) + 1)
        parts = chance.choice([[blocks], [blocks], [blocks[:cut], blocks[cut:]], []])
        messages += [Message("user", part) for part in parts]
    if messages and any(block in UNSENDABLE for block in messages[-1].blocks):
        messages.append(Message.user("Never mind."))  # in the last message, it would be refused
    return messages


def random_fields(chance):
    return {
        "system": chance.choice(["", " ", "Be brief."]),
        "tools": chance.choice([[], TOOLS]),
        "effort": chance.choice([None, "none", "minimal", "medium", "xhigh", "max"]),
        "max_output_tokens": chance.choice([None, 1, 1200, 9000]),
    }


@pytest.mark.parametrize("target", TARGETS)
async def test_no_damaged_or_mixed_history_is_rejected(target, server, written):
    chance, provider = random.Random(target), provider_for(server, target)
    server.play(strict.strictly(getattr(strict, target), stream_of(target)()))
    for number in range(1, 121):
        history, heard = damaged_history(chance, written) or [Message("user", ())], Heard()
        stored = Conversation(messages=history).to_json()
        await ask(provider, *history, heard=heard, **random_fields(chance))
        assert len(server.requests) == number, heard  # not even a rejection that was remedied
        assert Conversation.from_json(stored).messages == history


@pytest.mark.parametrize("target", TARGETS)
async def test_encoding_a_history_bit_by_bit_equals_encoding_it_afresh(target, server, written):
    chance, provider = random.Random(target), provider_for(server, target)
    server.play(stream_of(target)())
    history = []
    for _ in range(50):
        if chance.random() < 0.2:  # rewound, or edited in the middle, under the same key
            at = chance.randrange(len(history) + 1)
            history[at : at + chance.choice([1, 99])] = []
        history += damaged_history(chance, written)[:3] or [Message.user("More.")]
        if any(block in UNSENDABLE for block in history[-1].blocks):
            history.append(Message.user("Never mind."))
        await ask(provider, *history, cache_key="key")
        await ask(provider_for(server, target), *history, cache_key="key")
        assert server.requests[-1].content == server.requests[-2].content


def sdk_check(target):
    """A function that raises if a body does not fit the vendor's own types."""
    import pydantic

    if target == "gemini":
        from google.genai import types

        def check(body):
            models = {
                "contents": types.Content,
                "tools": types.Tool,
                "toolConfig": types.ToolConfig,
            }
            models |= {
                "systemInstruction": types.Content,
                "generationConfig": types.GenerationConfig,
            }
            for key, value in body.items():
                for item in value if isinstance(value, list) else [value]:
                    models[key].model_validate_json(json.dumps(item))

        return check
    if target == "ollama":
        from ollama._types import ChatRequest

        return ChatRequest.model_validate
    if target == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as Params
    elif target == "responses":
        from openai.types.responses.response_create_params import (
            ResponseCreateParamsStreaming as Params,
        )
    else:
        from openai.types.chat.completion_create_params import (
            CompletionCreateParamsStreaming as Params,
        )
    adapter = pydantic.TypeAdapter(Params)

    def check(body):
        for message in body.get("messages", ()):
            message.pop("reasoning_content", None)  # sent only to a server that wrote it
        assert unrolled(adapter.validate_python(body)) == body  # so no field was unknown

    return check


def unrolled(value):
    """pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: unrolled(item) for key, item in value.items()}
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return value
    return [unrolled(item) for item in value]


@pytest.mark.parametrize("target", PROTOCOLS)
async def test_bodies_fit_the_official_sdks_types(target, server, written):
    chance, check = random.Random(target), sdk_check(target)
    server.play(stream_of(target)())
    providers = [provider_for(server, target)]
    if target == "anthropic":
        providers += [server.connect("a", "claude-sonnet-5-6", type=target)]
    for _ in range(30):
        history = damaged_history(chance, written)
        await ask(chance.choice(providers), *history, cache_key="k", **random_fields(chance))
        check(server.bodies[-1])
    with pytest.raises(Exception, match=r"validation error|KeyError|model"):
        check(server.bodies[-1] | {"model": [], "contents": [{"parts": 1}]})


@pytest.mark.parametrize("target", PROTOCOLS)
async def test_an_interrupted_call_is_reported_and_a_finished_one_kept(target, server):
    calls = [ToolUse("call_a", "bash", {"command": "echo a"}), ToolUse("call_b", "bash", {})]
    history = [Message.user("Go"), Message("assistant", calls)]
    history += [Message("user", [ToolResult("call_a", "finished-a")]), Message.user("next")]
    server.play(strict.strictly(getattr(strict, target), stream_of(target)()))
    await ask(provider_for(server, target), *history)
    sent = server.requests[0].content.decode()
    assert sent.index("finished-a") < sent.index(INTERRUPTED) < sent.index("next")


async def test_repeated_ids_go_back_unchanged_to_their_model_and_unique_to_another(server):
    first, history = provider_for(server, "chat"), [Message.user("Go")]
    server.play(STREAMS["chat"]("", [("fn.stat:0", "read", "{}")]))
    for _ in range(2):
        message = (await ask(first, *history)).message
        history += [message, Message("user", [ToolResult(message.calls[0].id, "x")])]
    assert history[1].calls[0].id != history[3].calls[0].id
    await ask(first, *history)
    assert server.requests[-1].content.count(b'"fn.stat:0"') == 4
    server.play(strict.strictly(strict.anthropic, STREAMS["anthropic"]()))
    await ask(provider_for(server, "anthropic"), *history)
    assert b"fn.stat" not in server.requests[-1].content


@pytest.mark.parametrize("target", ["anthropic", "responses", "gemini"])
async def test_signatures_survive_storage_and_reach_only_their_own_model(target, server):
    provider = provider_for(server, target)
    server.play(STREAMS[target]("", [("id1", "read", "{}")], "Hm.", "SIGNATURE"))
    message = (await ask(provider)).message
    history = [Message.user("Go"), message, Message("user", [ToolResult(message.calls[0].id, "x")])]
    history = Conversation.from_json(Conversation(messages=history).to_json()).messages
    await ask(provider, *history)
    assert b'"SIGNATURE"' in server.requests[-1].content
    await ask(server.connect(f"my-{target}", "another", type=target), *history)
    assert b"SIGNATURE" not in server.requests[-1].content


@pytest.mark.parametrize("target", PROTOCOLS)
async def test_a_tool_whose_name_no_vendor_takes_is_called_by_its_real_name(target, server):
    provider, tool = provider_for(server, target), ToolSpec("cart.add größe", "", {})

    def call_it(request):
        name = re.search(r'"name":"([^"]+)"', request.content.decode())[1]
        return STREAMS[target]("", [("id1", name, "{}")])

    server.play(strict.strictly(getattr(strict, target), call_it))
    assert (await ask(provider, tools=[tool])).message.calls[0].name == tool.name
