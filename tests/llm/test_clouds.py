"""Bedrock, Vertex, Azure and Foundry, beside their own SDKs; and keys that come from a command.

No credential library can reach a metadata server: see the `home` fixture.
"""

import asyncio
import datetime
import json
import os
import sys
from urllib.parse import parse_qsl

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.llm import replies
from tests.llm.loopback import KEY, READ, Answer, ask, document, failure
from tests.llm.vendors import AWS_KEYS, aws_frame, aws_frames, aws_signature
from tests.support.sessions import write
from treadle.coder.config import load_settings
from treadle.errors import ConfigError
from treadle.llm import ModelConfig, ProviderError, connect, default_model, expiring_credentials
from treadle.llm.endpoint import resolve
from treadle.llm.wire import adapter_for

PROFILE_ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc123"


@pytest.fixture(autouse=True)
def nothing_leaves(monkeypatch, dead_url):
    monkeypatch.setenv("HTTPS_PROXY", dead_url)


def set_variables(monkeypatch, text):
    for pair in text.split():
        monkeypatch.setenv(*pair.split("=", 1))


def url_of(spec):
    return adapter_for(resolve(*spec.split("/", 1), {}, {})).url()


@pytest.mark.parametrize(
    ("spec", "variables", "url"),
    [
        (
            "bedrock/claude-opus-5-5",
            "AWS_DEFAULT_REGION=us-east-2",
            "bedrock-mantle.us-east-2.api.aws/anthropic/v1/messages",
        ),
        (
            "bedrock/openai.gpt-oss-120b",
            "AWS_REGION=us-east-2",
            "bedrock-mantle.us-east-2.api.aws/v1/chat/completions",
        ),
        (
            "bedrock/anthropic.claude-haiku-4-5-20251001-v1:0",
            "AWS_REGION=us-east-2",
            "bedrock-runtime.us-east-2.amazonaws.com/model/"
            "anthropic.claude-haiku-4-5-20251001-v1:0/invoke-with-response-stream",
        ),
        (
            "bedrock/anthropic.claude-opus-5-5",
            "AWS_REGION=us-east-2 ANTHROPIC_BEDROCK_BASE_URL=https://gw.invalid/aws",
            "gw.invalid/aws/model/anthropic.claude-opus-5-5/invoke-with-response-stream",
        ),
        (
            "vertex/claude-haiku-4-5@20251001",
            "ANTHROPIC_VERTEX_PROJECT_ID=p CLOUD_ML_REGION=eu GOOGLE_CLOUD_LOCATION=us",
            "aiplatform.eu.rep.googleapis.com/v1/projects/p/locations/eu/publishers/anthropic/"
            "models/claude-haiku-4-5@20251001:streamRawPredict",
        ),
        (
            "vertex/gemini-4-neon",
            "GOOGLE_CLOUD_PROJECT=p",
            "aiplatform.googleapis.com/v1beta1/projects/p/locations/global/publishers/google/"
            "models/gemini-4-neon:streamGenerateContent?alt=sse",
        ),
        (
            "azure/mine",
            "AZURE_OPENAI_ENDPOINT=https://r.openai.azure.com/openai/deployments/x/chat/"
            "completions?api-version=2025-01-01",
            "r.openai.azure.com/openai/v1/responses",
        ),
        (
            "foundry/mine",
            "ANTHROPIC_FOUNDRY_RESOURCE=r",
            "r.services.ai.azure.com/anthropic/v1/messages",
        ),
    ],
)
def test_each_cloud_reads_its_usual_variables(spec, variables, url, monkeypatch):
    set_variables(monkeypatch, variables)
    assert url_of(spec) == f"https://{url}"


@pytest.mark.parametrize(
    ("spec", "variables", "words"),
    [
        ("bedrock/m", "", "set AWS_REGION"),
        ("bedrock/m", "AWS_PROFILE=absent", "cannot read the AWS profile"),
        ("bedrock/m", "AWS_REGION=x.invalid/", "only letters, digits and hyphens"),
        ("vertex/m", "GOOGLE_CLOUD_PROJECT=a/b", "not the id of a Google Cloud project"),
        ("azure/m", "", "set AZURE_OPENAI_ENDPOINT"),
        ("foundry/m", "", "set ANTHROPIC_FOUNDRY_RESOURCE"),
    ],
)
def test_what_a_cloud_lacks_is_named(spec, variables, words, monkeypatch):
    set_variables(monkeypatch, variables)
    with pytest.raises(ConfigError, match=words):
        connect(spec)


@pytest.mark.parametrize(
    ("variables", "model"),
    [
        ("CLAUDE_CODE_USE_BEDROCK=1 ANTHROPIC_API_KEY=k", "bedrock/anthropic.claude-opus-5-5"),
        ("CLAUDE_CODE_USE_BEDROCK=1 ANTHROPIC_MODEL=us.anthropic.x[1m]", "bedrock/us.anthropic.x"),
        ("CLAUDE_CODE_USE_VERTEX=true", "vertex/claude-opus-5-5"),
        ("CLAUDE_CODE_USE_VERTEX=0 ANTHROPIC_API_KEY=k", "anthropic/claude-opus-5-5"),
        ("GOOGLE_GENAI_USE_VERTEXAI=True", "vertex/gemini-4-hydrogen"),
        ("AZURE_OPENAI_API_KEY=k AZURE_OPENAI_ENDPOINT=https://r.invalid", "azure/gpt-6.2-sol"),
        ("ANTHROPIC_API_KEY=k ANTHROPIC_MODEL=sonnet", "anthropic/claude-sonnet-5-5"),
        ("AWS_REGION=us-east-1 AWS_PROFILE=work", None),  # people have these for other work
    ],
)
async def test_the_variables_choose_the_default_model(variables, model, monkeypatch):
    set_variables(monkeypatch, variables)
    assert await default_model() == model


def anthropic_client(route):
    import anthropic
    from anthropic._cloud_clients.aws._auth import _get_session

    _get_session.cache_clear()  # it keeps the variables of an earlier test
    if route == "vertex claude":
        return anthropic.AnthropicVertex(project_id="demo", region="europe-west4", access_token=KEY)
    kinds = {"bedrock": "AnthropicBedrockMantle", "bedrock runtime": "AnthropicBedrock"}
    return getattr(anthropic, kinds.get(route, "AnthropicFoundry"))()


@pytest.mark.parametrize(
    ("route", "model", "variables"),
    [
        ("bedrock", "anthropic.claude-opus-5-5", ""),
        ("bedrock", "anthropic.claude-opus-5-5", f"AWS_BEARER_TOKEN_BEDROCK={KEY}"),
        ("bedrock runtime", "eu.anthropic.claude-opus-5-5-v1:0", "AWS_SESSION_TOKEN=fake-token"),
        ("bedrock runtime", PROFILE_ARN, ""),
        ("vertex claude", "claude-opus-5-5@20260101", ""),
        ("foundry", "claude-opus-5-5", ""),
    ],
)
async def test_a_request_for_claude_is_the_one_that_anthropics_sdk_sends(
    route, model, variables, vendor, server, monkeypatch
):
    simulated = vendor(route)
    set_variables(monkeypatch, variables)
    if "BEARER" in variables:
        for name in AWS_KEYS:
            monkeypatch.delenv(name)
    reply = await ask(simulated.connect(f"{simulated.provider}/{model}"), tools=[READ])
    [ours] = server.requests
    assert (reply.message.text, simulated.rejections) == ("ok", [])

    server.play(failure(400))
    fields = {k: v for k, v in ours.body.items() if k not in ("anthropic_version", "stream")}
    with pytest.raises(Exception, match="scripted failure"), anthropic_client(route) as client:
        await asyncio.to_thread(client.messages.create, **fields | {"model": model}, stream=True)
    theirs = server.requests[-1]
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    for name in ("x-api-key", "api-key", "x-amz-security-token"):
        assert ours.headers.get(name) == theirs.headers.get(name)
    if "x-amz-date" in theirs.headers:  # the simulated AWS takes theirs too, so it checks rightly
        service = simulated.route.credential
        assert theirs.headers["authorization"] == aws_signature(theirs, "eu-west-1", service)
    else:
        assert ours.headers.get("authorization") == theirs.headers.get("authorization")


async def test_the_signature_is_the_sdks_to_the_byte(vendor, server, monkeypatch):
    import httpx2
    from anthropic._cloud_clients.aws._auth import get_auth_headers

    moment = datetime.datetime(2026, 12, 1, 12)
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: moment)
    await ask(vendor("bedrock runtime").connect(f"bedrock/{PROFILE_ARN}"))
    [ours] = server.requests
    theirs = get_auth_headers(
        method="POST",
        url=server.url + ours.path,
        headers=httpx2.Headers({"content-type": "application/json"}),
        aws_access_key=AWS_KEYS["AWS_ACCESS_KEY_ID"],
        aws_secret_key=AWS_KEYS["AWS_SECRET_ACCESS_KEY"],
        aws_session_token=None,
        region="eu-west-1",
        profile=None,
        data=ours.content,
        service_name="bedrock",
    )
    assert ours.headers["authorization"] == theirs["Authorization"]


async def test_gemini_on_vertex_is_addressed_as_googles_sdk_addresses_it(vendor, server):
    from google import genai
    from google.oauth2.credentials import Credentials

    await ask(vendor("vertex").connect())
    place = {"project": "demo", "location": "europe-west4"}
    with genai.Client(vertexai=True, credentials=Credentials(KEY), **place) as client:
        stream = client.models.generate_content_stream(model="gemini-4-hydrogen", contents="Hi")
        server.play(replies.gemini())
        await asyncio.to_thread(list, stream)
    ours, theirs = server.requests
    assert (ours.path, ours.body["contents"]) == (theirs.path, theirs.body["contents"])
    assert ours.headers["authorization"] == theirs.headers["authorization"]


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
async def test_azure_gets_the_credential_that_openais_sdk_gives_it(variable, server, monkeypatch):
    import openai

    set_variables(monkeypatch, f"{variable}={KEY} AZURE_OPENAI_ENDPOINT={server.url}")
    server.play(replies.responses())
    await ask(connect("azure/mine"))
    with openai.AzureOpenAI(base_url=f"{server.url}/openai/v1", api_version="v1") as client:
        stream = await asyncio.to_thread(client.responses.create, **server.bodies[0])
        stream.close()
    ours, theirs = server.requests
    assert (ours.path, ours.body) == (theirs.path.partition("?")[0], theirs.body)
    for name in ("api-key", "authorization"):
        assert ours.headers.get(name) == theirs.headers.get(name)


async def test_aws_frames_are_read_wherever_they_are_split_as_botocore_reads_them(vendor, server):
    from botocore.eventstream import EventStreamBuffer

    frames = aws_frames(replies.anthropic("Grüß dich", [("a", "read", '{"path":"x"}')]))
    (buffer := EventStreamBuffer()).add_data(b"".join(frames))
    assert len(list(buffer)) == len(frames)
    provider = vendor("bedrock runtime").connect()
    server.play([bytes([byte]) for byte in b"".join(frames)])
    message = (await ask(provider)).message
    assert (message.text, message.calls[0].input) == ("Grüß dich", {"path": "x"})


@pytest.mark.parametrize(
    ("exception", "kind"),
    [("throttlingException", "rate_limit"), ("modelStreamErrorException", "overload")],
)
async def test_an_exception_in_aws_stream_has_its_kind(exception, kind, vendor, server):
    provider = vendor("bedrock runtime").connect()
    frame = aws_frame({"message": "Not now."}, message_type="exception", exception_type=exception)
    server.play([frame])
    with pytest.raises(ProviderError, match="Not now") as caught:
        await ask(provider)
    assert caught.value.kind == kind
    server.play([frame[:-1] + b"?"])
    with pytest.raises(ProviderError, match="checksum"):
        await ask(provider)


async def test_bedrocks_older_claudes_get_the_api_version_that_they_know(vendor, server):
    simulated = vendor("bedrock runtime")
    for model in ("claude-sonnet-4-6", "claude-opus-4-7"):
        await ask(simulated.connect(f"bedrock/us.anthropic.{model}"))
    assert [b["anthropic_version"] for b in server.bodies] == ["bedrock-2023-05-31", "2026-10-21"]


async def test_an_aws_profile_is_used_and_is_read_again_after_a_refusal(vendor, home, monkeypatch):
    simulated = vendor("bedrock")
    for name in ("AWS_REGION", *AWS_KEYS):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_PROFILE", "work")
    write(home / ".aws/config", "[profile work]\nregion = eu-west-1\n")
    provider = simulated.connect()
    with pytest.raises(ProviderError, match=r"no usable AWS credentials.*aws sso login"):
        await ask(provider)
    lines = "[work]\n" + "".join(f"{name.lower()} = {key}\n" for name, key in AWS_KEYS.items())
    write(home / ".aws/credentials", lines.replace("fake/", "expired/"))
    with pytest.raises(ProviderError, match="sign-in is current"):
        await ask(provider)
    write(home / ".aws/credentials", lines)
    assert (await ask(provider)).message.text == "ok"


async def test_googles_default_credentials_give_the_token_and_the_project(
    vendor, server, home, monkeypatch
):
    simulated = vendor("vertex claude")
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT")
    provider = connect(simulated.spec)
    with pytest.raises(ProviderError, match="gcloud auth application-default login"):
        await ask(provider)
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "demo", "private_key": pem.decode()}
    account |= {"client_email": "a@demo.invalid", "token_uri": f"{server.url}/token"}
    path = write(home / "account.json", json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    tokens = iter(["revoked-token", KEY])
    server.pages["/token"] = lambda request: {"access_token": next(tokens), "expires_in": 3600}
    await asyncio.gather(*(ask(provider) for _ in range(4)))
    assert len(server.lookups) == 2
    assert "assertion" in dict(parse_qsl(server.lookups[0].content.decode()))


@pytest.mark.parametrize(
    ("name", "scope"),
    [("azure", "https://cognitiveservices.azure.com"), ("foundry", "https://ai.azure.com")],
)
async def test_with_no_key_azure_takes_a_token_from_its_default_chain(
    name, scope, vendor, server, home, monkeypatch
):
    simulated = vendor(name)
    monkeypatch.delenv(next(v for v in simulated.route.variables if v.endswith("KEY")))
    with pytest.raises(ProviderError, match=r"no usable Azure credentials.*az login"):
        await ask(simulated.connect())
    token = json.dumps({"accessToken": "entra-token", "expires_on": 2**40})
    write(home / "bin/az", f"#!/bin/sh\necho \"$@\" >> ~/asked\necho '{token}'\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    server.play(replies.STREAMS[simulated.route.protocol]())
    await ask(simulated.connect())
    assert server.requests[-1].headers["authorization"] == "Bearer entra-token"
    assert scope in (home / "asked").read_text()


async def test_a_missing_extra_is_named(vendor, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[bedrock\]'"):
        await ask(vendor("bedrock").connect())


@pytest.mark.parametrize(
    ("route", "name", "base", "price"),
    [
        ("bedrock runtime", PROFILE_ARN, "us.anthropic.claude-opus-5-5", 4.4),
        ("azure", "team-a", "gpt-6.2-sol", 2),
    ],
)
async def test_base_model_gives_a_deployment_its_window_and_price(route, name, base, price, vendor):
    simulated = vendor(route)
    spec = f"{simulated.provider}/{name}"
    assert (await simulated.connect(spec).info()).price is None
    info = await simulated.connect(spec, models={spec: ModelConfig(base_model=base)}).info()
    assert info.price.input == price and info.context_window >= 1_000_000


async def test_an_arn_of_an_unknown_model_is_cached_and_said_to_be_unknown(vendor, server, heard):
    await ask(vendor("bedrock runtime").connect(PROFILE_ARN), heard=heard, system="Be brief.")
    assert b"cache_control" in server.requests[0].content
    assert "give it a `base_model`" in heard.notices("warning")[0]


@pytest.mark.parametrize("field", ["tools.0.custom.eager_input_streaming", "output_config.effort"])
async def test_a_field_that_bedrock_does_not_know_costs_one_request(field, vendor, server):
    simulated = vendor("bedrock runtime")
    refusal = document({"message": f"{field}: Extra inputs are not permitted"}, 400)
    name = field.rpartition(".")[2].encode()
    server.play(lambda request: refusal if name in request.content else simulated(request))
    await ask(simulated.connect(PROFILE_ARN), tools=[READ], effort="high")
    assert len(server.requests) == 2 and server.bodies[1]["thinking"]


@pytest.mark.parametrize(
    ("name", "wire", "path"),
    [("azure", "chat", "/gateway"), ("bedrock", None, "/api/v1"), ("minimax", None, "/v1")],
)
async def test_a_chat_server_under_a_built_in_name_stays_one(name, wire, path, server):
    server.play(replies.chat())
    await ask(server.connect(name, type=wire, base_url=server.url + path))
    assert server.requests[0].path == f"{path}/chat/completions"


async def test_openais_organisation_and_project_are_sent(vendor, server, monkeypatch):
    set_variables(monkeypatch, "OPENAI_ORG_ID=org-1 OPENAI_PROJECT_ID=proj-1")
    await ask(vendor("openai").connect())
    wanted = {"openai-organization": "org-1", "openai-project": "proj-1"}
    assert wanted.items() <= server.requests[0].headers.items()


def commanded(server, command, **config):
    return server.connect("mine", api_key=None, api_key_command=command, **config)


@pytest.mark.parametrize("status", [401, 403])
async def test_a_key_command_runs_once_for_all_and_again_when_refused(status, server, home):
    command = f"echo x >> runs; echo token-$(grep -c x {home}/runs)"
    valid = "Bearer token-1"
    server.play(
        lambda request: (
            replies.chat() if request.headers["authorization"] == valid else failure(status)
        )
    )
    for number in (1, 2):
        valid = f"Bearer token-{number}"
        await asyncio.gather(*(ask(commanded(server, command)) for _ in range(4)))
        assert (home / "runs").read_text().count("x") == number
    server.play(lambda request: failure(status, f"{request.headers['authorization']} is wrong"))
    with pytest.raises(ProviderError, match=r"\*\*\* is wrong.*api_key_command"):
        await ask(commanded(server, command))


async def test_a_key_is_kept_only_for_its_ttl(server, home):
    server.play(replies.anthropic())
    provider = commanded(
        server, f"echo x >> {home}/runs; echo key", api_key_ttl=0, type="anthropic"
    )
    await ask(provider)
    await ask(provider)
    assert (home / "runs").read_text() == "x\nx\n"
    headers = server.requests[0].headers
    assert (headers["x-api-key"], headers["authorization"]) == ("key", "Bearer key")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("echo SECRET; echo sign in first >&2; exit 3", "status 3: sign in first"),
        ("true", "printed nothing"),
        ("echo Welcome; echo SECRET", "printed more than a key"),
        ("exec sleep 60", "did not finish"),
    ],
)
async def test_a_failing_key_command_says_why_and_shows_no_key(command, words, server, monkeypatch):
    seconds = 0.1 if "sleep" in command else 60
    monkeypatch.setattr(expiring_credentials, "COMMAND_SECONDS", seconds)
    with pytest.raises(ProviderError, match=words) as caught:
        await ask(commanded(server, command))
    assert "SECRET" not in str(caught.value) and not server.requests


def test_a_project_cannot_give_a_key_command(project, treadle):
    settings = {"providers": {"mock": {"api_key_command": "touch ~/ran"}}}
    write(project / ".treadle/settings.json", json.dumps(settings))
    loaded = load_settings(project)
    assert loaded.providers["mock"].api_key_command is None
    assert "ignored: providers" in "".join(loaded.warnings)


async def test_a_gateway_gets_what_claude_code_would_send_it(server, monkeypatch):
    set_variables(monkeypatch, f"ANTHROPIC_BASE_URL={server.url} ANTHROPIC_API_KEY={KEY}")
    set_variables(monkeypatch, "ANTHROPIC_AUTH_TOKEN=token ANTHROPIC_MODEL=glm-5.3")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: blue\r\nX-Url: https://a.invalid\n")
    server.play(Answer(replies.anthropic()))
    await ask(connect(await default_model()))
    [request] = server.requests
    wanted = {"x-api-key": KEY, "authorization": "Bearer token", "anthropic-version": "2023-06-01"}
    wanted |= {"x-team": "blue", "x-url": "https://a.invalid"}
    assert wanted.items() <= request.headers.items()
    assert (request.body["model"], request.body["max_tokens"]) == ("glm-5.3", 32_000)
    await ask(server.connect("mine", type="anthropic", api_key=None))
    assert not {"x-team", "authorization", "x-api-key"} & server.requests[1].headers.keys()
