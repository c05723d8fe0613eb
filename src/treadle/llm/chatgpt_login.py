"""Signing in with a ChatGPT plan: OAuth with PKCE, and the file that keeps the tokens."""

import asyncio
import base64
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec
from msgspec import Struct

from treadle.errors import ConfigError, TreadleError
from treadle.llm.config import ProviderConfig
from treadle.llm.endpoint import is_loopback, variable
from treadle.llm.messages import Json
from treadle.llm.provider import ProviderError
from treadle.llm.text import clip, strip_controls

CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"  # OpenAI's public client for command-line agents
ISSUER = "https://auth.openai.com"
ORIGINATOR = "treadle"
PORT = 1455  # the only one that the default client may redirect to
FORMAT_VERSION = 1
LOGIN_SECONDS = 600.0
TOKEN_SECONDS = 30.0
REFRESH_MARGIN = 300.0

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

    @property
    def expires_soon(self) -> bool:
        return self.expires_at - time.time() < REFRESH_MARGIN

    def __repr__(self) -> str:
        return f"SignIn({self.email})"


def token_path() -> Path:
    folder = Path(variable("XDG_CONFIG_HOME") or "")
    return (
        folder if folder.is_absolute() else Path.home() / ".config"
    ) / "treadle/chatgpt-auth.json"


async def login(
    show_url: Callable[[str], object], config: ProviderConfig | None = None, *, port: int = PORT
) -> str:
    """Wait while the user signs in at the URL given to `show_url`. Returns the account's email."""
    from hashlib import sha256
    from secrets import token_urlsafe

    blank = _client(config or ProviderConfig())
    _refuse_newer_file()
    verifier = token_urlsafe(48)
    callback = _Callback(token_urlsafe(24))
    try:
        server = await asyncio.start_server(callback.serve, "127.0.0.1", port)
    except OSError as error:
        raise TreadleError(f"cannot listen on port {port}: is another sign-in open?") from error
    try:
        redirect = f"http://localhost:{server.sockets[0].getsockname()[1]}/auth/callback"
        challenge = base64.urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": blank.client_id,
            "redirect_uri": redirect,
            "scope": "openid profile email offline_access",
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
            "state": callback.state,
            "id_token_add_organizations": "true",
            "codex_cli_simplified_flow": "true",
            "originator": ORIGINATOR,
        }
        show_url(f"{blank.issuer}/oauth/authorize?{urlencode(query)}")
        code = await callback.code()
    finally:
        server.close()
    grant = {"code": code, "redirect_uri": redirect, "code_verifier": verifier}
    sign_in = await _exchange(blank, {"grant_type": "authorization_code", **grant})
    await asyncio.to_thread(_replace, sign_in)
    return sign_in.email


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
        grant = {"refresh_token": sign_in.refresh_token, "scope": "openid profile email"}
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

    async def code(self) -> str:
        try:
            answer = await asyncio.wait_for(self._answer, LOGIN_SECONDS)
        except TimeoutError:
            raise TreadleError(f"the sign-in was not finished in time: {_AGAIN}") from None
        if "code" not in answer:
            reason = answer.get("error_description") or answer.get("error") or "no code"
            raise TreadleError(f"the sign-in was refused ({_one_line(reason)})")
        return answer["code"]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Browsers open spare connections that say nothing and are still there when the loop ends.
        quiet = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with suppress(*quiet):
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            url = urlsplit(head.partition(" ")[2].partition(" ")[0])
            answer = dict(parse_qsl(url.query))
            ours = url.path == "/auth/callback" and answer.get("state") == self.state
            status = "200 OK" if ours else "400 Bad Request"
            page = (
                "You can go back to Treadle." if ours else "This is not the sign-in that is open."
            )
            writer.write(
                f"HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\n"
                f"Content-Length: {len(page)}\r\n\r\n{page}".encode()
            )
            if ours and not self._answer.done():
                self._answer.set_result(answer)
        writer.close()


def _client(config: ProviderConfig) -> SignIn:
    issuer = (config.issuer or ISSUER).rstrip("/")
    url = urlsplit(issuer)
    if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.hostname or "")):
        raise ConfigError("providers.chatgpt.issuer must be an https URL")
    return SignIn(issuer=issuer, client_id=config.client_id or CLIENT_ID)


async def _exchange(old: SignIn, grant: dict[str, str]) -> SignIn:
    tokens = await _post(old.issuer, grant | {"client_id": old.client_id})
    access = str(tokens["access_token"])
    claims = _claims(access) | _claims(str(tokens.get("id_token")))
    account = (claims.get("https://api.openai.com/auth") or {}).get("chatgpt_account_id")
    if not (account or old.account_id):
        raise ProviderError("auth", "this account has no ChatGPT plan: sign in with another")
    return msgspec.structs.replace(
        old,
        access_token=access,
        refresh_token=tokens.get("refresh_token") or old.refresh_token,
        account_id=account or old.account_id,
        email=claims.get("email") or old.email,
        expires_at=_claims(access).get("exp")
        or time.time() + float(tokens.get("expires_in", 3600)),
    )


async def _post(issuer: str, form: dict[str, str]) -> Json:
    from treadle.llm.connection import TransportError
    from treadle.llm.http import Route, root_cause

    headers = {"content-type": "application/x-www-form-urlencoded"}
    try:
        async with (
            asyncio.timeout(TOKEN_SECONDS),
            Route(f"{issuer}/oauth/token").open(headers, urlencode(form).encode()) as reply,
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
            raise ProviderError("auth", f"{token_path()} is from a newer Treadle: upgrade Treadle")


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
    draft = token_path().with_suffix(".new")
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=_owner_only) as file:
        file.write(msgspec.json.encode(sign_in))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(token_path())


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
