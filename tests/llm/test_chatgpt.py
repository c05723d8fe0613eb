"""The ChatGPT sign-in, against an issuer on loopback."""

import asyncio
import base64
import hashlib
import json
import time
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import urlopen

import pytest

from tests.llm.loopback import ask, document, failure
from tests.llm.replies import responses
from treadle.errors import ConfigError, TreadleError
from treadle.llm import ProviderConfig, ProviderError, default_model
from treadle.llm.chatgpt_login import login, token_path


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def jwt(**claims):
    return f"eyJ9.{encoded(json.dumps(claims).encode())}.sig"


class Issuer:
    """Checks PKCE, and takes each refresh token once."""

    def __init__(self, server):
        self.config = ProviderConfig(issuer=server.url, client_id="test-client")
        self.lifetime = 3600
        self.issued = []
        server.pages["/oauth/token"] = self.token

    def browse(self, url, **changes):
        self.asked = dict(parse_qsl(urlsplit(url).query))
        answer = {"code": "the-code", "state": self.asked["state"]} | changes
        answer = {name: value for name, value in answer.items() if value}
        address = self.asked["redirect_uri"].replace("localhost", "127.0.0.1")
        with urlopen(f"{address}?{urlencode(answer)}") as page:
            return page.read()

    def token(self, request):
        form = dict(parse_qsl(request.content.decode()))
        if form["grant_type"] == "authorization_code":
            challenge = encoded(hashlib.sha256(form["code_verifier"].encode()).digest())
            asked = "the-code", self.asked["code_challenge"], self.asked["redirect_uri"]
            valid = (form["code"], challenge, form["redirect_uri"]) == asked
        else:
            valid = form["refresh_token"] == f"refresh-{len(self.issued)}"
        if not valid or form["client_id"] != "test-client":
            return document({"error": "invalid_grant"}, 400)
        self.issued.append(jwt(exp=time.time() + self.lifetime))
        account = {"https://api.openai.com/auth": {"chatgpt_account_id": "account-1"}}
        tokens = {"access_token": self.issued[-1], "refresh_token": f"refresh-{len(self.issued)}"}
        return tokens | {"id_token": jwt(email="user@example.invalid", **account)}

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


def test_the_command_signs_in_and_out(issuer, treadle):
    treadle.configure(
        providers={"chatgpt": {"issuer": issuer.config.issuer, "client_id": "test-client"}}
    )
    with treadle.start("login", "chatgpt", "--no-browser", "--port", "0") as process:
        issuer.browse(next(line.strip() for line in process.stderr if "/oauth/authorize" in line))
        assert "Signed in as user@example.invalid" in process.communicate()[0]
    assert (issuer.asked["originator"], issuer.asked["code_challenge_method"]) == (
        "treadle",
        "S256",
    )
    assert token_path().stat().st_mode & 0o777 == 0o600
    assert treadle("login", "--logout").stdout == "Signed out.\n" and not token_path().exists()


async def test_requests_carry_the_account_and_cost_nothing(issuer, server):
    await issuer.sign_in()
    assert await default_model() == "chatgpt/gpt-6.2-sol"
    reply = await ask(plan(server), max_output_tokens=100, cache_key="conv_1")
    [request] = server.requests
    assert request.headers["authorization"] == f"Bearer {issuer.issued[0]}"
    wanted = {"chatgpt-account-id": "account-1", "originator": "treadle", "session-id": "conv_1"}
    assert wanted.items() <= request.headers.items()
    assert "max_output_tokens" not in request.body and reply.usage.cost == 0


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
    server.pages["/oauth/token"] = failure(503)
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
