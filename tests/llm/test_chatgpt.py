"""The ChatGPT sign-in, against an issuer on loopback."""

import asyncio
import base64
import hashlib
import json
import re
import subprocess
import time
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import urlopen

import pytest
from acp import RequestError, schema

from tests.llm.loopback import ask, document, failure
from tests.llm.replies import responses
from tests.support.command import wait_until
from tests.support.editor import connected
from tests.support.sessions import write
from tests.support.terminal import Terminal
from treadle.errors import ConfigError, TreadleError
from treadle.llm import ProviderConfig, ProviderError, default_model
from treadle.llm.chatgpt_login import login, token_path
from treadle.llm.endpoint import resolve
from treadle.llm.wire import adapter_for

API = "https://api.openai.com/v1"
PLAN = "chatgpt.tokens.use.direct"


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def jwt(**claims):
    return f"eyJ9.{encoded(json.dumps(claims).encode())}.sig"


class Issuer:
    """OpenAI's route for third-party apps, and Codex's. It takes each refresh token once."""

    def __init__(self, server):
        self.config = ProviderConfig(issuer=server.url)
        self.lifetime = 3600
        self.issued = []
        self.changes = {}  # to the claims and the scope that it gives
        server.pages["/oauth/token"] = server.pages["/api/accounts/oauth/token"] = self.token

    def callback(self, url, **changes):
        """Where the browser is sent once the user has agreed."""
        self.asked = asked = dict(parse_qsl(urlsplit(url).query))
        answer = {"code": "the-code", "state": asked["state"]}
        if urlsplit(url).path == "/api/accounts/authorize":
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/auth/callback", asked["redirect_uri"])
            assert asked["resource"] == API and asked["ext_agent_host_id"].startswith("urn:uuid:")
            assert {"offline_access", "resource.invoke", PLAN} <= set(asked["scope"].split())
            if asked["client_id"] == "dynamic_agent_client":
                assert asked["agent_name_hint"] == "Treadle"
                answer["client_id"] = "test-client"
        answer = {name: value for name, value in (answer | changes).items() if value}
        return f"{asked['redirect_uri'].replace('localhost', '127.0.0.1')}?{urlencode(answer)}"

    def browse(self, url, **changes):
        with urlopen(self.callback(url, **changes)) as page:
            return page.read()

    def token(self, request):
        form = dict(parse_qsl(request.content.decode()))
        if form["grant_type"] == "authorization_code":
            challenge = encoded(hashlib.sha256(form["code_verifier"].encode()).digest())
            asked = "the-code", self.asked["code_challenge"], self.asked["redirect_uri"]
            valid = (form["code"], challenge, form["redirect_uri"]) == asked
        else:
            valid = form["refresh_token"] == f"refresh-{len(self.issued)}"
        valid &= form.get("resource") == (API if "accounts" in request.path else None)
        if not valid or form["client_id"] != "test-client":
            return document({"error": "invalid_grant"}, 400)
        self.issued.append(jwt(exp=time.time() + self.lifetime))
        account = {"https://api.openai.com/auth": {"chatgpt_account_id": "account-1"}}
        tokens = {"access_token": self.issued[-1], "refresh_token": f"refresh-{len(self.issued)}"}
        claims = {"iss": self.config.issuer, "aud": ["test-client"], "scope": self.asked["scope"]}
        claims |= {"nonce": self.asked.get("nonce"), "email": "user@example.invalid"} | self.changes
        return tokens | {"id_token": jwt(**claims, **account), "scope": claims["scope"]}

    async def sign_in(self, browse=None):
        urls = asyncio.Queue()
        waiting = asyncio.create_task(login(urls.put_nowait, self.config, port=0))
        await asyncio.to_thread(browse or self.browse, await urls.get())
        return await waiting


@pytest.fixture
def issuer(server):
    server.play(responses())
    return Issuer(server)


def plan(server):
    return server.connect("chatgpt", api_key=None)


@pytest.mark.parametrize("way", ["browser", "pasted"])
def test_the_command_signs_in_and_out(way, issuer, treadle):
    treadle.configure(providers={"chatgpt": {"issuer": issuer.config.issuer}})
    arguments = ("login", "chatgpt", "--no-browser", "--port", "0")
    with treadle.start(*arguments, stdin=subprocess.PIPE) as process:
        url = next(line.strip() for line in process.stderr if "/authorize" in line)
        if way == "browser":
            issuer.browse(url)
        else:  # as over SSH, where the browser cannot reach this machine
            process.stdin.write(f"the-code\n\n  {issuer.callback(url)} \n")
            process.stdin.flush()
        assert process.wait() == 0 and "Signed in as user@example.invalid" in process.stdout.read()
        assert process.stderr.read().count("Paste all of it") == (way == "pasted")
    assert token_path().stat().st_mode & 0o777 == 0o600
    assert treadle("login", "--logout").stdout == "Signed out.\n" and not token_path().exists()


def test_over_ssh_the_wizard_takes_the_pasted_address(issuer, server, treadle, project):
    chatgpt = {"issuer": server.url, "base_url": server.url}
    treadle.configure(model=None, providers={"chatgpt": chatgpt})
    with Terminal(project, "acp", "--login", size=(700, 30), env={"SSH_CONNECTION": "x"}) as term:
        term.wait_for("Choose a model")
        term.answer("2")
        term.wait_for("Where did the browser end up?")
        term.enter(issuer.callback(re.search(r"http\S+/authorize\S+", term.text)[0]))
        assert term.wait_for_exit() == 0
    assert json.loads(treadle.config_path.read_text())["model"] == "chatgpt/gpt-6.2-sol"


async def test_an_editor_is_told_to_sign_in_and_its_session_then_works(
    issuer, server, treadle, project, home, monkeypatch
):
    chatgpt = {"issuer": server.url, "base_url": server.url}
    treadle.configure(model=None, providers={"chatgpt": chatgpt}, sandbox={"enabled": False})
    write(home / "browser", '#!/bin/sh\necho "$1" > ~/new && mv ~/new ~/opened\n').chmod(0o755)
    monkeypatch.setenv("BROWSER", str(home / "browser"))
    async with connected() as editor:
        capable = schema.ClientCapabilities.model_validate({"auth": {"terminal": True}})
        in_terminal, in_browser = (await editor.agent.initialize(1, capable)).auth_methods
        assert (in_terminal.type, in_terminal.args) == ("terminal", ["--login"])
        assert (await editor.agent.initialize(1)).auth_methods == [in_browser]
        await editor.open(project)
        with pytest.raises(RequestError) as caught:
            await editor.say("Hi")
        assert caught.value.code == -32000
        signing_in = asyncio.create_task(editor.agent.authenticate(in_browser.id))
        await asyncio.to_thread(wait_until, (home / "opened").exists)
        await asyncio.to_thread(issuer.browse, (home / "opened").read_text().strip())
        await signing_in
        assert await editor.say("Hi") == "end_turn" and editor.text() == "ok"


async def test_requests_go_to_the_public_api_under_treadles_name_and_cost_nothing(issuer, server):
    await issuer.sign_in()
    assert await default_model() == "chatgpt/gpt-6.2-sol"
    reply = await ask(plan(server), max_output_tokens=100, cache_key="conv_1")
    [request] = server.requests
    wanted = {"authorization": f"Bearer {issuer.issued[0]}", "originator": "treadle"}
    assert wanted.items() <= request.headers.items() and "chatgpt-account-id" not in request.headers
    assert "max_output_tokens" not in request.body and reply.usage.cost == 0
    assert await address_in_use() == f"{API}/responses"


async def address_in_use():
    adapter = adapter_for(resolve("chatgpt", "m", {}, {}))
    return (await adapter.client._credential.authorize(adapter.url(), {}, b""))[0]


async def test_signing_in_again_reuses_the_registration(issuer):
    await issuer.sign_in()
    host = issuer.asked["ext_agent_host_id"]
    await issuer.sign_in()
    assert (issuer.asked["client_id"], issuer.asked["ext_agent_host_id"]) == ("test-client", host)


@pytest.mark.parametrize(
    "changes", [{"nonce": "other"}, {"aud": "other"}, {"iss": "https://other"}, {"scope": "openid"}]
)
async def test_tokens_for_another_sign_in_or_without_the_plan_are_not_kept(changes, issuer):
    issuer.changes = changes
    with pytest.raises(ProviderError, match=r"not those of this sign-in|plan was not allowed"):
        await issuer.sign_in()
    assert not token_path().exists()


async def test_a_sign_in_in_the_first_format_is_refreshed_and_served_as_before(issuer, server):
    stored = {"version": 1, "issuer": server.url, "client_id": "test-client", "email": ""}
    stored |= {"access_token": "old", "refresh_token": "refresh-0", "account_id": "account-1"}
    write(token_path(), json.dumps(stored | {"expires_at": 1.0}))
    issuer.asked = {"scope": "openid"}
    await ask(plan(server), cache_key="conv_1")
    wanted = dict.fromkeys(("session-id", "thread-id", "x-client-request-id"), "conv_1")
    wanted |= {"authorization": f"Bearer {issuer.issued[0]}", "chatgpt-account-id": "account-1"}
    assert wanted.items() <= server.requests[0].headers.items()
    assert server.lookups[0].path == "/oauth/token"
    assert await address_in_use() == "https://chatgpt.com/backend-api/codex/responses"


async def test_a_client_id_in_the_settings_keeps_codexs_route(issuer):
    issuer.config = ProviderConfig(issuer=issuer.config.issuer, client_id="test-client")
    assert await issuer.sign_in() == "user@example.invalid"
    assert issuer.asked["originator"] == "treadle"


async def test_a_callback_with_the_wrong_state_is_turned_away_and_the_wait_goes_on(issuer):
    def browse(url):
        with pytest.raises(HTTPError, match="400"):
            issuer.browse(url, state="other", code="other")
        issuer.browse(url)

    assert await issuer.sign_in(browse) == "user@example.invalid"


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"code": None, "error": "access_denied"}, "access_denied"), ({"code": "x"}, "invalid_grant")],
)
async def test_a_refused_sign_in_stores_nothing(changes, words, issuer):
    with pytest.raises(TreadleError, match=words):
        await issuer.sign_in(lambda url: issuer.browse(url, **changes))
    assert not token_path().exists()


async def test_a_taken_port_and_an_unsafe_issuer_are_explained(issuer, server):
    with pytest.raises(TreadleError, match="is another sign-in open"):
        await login(print, issuer.config, port=server.port)
    with pytest.raises(ConfigError, match="must be an https URL"):
        await login(print, ProviderConfig(issuer="http://issuer.invalid"), port=0)


async def test_an_expiring_token_is_refreshed_once_however_many_ask(issuer, server):
    issuer.lifetime = 10
    await issuer.sign_in()
    issuer.lifetime = 3600
    await asyncio.gather(*(ask(plan(server)) for _ in range(6)))
    assert len(issuer.issued) == 2
    assert {r.headers["authorization"] for r in server.requests} == {f"Bearer {issuer.issued[1]}"}


async def test_a_token_that_still_works_outlives_a_failing_issuer(issuer, server):
    issuer.lifetime = 200
    await issuer.sign_in()
    server.pages["/api/accounts/oauth/token"] = failure(503)
    assert (await ask(plan(server))).message.text == "ok"


async def test_a_rejected_token_is_refreshed_once_and_never_shown(issuer, server):
    await issuer.sign_in()
    server.play(failure(401), responses())
    assert (await ask(plan(server))).message.text == "ok"
    server.play(lambda request: failure(401, request.headers["authorization"]))
    with pytest.raises(ProviderError, match=r"Bearer \*\*\*.*run `treadle login chatgpt`"):
        await ask(plan(server))
    assert len(issuer.issued) == 3


@pytest.mark.parametrize(
    ("stored", "words"),
    [(None, "not signed in"), ("{", "cannot read"), ('{"version": 3}', "newer Treadle")],
)
async def test_a_missing_damaged_or_newer_file_says_what_to_do(stored, words, issuer, server):
    if stored:
        token_path().parent.mkdir(parents=True)
        token_path().write_text(stored)
    with pytest.raises(ProviderError, match=words):
        await ask(plan(server))
    assert not server.requests and (not stored or token_path().read_text() == stored)
