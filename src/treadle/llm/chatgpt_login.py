"""Signing in with a ChatGPT plan: OAuth with PKCE, and the file that keeps the tokens.

A sign-in uses OpenAI's route for third-party apps, which registers Treadle under its own name. One
that was made through Codex's route keeps using that, as does a `client_id` in the settings.
"""

import asyncio
import base64
import fcntl
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from treadle.errors import ConfigError, TreadleError
from treadle.llm.config import ProviderConfig
from treadle.llm.endpoint import is_loopback
from treadle.llm.messages import Json
from treadle.llm.names import variable
from treadle.llm.provider import ProviderError
from treadle.llm.text import clip, strip_controls
from treadle.storage import newer_format, replace_file

__all__ = ["PASTE_ADVICE", "PORT", "login", "logout"]

ISSUER = "https://auth.openai.com"
API = "https://api.openai.com/v1"
ORIGINATOR = "treadle"
PORT = 1455
FORMAT_VERSION = 2
LOGIN_SECONDS = 600.0
TOKEN_SECONDS = 30.0
REFRESH_MARGIN = 300.0
PASTE_ADVICE = (
    "If the browser is on another machine, its last page will fail to load. Copy that page's "
    "address, which starts with http://127.0.0.1, and paste it here."
)

_REGISTRAR = "dynamic_agent_client"  # stands for a client until OpenAI has issued one
_IDENTITY_SCOPES = "openid profile email offline_access"
_PLAN_SCOPE = "chatgpt.tokens.use.direct"
_AGAIN = "run `treadle login chatgpt`"


class SignIn(Struct, frozen=True, kw_only=True):
    """It names its issuer, so that a change of settings never sends the tokens to another."""

    version: int = FORMAT_VERSION
    issuer: str
    client_id: str
    access_token: str = ""
    refresh_token: str = ""
    account_id: str = ""
    email: str = ""
    expires_at: float = 0.0
    host_id: str = ""  # names this installation to OpenAI; empty on Codex's route

    @property
    def is_codex(self) -> bool:
        """Whether it was made through Codex's route, and so is served by Codex's backend."""
        return not self.host_id

    @property
    def expires_soon(self) -> bool:
        """Whether it is time to refresh the access token."""
        return self.expires_at - time.time() < REFRESH_MARGIN

    def __repr__(self) -> str:
        return f"SignIn({self.email})"


def token_path() -> Path:
    """The file that keeps the sign-in."""
    folder = Path(variable("XDG_CONFIG_HOME") or "")
    return (
        folder if folder.is_absolute() else Path.home() / ".config"
    ) / "treadle/chatgpt-auth.json"


async def login(
    show_url: Callable[[str], object],
    config: ProviderConfig | None = None,
    *,
    port: int | None = None,
    pasted: Callable[[], Awaitable[str]] | None = None,
) -> str:
    """Wait while the user signs in at the URL given to `show_url`. Returns the account's email.

    The browser is then sent to `port` on its own machine: by default 1455, or any that is free.
    Over SSH that page fails to load, and `pasted` can supply its address instead.
    """
    from secrets import token_urlsafe

    _refuse_newer_file()
    blank = _client(config or ProviderConfig())
    verifier = token_urlsafe(48)
    nonce = token_urlsafe(16)
    callback = _Callback(token_urlsafe(24))
    server = await _listen(callback, port, may_move=not blank.is_codex)
    try:
        host = "localhost" if blank.is_codex else "127.0.0.1"
        redirect = f"http://{host}:{server.sockets[0].getsockname()[1]}/auth/callback"
        show_url(_authorization_url(blank, redirect, callback.state, verifier, nonce))
        answer = await callback.wait(pasted)
    finally:
        server.close()
    if not blank.is_codex:
        blank = replace(blank, client_id=answer.get("client_id") or blank.client_id)
        if blank.client_id == _REGISTRAR:
            raise TreadleError(f"OpenAI did not register Treadle with this account: {_AGAIN}")
    grant = {"code": answer["code"], "redirect_uri": redirect, "code_verifier": verifier}
    sign_in = await _exchange(blank, {"grant_type": "authorization_code", **grant}, nonce)
    await asyncio.to_thread(_replace, sign_in)
    return sign_in.email


async def _listen(callback: "_Callback", port: int | None, *, may_move: bool) -> asyncio.Server:
    ports = [port] if port is not None else [PORT, 0] if may_move else [PORT]
    for each in ports:
        with suppress(OSError):
            return await asyncio.start_server(callback.serve, "127.0.0.1", each)
    raise TreadleError(f"cannot listen on port {ports[0]}: is another sign-in open?")


def _authorization_url(client: SignIn, redirect: str, state: str, verifier: str, nonce: str) -> str:
    from hashlib import sha256

    challenge = base64.urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"=")
    query = {
        "response_type": "code",
        "client_id": client.client_id,
        "redirect_uri": redirect,
        "scope": _IDENTITY_SCOPES,
        "code_challenge": challenge.decode(),
        "code_challenge_method": "S256",
        "state": state,
    }
    if client.is_codex:
        query |= {"id_token_add_organizations": "true", "codex_cli_simplified_flow": "true"}
        return f"{client.issuer}/oauth/authorize?{urlencode(query | {'originator': ORIGINATOR})}"
    query["scope"] += f" resource.invoke {_PLAN_SCOPE}"
    query |= {"resource": API, "nonce": nonce, "ext_agent_host_id": client.host_id}
    if client.client_id == _REGISTRAR:
        query["agent_name_hint"] = "Treadle"
    return f"{client.issuer}/api/accounts/authorize?{urlencode(query)}"


def logout() -> bool:
    """Forget the tokens. False if there were none."""
    if not token_path().exists():
        return False
    with _locked():
        token_path().unlink(missing_ok=True)
    return True


def current_sign_in(*, rejected: SignIn | None = None) -> SignIn:
    """The stored sign-in, refreshed if it is about to expire or is the one that was `rejected`.

    A refresh token works once. So this holds a lock against other processes, and it blocks: on a
    thread of its own, no cancellation can come between using the old token and storing the new.
    """
    if not token_path().exists():
        raise ProviderError("auth", f"not signed in to ChatGPT: {_AGAIN}")
    with _locked():
        _refuse_newer_file()
        try:
            sign_in = msgspec.json.decode(token_path().read_bytes(), type=SignIn)
        except (OSError, ValueError):
            raise ProviderError("auth", f"cannot read {token_path()}: {_AGAIN}") from None
        if sign_in != rejected and not sign_in.expires_soon:
            return sign_in
        grant = {"refresh_token": sign_in.refresh_token}
        grant |= {"scope": "openid profile email"} if sign_in.is_codex else {}
        try:
            renewed = asyncio.run(_exchange(sign_in, {"grant_type": "refresh_token", **grant}))
        except ProviderError as error:
            if error.kind == "auth" or sign_in == rejected or sign_in.expires_at < time.time():
                raise
            return sign_in  # it still works, and the issuer may be back before it expires
        _write(renewed)
        return renewed


class _Callback:
    """The page that the browser is sent back to."""

    def __init__(self, state: str) -> None:
        self.state = state
        self._answer: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def wait(self, pasted: Callable[[], Awaitable[str]] | None) -> dict[str, str]:
        """The query of the callback, from the browser or from the user, whichever is first."""
        typing = asyncio.ensure_future(self._take_pasted(pasted)) if pasted else None
        try:
            answer = await asyncio.wait_for(self._answer, LOGIN_SECONDS)
        except TimeoutError:
            raise TreadleError(f"the sign-in was not finished in time: {_AGAIN}") from None
        finally:
            if typing:
                typing.cancel()
        if "code" not in answer:
            reason = answer.get("error_description") or answer.get("error") or "no code"
            raise TreadleError(f"the sign-in was refused ({_one_line(reason)})")
        return answer

    async def _take_pasted(self, pasted: Callable[[], Awaitable[str]]) -> None:
        """It asks again until it is given the address of this sign-in."""
        try:
            while not self._take((await pasted()).strip().strip("'\"<>")):
                pass
        except Exception as error:  # such as the user's backing out
            if not self._answer.done():
                self._answer.set_exception(error)

    def _take(self, address: str) -> bool:
        path, _, query = address.partition("?")
        answer = dict(parse_qsl(query.partition("#")[0]))
        is_ours = path.endswith("/auth/callback") and answer.get("state") == self.state
        if is_ours and not self._answer.done():
            self._answer.set_result(answer)
        return is_ours

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Browsers open spare connections that say nothing and are still there when the loop ends.
        quiet = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with suppress(*quiet):
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            ours = self._take(head.partition(" ")[2].partition(" ")[0])
            status = "200 OK" if ours else "400 Bad Request"
            page = (
                "You can go back to Treadle." if ours else "This is not the sign-in that is open."
            )
            writer.write(
                f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\n"
                f"Content-Length: {len(page)}\r\n\r\n{page}".encode()
            )
        writer.close()


def _client(config: ProviderConfig) -> SignIn:
    issuer = (config.issuer or ISSUER).rstrip("/")
    url = urlsplit(issuer)
    if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.hostname or "")):
        raise ConfigError("providers.chatgpt.issuer must be an https URL")
    if config.client_id:
        return SignIn(issuer=issuer, client_id=config.client_id)
    with suppress(OSError, ValueError):  # signing in again reuses the registration
        stored = msgspec.json.decode(token_path().read_bytes(), type=SignIn)
        if stored.issuer == issuer and not stored.is_codex:
            return SignIn(issuer=issuer, client_id=stored.client_id, host_id=stored.host_id)
    from uuid import uuid4

    return SignIn(issuer=issuer, client_id=_REGISTRAR, host_id=uuid4().urn)


async def _exchange(old: SignIn, grant: dict[str, str], nonce: str | None = None) -> SignIn:
    """New tokens for a code or a refresh token. `nonce` is that of a sign-in in progress."""
    form = grant | {"client_id": old.client_id} | ({} if old.is_codex else {"resource": API})
    path = "/oauth/token" if old.is_codex else "/api/accounts/oauth/token"
    tokens = await _post(old.issuer, path, form)
    access = str(tokens["access_token"])
    identity = _claims(str(tokens.get("id_token")))
    claims = _claims(access) | identity
    account = (claims.get("https://api.openai.com/auth") or {}).get("chatgpt_account_id")
    if old.is_codex and not (account or old.account_id):
        raise ProviderError("auth", "this account has no ChatGPT plan: sign in with another")
    if nonce and not old.is_codex:
        _check_grant(old, identity, str(tokens.get("scope", _PLAN_SCOPE)), nonce)
    return replace(
        old,
        access_token=access,
        refresh_token=tokens.get("refresh_token") or old.refresh_token,
        account_id=account or old.account_id,
        email=claims.get("email") or old.email,
        expires_at=_claims(access).get("exp")
        or time.time() + float(tokens.get("expires_in", 3600)),
    )


def _check_grant(client: SignIn, identity: Json, scope: str, nonce: str) -> None:
    audience = identity.get("aud")
    is_for_us = client.client_id in (audience if isinstance(audience, list) else [audience])
    is_from_issuer = str(identity.get("iss")).rstrip("/") == client.issuer
    if not (is_for_us and is_from_issuer and identity.get("nonce") == nonce):
        raise ProviderError("auth", f"the tokens are not those of this sign-in: {_AGAIN}")
    if _PLAN_SCOPE not in scope.split():
        raise ProviderError("auth", f"the use of your plan was not allowed: {_AGAIN}, and allow it")


async def _post(issuer: str, path: str, form: dict[str, str]) -> Json:
    from treadle.llm.http import Route, root_cause
    from treadle.llm.http_reply import TransportError

    headers = {"content-type": "application/x-www-form-urlencoded"}
    try:
        async with (
            asyncio.timeout(TOKEN_SECONDS),
            Route(issuer + path).open(headers, urlencode(form).encode()) as reply,
        ):
            answer = _object(await reply.read(2**20))
    except (TransportError, TimeoutError) as error:
        raise ProviderError("connection", f"cannot reach {issuer} ({root_cause(error)})") from None
    if reply.ok and answer.get("access_token"):
        return answer
    if reply.status >= 500 or reply.status == 429:
        raise ProviderError("overload", f"{issuer} failed (HTTP {reply.status})")
    reason = answer.get("error") or f"HTTP {reply.status}"
    reason = reason.get("code") if isinstance(reason, dict) else reason
    raise ProviderError("auth", f"the ChatGPT sign-in is not valid ({_one_line(reason)}): {_AGAIN}")


def _claims(token: str) -> Json:
    """Read without checking the signature: the token came straight from the issuer, over TLS."""
    try:
        return _object(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    except (IndexError, ValueError):
        return {}


def _object(data: bytes) -> Json:
    try:
        return msgspec.json.decode(data, type=Json)
    except ValueError:
        return {}


def _one_line(words: object) -> str:
    return " ".join(clip(strip_controls(str(words)), 200).split())


def _refuse_newer_file() -> None:
    with suppress(OSError):
        version = _object(token_path().read_bytes()).get("version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ProviderError("auth", newer_format(token_path(), version, FORMAT_VERSION))


@contextmanager
def _locked() -> Iterator[None]:
    path = token_path().with_suffix(".lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a", opener=_owner_only) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        message = f"cannot keep the ChatGPT sign-in in {path.parent}: {error.strerror}"
        raise ProviderError("auth", message) from error


def _replace(sign_in: SignIn) -> None:
    with _locked():
        _write(sign_in)


def _write(sign_in: SignIn) -> None:
    replace_file(token_path(), msgspec.json.encode(sign_in))


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
