"""Signing in to a remote server. Tokens refresh by themselves; only `login` involves a person."""

import contextlib
import functools
from collections.abc import Callable
from urllib.parse import urljoin, urlsplit

from mcp.client.oauth import (
    AuthContext,
    Challenge,
    Grant,
    GrantContext,
    OAuthApp,
    OAuthError,
    RegisteredClient,
    ServerSettings,
    authorize_in_browser,
    client_credentials,
    jwt_bearer,
)

from treadle.errors import ConfigError, TreadleError
from treadle.llm.endpoint import is_loopback
from treadle.mcp.config import IdentityProvider, OAuthConfig, ServerConfig
from treadle.mcp.remote import http_client
from treadle.mcp.tokens import TokenFile

LOGIN_SECONDS = 300
_ISSUER = "issuer"
_OWN_ISSUER = "own_issuer"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type"


class SignIn:
    """One server's sign-in. `auth` adds its token to requests."""

    def __init__(self, config: ServerConfig, tokens: TokenFile) -> None:
        self.challenge: Challenge | None = None  # the server's latest, which may ask for scopes
        self._config = config.oauth
        self._tokens = tokens
        self._url = config.url
        try:
            app = OAuthApp(
                "Treadle",
                store=tokens,
                client_metadata_url=config.oauth.client_metadata_url or None,
                server_settings=self._settings,
                http_client_factory=functools.partial(http_client, config.url),
            )
        except ValueError as error:
            raise ConfigError(f"its `oauth` is wrong: {error}") from None
        self.auth = app.auth(config.url, user_id="local")

    async def login(self, show: Callable[[str], object]) -> None:
        async def open_url(loopback: str) -> None:
            """The SDK offers a redirect, but the person should see where it leads."""
            async with http_client(loopback) as client:
                show((await client.get(loopback)).headers["location"])

        if self._config.unattended:
            return
        await self._accept_own_issuer()
        if self._config.client_id and not await self._issuer():
            # The client's secret then goes to this issuer only, whatever the server says later.
            issuer = (await self.auth.discover()).authorization_server.issuer
            await self._tokens.compare_and_set(_ISSUER, None, issuer, None)
        await authorize_in_browser(
            self.auth, self.challenge, open_url=open_url, timeout=LOGIN_SECONDS
        )
        self.challenge = None

    async def logout(self) -> bool:
        """Whether there was a sign-in. It is revoked too, where the issuer offers that."""
        signed_in = await self.auth.get_tokens() is not None
        await self.auth.delete_tokens()
        for key in (_ISSUER, _OWN_ISSUER):
            if issuer := await self._tokens.get(key):
                await self._tokens.compare_and_set(key, issuer, None, None)
        return signed_in

    async def _accept_own_issuer(self) -> None:
        """Servers of March 2025 sign users in themselves, and may name a path as the issuer.

        The SDK refuses metadata that names another issuer than its address. That is waived only
        for an issuer on the server's own origin, which is then the only one that is used.
        """
        try:
            await self.auth.discover()
        except OAuthError as error:
            if error.reason != "issuer_mismatch" or self._config.issuer:
                return  # signing in reports it
            origin = urljoin(self._url, "/")
            async with http_client(origin) as client:
                response = await client.get(f"{origin}.well-known/oauth-authorization-server")
            with contextlib.suppress(ValueError, KeyError, TypeError):
                if str(response.json()["issuer"]).startswith(origin):
                    await self._tokens.compare_and_set(_OWN_ISSUER, None, origin[:-1], None)

    async def _issuer(self) -> str | None:
        return self._config.issuer or await self._tokens.get(_ISSUER)

    async def _settings(self, context: AuthContext) -> ServerSettings:
        config = self._config
        client = None
        if config.client_id and (issuer := await self._issuer()):
            secret = config.client_secret or None
            client = RegisteredClient(
                issuer=issuer, client_id=config.client_id, client_secret=secret
            )
        port = config.callback_port
        own_issuer = None if config.issuer else await self._tokens.get(_OWN_ISSUER)
        scopes = config.scopes.split() if isinstance(config.scopes, str) else config.scopes
        return ServerSettings(
            client=client,
            issuer=config.issuer or own_issuer,
            skip_issuer_metadata_validation=own_issuer is not None,
            grant=_grant(config),
            scopes=(scopes or []) if config.unattended else scopes,
            # A client that was registered by hand has this address on record, as for Claude Code.
            redirect_uri=f"http://localhost:{port}/callback" if port else None,
            allow_fixed_redirect_uri=bool(port),
        )


def _grant(config: OAuthConfig) -> Grant | None:
    if config.identity_provider:
        return jwt_bearer(functools.partial(_exchange_id_token, config.identity_provider))
    return client_credentials if config.unattended else None


async def _exchange_id_token(provider: IdentityProvider, context: GrantContext) -> str:
    """Trade the user's ID token for an assertion that the server's issuer accepts (RFC 8693)."""
    address = urlsplit(provider.token_endpoint)
    if address.scheme != "https" and not is_loopback(address.hostname or ""):
        raise TreadleError("needs an https address in `oauth.identityProvider.tokenEndpoint`")
    form = {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "requested_token_type": f"{_TOKEN_TYPE}:id-jag",
        "subject_token_type": f"{_TOKEN_TYPE}:id_token",
        "subject_token": provider.id_token,
        "audience": context.issuer,
        "resource": context.resource,
        "scope": " ".join(context.scopes),
        "client_id": provider.client_id,
        "client_secret": provider.client_secret,
    }
    async with http_client(provider.token_endpoint) as client:
        given = {name: value for name, value in form.items() if value}
        response = await client.post(provider.token_endpoint, data=given)
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return str(response.json()["access_token"])
    raise TreadleError(f"was refused by the identity provider, with HTTP {response.status_code}")
