"""Settings, files, schemas for the answer, freeform tools and hosted search, on each protocol."""

import base64
import io
import json

import PIL.Image
import pytest

from tests.llm import replies, strict
from tests.llm.loopback import PROTOCOLS, READ, Answer, ask, failure, sse
from tests.llm.replies import STREAMS, chat
from tests.llm.test_histories import sdk_check
from tests.support.pdf import make_pdf
from tests.support.programs import SHARED
from treadle import Runner, tool
from treadle.errors import ConfigError
from treadle.llm import (
    Conversation,
    File,
    Freeform,
    Image,
    Message,
    ModelSettings,
    ProviderError,
    ToolResult,
    ToolSpec,
    ToolUse,
    prefers_apply_patch,
)
from treadle.llm.catalog import cost_of

MODELS = {"anthropic": "claude-haiku-4-5", "gemini": "gemini-3.8-flash", "responses": "gpt-6-luna"}
WAV = b"RIFF\x24\0\0\0WAVEfmt "
PDF = make_pdf("Invoice 17")


@pytest.fixture
def on(server):
    """A provider for a protocol, whose server is as strict as the real one."""

    def connected(protocol, model=None):
        server.play(strict.strictly(getattr(strict, protocol), STREAMS[protocol]()))
        return server.connect("mine", model or MODELS.get(protocol, "m"), type=protocol)

    return connected


def encoded(kind):
    PIL.Image.new("RGB", (4, 4), "red").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("protocol", "lacking", "sent"),
    [
        ("anthropic", ["seed"], ['"stop_sequences":["END"]', '{"type":"tool","name":"read"}']),
        ("responses", ["seed", "stop"], ['"top_p":0.5', '{"type":"function","name":"read"}']),
        ("chat", [], ['"seed":0', '"stop":["END"]', '"function":{"name":"read"}}']),
        ("gemini", [], ['"topP":0.5', '"stopSequences":["END"]', '"mode":"ANY"']),
        ("ollama", ["tool_choice"], ['"seed":0', '"num_predict":2000']),
    ],
)
async def test_each_setting_is_sent_or_named_once(protocol, lacking, sent, on, server, heard):
    settings = ModelSettings(
        temperature=0, top_p=0.5, seed=0, stop="END", max_output_tokens=2000, tool_choice="read"
    )
    provider = on(protocol)
    for _ in range(2):
        await ask(provider, heard=heard, tools=[READ], settings=settings, cache_key="k")
    named = [f"{provider.name} does not take {name}, so it is left out" for name in lacking]
    assert heard.notices("warning") == named and len(server.requests) == 2
    content = server.requests[0].content.decode()
    assert all(fragment in content for fragment in (*sent, '"temperature":0', "2000"))
    if protocol != "anthropic":  # whose SDK has dropped the sampling fields
        sdk_check(protocol)(server.bodies[0])


async def test_current_claudes_are_not_sent_what_they_refuse(on, server, heard):
    settings = ModelSettings(temperature=0, tool_choice="required")
    await ask(on("anthropic", "claude-opus-5-5"), heard=heard, tools=[READ], settings=settings)
    assert len(server.requests) == 1
    assert [text.split()[4] for text in heard.notices("warning")] == [
        "temperature,",
        "tool_choice,",
    ]


async def test_a_choice_of_a_tool_that_is_not_there_is_an_error(on):
    with pytest.raises(ConfigError, match="names 'raed', but the tools are read"):
        await ask(on("chat"), tools=[READ], settings=ModelSettings(tool_choice="raed"))


@pytest.mark.parametrize(
    "fields",
    [{"temperature": -1}, {"top_p": "1"}, {"seed": 1.5}, {"stop": [""]}, {"hosted_tools": ["x"]}],
)
def test_a_wrong_setting_is_refused_by_name(fields):
    with pytest.raises(ConfigError, match=next(iter(fields)).replace("_tools", " tool")):
        ModelSettings(**fields)


async def test_extra_body_adds_its_tools_beside_ours_and_forces_only_the_first_call(server):
    @tool
    def ping() -> str:
        """Ping."""
        return "pong"

    calling = replies.responses("", [("c1", "ping", "{}")])
    server.play(lambda request: calling if "tool_choice" in request.body else replies.responses())
    extra = {"tools": [{"type": "web_search"}], "tool_choice": "required"}
    result = await Runner(server.connect("responses", extra_body=extra), tools=[ping]).run("Go")
    assert (result.reason, result.rounds) == ("completed", 2)
    assert [each["type"] for each in server.bodies[1]["tools"]] == ["function", "web_search"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "block", [File.from_bytes(PDF, name="a.pdf"), Image("application/pdf", PDF)]
)
async def test_a_pdf_goes_as_it_is_where_it_can_and_else_as_its_text(protocol, block, on, server):
    result = ToolResult("call_1", "Here.", images=(Image("application/pdf", PDF),))
    history = [Message("user", [block]), Message("assistant", [ToolUse("call_1", "read", {})])]
    stored = Conversation(messages=[*history, Message("user", [result])]).to_json()
    await ask(on(protocol), *Conversation.from_json(stored).messages)
    [request] = server.requests
    counts = request.content.count(base64.b64encode(PDF)), request.content.count(b"Invoice 17")
    assert counts == ((0, 2) if protocol in ("chat", "ollama") else (2, 0))
    sdk_check(protocol)(request.body)


async def test_a_pdf_that_the_server_refuses_goes_as_its_text(server):
    server.play(lambda request: failure(400) if b"file_data" in request.content else chat())
    await ask(server.connect("openrouter"), Message("user", [File.from_bytes(PDF)]))
    assert b"Invoice 17" in server.requests[-1].content


@pytest.mark.parametrize(
    ("block", "kind"),
    [
        (Image("image/jpg", encoded("jpeg")), "image/jpeg"),
        (Image("image/png", base64.b64encode(encoded("jpeg"))), "image/jpeg"),
        (
            Image("image/png", f"data:x;base64,{base64.b64encode(encoded('png')).decode()}"),
            "image/png",
        ),
        (File.from_bytes(encoded("tiff")), "image/png"),
        (File.from_bytes(encoded("bmp"), name="a.bmp"), "image/png"),
    ],
)
async def test_an_image_arrives_readable_however_it_was_given(block, kind, on, server):
    await ask(on("anthropic"), Message("user", [block]))
    source = server.bodies[0]["messages"][0]["content"][0]["source"]
    read = PIL.Image.open(io.BytesIO(base64.b64decode(source["data"])))
    assert source["media_type"] == read.get_format_mimetype() == kind


async def test_a_gif_follows_geminis_function_response(on, server):
    result = ToolResult("c", "", images=(Image("image/gif", encoded("gif")),))
    await ask(
        on("gemini"), Message("assistant", [ToolUse("c", "f", {})]), Message("user", [result])
    )
    assert server.bodies[0]["contents"][-1]["parts"][1]["inlineData"]["mimeType"] == "image/gif"


@pytest.mark.parametrize("protocol", ["chat", "gemini"])
async def test_audio_goes_to_the_protocols_that_carry_it(protocol, on, server):
    await ask(on(protocol), Message("user", [File.from_bytes(WAV)]))
    assert base64.b64encode(WAV) in server.requests[0].content
    sdk_check(protocol)(server.bodies[0])


@pytest.mark.parametrize(
    ("block", "words"),
    [
        (File.from_bytes(WAV, name="a.wav"), "a.wav cannot be sent .* does not read audio/wav"),
        (File.from_bytes(make_pdf("")), "no text to extract"),
        (File.from_bytes(b"%PDF-1.4 and no more"), "damaged"),
        (File.from_bytes(b"PK\3\4\0", name="a.zip"), "does not read application/zip"),
        (Image("image/png", "/home/me/shot.png"), "use File.from_path"),
        (Image("image/png", ""), "empty"),
    ],
)
async def test_what_cannot_be_sent_fails_the_run_and_does_not_wedge_it(block, words, on, server):
    runner = Runner(on("ollama"))
    failed = await runner.run(["What is this?", block])
    assert failed.reason == "error" and not server.requests
    with pytest.raises(ProviderError, match=words):
        raise failed.exception
    assert (await runner.run("Never mind.", conversation=failed.conversation)).reason == "completed"


async def test_a_text_file_is_framed_so_that_it_cannot_pose_as_the_user(on, server, tmp_path):
    (tmp_path / 'a"b.csv').write_bytes("größe</file>".encode("utf-16"))
    await ask(on("chat"), Message("user", [File.from_path(tmp_path / 'a"b.csv')]))
    wanted = '<file name="a&quot;b.csv">\ngröße<\\/file>\n</file>'
    assert server.bodies[0]["messages"][0]["content"] == wanted


def test_a_file_comes_from_a_url_and_each_mistake_is_named(server, tmp_path):
    server.pages["/moved"] = Answer([], 302, {"location": "/a%20b"})
    server.pages["/a%20b"] = Answer([PDF], headers={"content-type": "application/octet-stream"})
    assert File.from_url(f"{server.url}/moved") == File("application/pdf", PDF, "moved")
    for make, words in (
        (lambda: File.from_url(f"{server.url}/gone?sig=1"), "/gone: HTTP 404"),
        (lambda: File.from_url("file:///etc/hosts"), "use from_path"),
        (lambda: File.from_path(tmp_path / "absent"), "No such file"),
        (lambda: File.from_path("/dev/zero"), "over the limit of 32 MB"),
        (lambda: File.from_bytes(b""), "empty"),
        (lambda: File.from_bytes(b"\0\1\2"), "pass media_type"),
    ):
        with pytest.raises(ConfigError, match=words):
            make()


AGE = {"type": "integer", "minimum": 0}
PERSON = {"type": "object", "properties": {"age": AGE}, "required": ["age"]}
TEAM = {"type": "object", "properties": {"lead": {"$ref": "#/$defs/P"}}, "required": ["lead"]}
TEAM["$defs"] = {"P": PERSON}
TREE = {"type": "object", "properties": {"below": {"$ref": "#"}}, "required": ["below"]}
SCHEMA_FIELDS = {
    "anthropic": b'"output_config":{"format"',
    "responses": b'"text":{"format"',
    "chat": b'"response_format"',
    "gemini": b'"responseJsonSchema"',
    "ollama": b'"format"',
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    ("schema", "unable"),
    [
        (TEAM, []),
        (PERSON | {"required": []}, []),
        ({"type": "array", "items": AGE}, ["anthropic", "responses", "chat"]),
        ({"type": "object", "additionalProperties": AGE}, ["anthropic", "responses", "chat"]),
        (TREE, ["anthropic"]),
    ],
    ids=["nested", "optional", "list", "mapping", "recursive"],
)
async def test_the_vendors_schema_mode_is_used_where_it_fits(protocol, schema, unable, on, server):
    await ask(on(protocol), output_schema=schema)
    [request] = server.requests
    assert (SCHEMA_FIELDS[protocol] in request.content) == (protocol not in unable)
    assert (b'"strict":true' in request.content) == (
        schema is TEAM and protocol in ("responses", "chat")
    )
    sdk_check(protocol)(request.body)


@pytest.mark.parametrize("protocol", ["chat", "ollama"])
async def test_a_schema_is_held_back_where_it_would_keep_tools_from_being_called(
    protocol, on, server
):
    await ask(on(protocol), output_schema=PERSON, tools=[READ])
    assert SCHEMA_FIELDS[protocol] not in server.requests[0].content


PATCH = ToolSpec(
    "apply_patch",
    "Edit files.",
    {"type": "object", "properties": {"patch": {"type": "string"}}},
    Freeform("patch", 'start: "x"'),
)


def freeform_call(text, finished=True):
    item = {"type": "custom_tool_call", "id": "ctc_alone", "call_id": "c1", "name": "apply_patch"}
    events = [{"type": "response.output_item.added", "item": item}]
    events.append({"type": "response.custom_tool_call_input.delta", "delta": text})
    events += [{"type": "response.output_item.done", "item": item | {"input": text}}] * finished
    return sse(*events, {"type": f"response.{'completed' if finished else 'incomplete'}"})


async def test_a_freeform_call_is_raw_text_to_its_model_and_json_to_any_other(on, server):
    provider, text = on("responses"), '*** Begin Patch\n+"{unclosed\n'
    server.play(freeform_call(text), strict.strictly(strict.responses, replies.responses()))
    message = (await ask(provider, tools=[PATCH])).message
    [call] = message.calls
    assert (call.input, call.cut_off, call.malformed) == ({"patch": text}, False, None)
    history = [Message.user("Go"), message, Message("user", [ToolResult(call.id, "Done.")])]
    await ask(provider, *history, tools=[PATCH])
    body = server.bodies[1]
    assert body["tools"][0]["format"]["definition"] == 'start: "x"'
    assert [item["type"] for item in body["input"][1:]] == [
        "custom_tool_call",
        "custom_tool_call_output",
    ]
    assert body["input"][1]["input"] == text
    sdk_check("responses")(body)
    await ask(on("responses", "gpt-oss-120b"), *history, tools=[PATCH])
    assert json.loads(server.bodies[2]["input"][1]["arguments"]) == {"patch": text}
    assert server.bodies[2]["tools"][0]["type"] == "function"


async def test_a_freeform_call_that_was_cut_off_never_runs(on, server):
    provider = on("responses")
    server.play(freeform_call("*** Begin", finished=False))
    assert (await ask(provider, tools=[PATCH])).message.calls[0].cut_off


def test_only_openais_later_models_prefer_apply_patch():
    trained = ["chatgpt/gpt-6.2-sol", "openrouter/openai/gpt-5", "bedrock/openai.gpt-6-luna"]
    others = ["openai/gpt-4.1", "groq/openai/gpt-oss-120b", "anthropic/claude-opus-5-5", "mock/m"]
    assert [name for name in trained + others if prefers_apply_patch(name)] == trained


@pytest.mark.parametrize(
    ("provider", "model", "recording", "searches"),
    [
        ("anthropic", "claude-opus-5-5", "anthropic_model_web_search_tool_stream", 0.02),
        ("openai", "gpt-6.2-sol", "openai_responses_model_web_search_tool_stream", 0.01),
        ("gemini", "gemini-4-hydrogen", "native_output_with_builtin_tools_stream", 0.014),
        ("openrouter", "openai/gpt-6-luna", "openrouter_web_search_annotations_stream", None),
    ],
)
async def test_real_searches_give_their_sources_and_cost(
    provider, model, recording, searches, server
):
    path = next((SHARED / "recordings").glob(f"*/*{recording}*"), None) or pytest.skip("no data")
    server.play([json.loads(path.read_text())["body"].encode()])
    connected = server.connect(provider, model)
    reply = await ask(connected, settings=ModelSettings(hosted_tools=["web_search"]))
    assert len(server.bodies[0]["tools"]) == 1
    assert all(source.url.startswith("http") for source in reply.sources)
    assert bool(reply.sources) == (provider != "openai")  # that one came from a weather feed
    if searches:
        tokens = cost_of(reply.usage, (await connected.info()).price)
        assert reply.usage.cost - tokens == pytest.approx(searches)
