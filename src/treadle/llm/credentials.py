"""Putting credentials on a request: a key, a command's token, or a cloud's own sign-in."""

from collections.abc import Mapping

from treadle.llm.endpoint import Endpoint

Headers = Mapping[str, str]


class Credential:
    """A fixed key, or none. Subclasses obtain theirs, and can replace one that is refused."""

    #: How long obtaining it may take, in seconds.
    patience = 0.0

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def authorize(
        self, url: str, headers: Headers, body: bytes | None
    ) -> tuple[str, Headers]:
        """The address and headers to send. Raises `ProviderError` or `ConfigError`."""
        key = self._endpoint.key
        return url, {**self._carrying(key), **headers} if key else headers

    def discard(self, refused: Headers) -> bool:
        """The server refused these headers. True if authorizing again may give better ones."""
        return False

    def _carrying(self, key: str) -> Headers:
        self._endpoint.secrets.add(key)
        names = self._endpoint.key_headers
        if self._endpoint.cloud and key.startswith("eyJ"):  # an Entra token, not a resource's key
            names = ("authorization",)
        return {name: f"Bearer {key}" if name == "authorization" else key for name in names}


def credential_for(endpoint: Endpoint) -> Credential:
    """A key wins over a command, and a command over the cloud's default credentials."""
    cloud = endpoint.cloud
    if endpoint.key_command:
        from treadle.llm.expiring_credentials import from_command

        return from_command(endpoint, endpoint.key_command)
    if endpoint.key or cloud is None or cloud.identity is None:
        return Credential(endpoint)
    if endpoint.headers.keys() & {"authorization", *cloud.key_headers}:
        return Credential(endpoint)  # the settings' own headers carry the key
    from treadle.llm.expiring_credentials import from_cloud

    return from_cloud(endpoint, cloud, cloud.identity)
