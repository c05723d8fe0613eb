"""Signing in to a remote server. Tokens refresh by themselves; only `login` involves a person."""

import functools
from collections.abc import Callable

from mcp.client.oauth import (
    AuthContext,
    Challenge,
    OAuthApp,
    RegisteredClient,
    ServerSettings,
    authorize_in_browser,
)

from treadle.errors import ConfigError
from treadle.mcp.config import ServerConfig
from treadle.mcp.remote import http_client
from treadle.mcp.tokens import TokenFile

LOGIN_SECONDS = 300
_ISSUER = "issuer"


class SignIn:
    def __init__(self, config: ServerConfig, tokens: TokenFile) -> None:
        self.challenge: Challenge | None = None  # the server's latest, which may ask for scopes
        self._config = config.oauth
        self._tokens = tokens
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
        if issuer := await self._tokens.get(_ISSUER):
            await self._tokens.compare_and_set(_ISSUER, issuer, None, None)
        return signed_in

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
        return ServerSettings(
            client=client,
            issuer=config.issuer or None,
            scopes=config.scopes.split() if isinstance(config.scopes, str) else config.scopes,
            # A client that was registered by hand has this address on record, as for Claude Code.
            redirect_uri=f"http://localhost:{port}/callback" if port else None,
            allow_fixed_redirect_uri=bool(port),
        )
