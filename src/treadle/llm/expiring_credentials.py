"""Credentials that have to be fetched, and expire: a command's key, or a cloud's identity.

The clouds' libraries are extras. They block on files, programs and the network, so they run on
a thread.
"""

import asyncio
import functools
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from treadle.errors import ConfigError, needs_extra
from treadle.llm.clouds import UNKNOWN_PROJECT, Cloud
from treadle.llm.credentials import Credential, Headers
from treadle.llm.endpoint import Endpoint
from treadle.llm.provider import ProviderError
from treadle.llm.text import clip, strip_controls

COMMAND_SECONDS = 60.0
COMMAND_TTL = 300.0  # seconds for which a command's key is reused, unless the settings say
EXPIRY_MARGIN = 300.0  # a cloud's token is replaced this many seconds before it expires
MAX_KEY_BYTES = 2**16


def from_command(endpoint: Endpoint, command: str) -> Credential:
    """The key that a command prints."""
    ttl = COMMAND_TTL if endpoint.config.api_key_ttl is None else endpoint.config.api_key_ttl
    return _TokenCredential(endpoint, _command_token(command, ttl))


def from_cloud(endpoint: Endpoint, cloud: Cloud, identity: str) -> Credential:
    """The default credentials of `aws`, `google` or `azure`."""
    kinds = {"aws": _AwsCredential, "google": _GoogleCredential, "azure": _AzureCredential}
    return kinds[identity](endpoint, cloud)


class _Token:
    """A token that expires. Requests that need a new one at the same time share one fetch."""

    def __init__(self, fetch: Callable[[], Awaitable[tuple[str, float]]]) -> None:
        self._fetch = fetch  # gives the token, and the time until which it may be used
        self._value = ""
        self._good_until = 0.0
        self._locks: WeakKeyDictionary[object, asyncio.Lock] = WeakKeyDictionary()  # by loop

    async def get(self) -> str:
        async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
            # The wall clock, because the monotonic one stands still while a laptop sleeps.
            if time.time() >= self._good_until:
                self._value, self._good_until = await self._fetch()
            return self._value

    def discard(self, refused: Headers) -> None:
        """Another request may have replaced the refused token already."""
        if any(value.removeprefix("Bearer ") == self._value for value in refused.values()):
            self._good_until = 0.0


class _TokenCredential(Credential):
    patience = COMMAND_SECONDS

    def __init__(self, endpoint: Endpoint, token: _Token) -> None:
        super().__init__(endpoint)
        self._token = token

    async def authorize(
        self, url: str, headers: Headers, body: bytes | None
    ) -> tuple[str, Headers]:
        return url, {**self._carrying(await self._token.get()), **headers}

    def discard(self, refused: Headers) -> bool:
        self._token.discard(refused)
        return True


@functools.cache
def _command_token(command: str, ttl: float) -> _Token:
    """Shared by all the models of a provider, since a command may ask for a fingerprint."""

    async def fetch() -> tuple[str, float]:
        return await _run_key_command(command), time.time() + ttl

    return _Token(fetch)


async def _run_key_command(command: str) -> str:
    """It runs in the home folder, so that no project can supply the program that it names."""
    from tempfile import TemporaryFile

    # Reading after the exit, and not to the end, lets the command leave an agent running.
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    with open(reader, "rb") as output, open(writer, "wb") as stdout, TemporaryFile() as stderr:
        try:
            process = await asyncio.create_subprocess_shell(
                command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=home if os.path.isdir(home := os.path.expanduser("~")) else "/",
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ProviderError("auth", f"api_key_command cannot start: {error}") from error
        try:
            await asyncio.wait_for(process.wait(), COMMAND_SECONDS)
        except TimeoutError:
            message = f"api_key_command did not finish in {COMMAND_SECONDS:g} s"
            raise ProviderError("auth", message) from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            stderr.seek(0)
            said = _one_line(stderr.read(MAX_KEY_BYTES).decode(errors="replace"))
            message = f"api_key_command failed with status {process.returncode}: {said}"
            raise ProviderError("auth", message.removesuffix(": "))
        key = (output.read(MAX_KEY_BYTES) or b"").decode("utf-8-sig", "replace").strip()
    key = key.removeprefix("Bearer ")
    if not key or " " in key or not (key.isascii() and key.isprintable()):
        printed = "more than a key" if key else "nothing"
        advice = "it must print only the key, and anything else on standard error"
        raise ProviderError("auth", f"api_key_command printed {printed}: {advice}")
    return key


class _AwsCredential(Credential):
    """Signature Version 4, with botocore's default chain: variables, profiles, SSO and roles."""

    patience = COMMAND_SECONDS

    def __init__(self, endpoint: Endpoint, cloud: Cloud) -> None:
        super().__init__(endpoint)
        self._cloud = cloud
        self._credentials: Any = None

    async def authorize(
        self, url: str, headers: Headers, body: bytes | None
    ) -> tuple[str, Headers]:
        return url, await asyncio.to_thread(self._sign, url, headers, body)

    def discard(self, refused: Headers) -> bool:
        self._credentials = None  # the user may have signed in again since they were read
        return True

    def _sign(self, url: str, headers: Headers, body: bytes | None) -> Headers:
        with needs_extra("bedrock"):
            from botocore.auth import SigV4Auth
            from botocore.awsrequest import AWSRequest
            from botocore.session import Session

        with _explained("AWS", "run `aws sso login`, or set AWS_BEARER_TOKEN_BEDROCK"):
            self._credentials = found = self._credentials or Session().get_credentials()
            if found is None:
                raise LookupError("none were found")
            keys = found.get_frozen_credentials()
        self._endpoint.secrets.update(filter(None, (keys.access_key, keys.secret_key, keys.token)))
        if body is not None:
            headers = {"content-type": "application/json", **headers}
        request = AWSRequest("GET" if body is None else "POST", url, headers, body)
        SigV4Auth(keys, self._cloud.scope, self._cloud.region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}


class _GoogleCredential(_TokenCredential):
    """Application Default Credentials, which also name the project if no variable does."""

    def __init__(self, endpoint: Endpoint, cloud: Cloud) -> None:
        super().__init__(endpoint, _Token(lambda: asyncio.to_thread(self._fetch, cloud.scope)))
        self._project: str | None = None
        self._billed: Headers = {}

    async def authorize(
        self, url: str, headers: Headers, body: bytes | None
    ) -> tuple[str, Headers]:
        url, headers = await super().authorize(url, headers, body)
        if UNKNOWN_PROJECT in url and not self._project:
            raise ConfigError("vertex needs a project: set GOOGLE_CLOUD_PROJECT")
        return url.replace(UNKNOWN_PROJECT, self._project or ""), {**self._billed, **headers}

    def _fetch(self, scope: str) -> tuple[str, float]:
        import warnings
        from datetime import UTC

        with needs_extra("vertex"):
            import google.auth
            import requests  # noqa: F401  (the transport hides its absence behind another error)
            from google.auth.transport.requests import Request

        warnings.filterwarnings("ignore", module=r"google\.auth\._default")  # about quota projects
        with _explained("Google", "run `gcloud auth application-default login`"):
            found: Any
            found, project = google.auth.default(scopes=[scope])
            found.refresh(Request())
        quota_project = getattr(found, "quota_project_id", None)
        self._project = project or quota_project
        if quota_project and self._endpoint.type == "gemini":  # as Google's SDK does
            self._billed = {"x-goog-user-project": quota_project}
        expiry = found.expiry.replace(tzinfo=UTC).timestamp() if found.expiry else float("inf")
        return found.token, expiry - EXPIRY_MARGIN


class _AzureCredential(_TokenCredential):
    """An Entra token from `DefaultAzureCredential`: variables, a managed identity or `az login`."""

    def __init__(self, endpoint: Endpoint, cloud: Cloud) -> None:
        super().__init__(endpoint, _Token(lambda: asyncio.to_thread(self._fetch, cloud.scope)))

    def _carrying(self, key: str) -> Headers:
        self._endpoint.secrets.add(key)
        return {"authorization": f"Bearer {key}"}

    def _fetch(self, scope: str) -> tuple[str, float]:
        import logging

        with needs_extra("azure"):
            from azure.identity import DefaultAzureCredential

        # With no handler, its warnings would be printed over the terminal's display.
        if not (log := logging.getLogger("azure")).handlers:
            log.addHandler(logging.NullHandler())
        advice = f"run `az login`, or set {self._endpoint.key_variable}"
        with _explained("Azure", advice), DefaultAzureCredential() as credential:
            token = credential.get_token(scope)
        return token.token, token.expires_on - EXPIRY_MARGIN


@contextmanager
def _explained(cloud: str, advice: str) -> Iterator[None]:
    """A credential chain raises the errors of every library and program that it tries."""
    try:
        yield
    except Exception as error:
        message = f"no usable {cloud} credentials ({_one_line(str(error))}): {advice}"
        raise ProviderError("auth", message) from error


def _one_line(text: str) -> str:
    return " ".join(clip(strip_controls(text), 400).split())
