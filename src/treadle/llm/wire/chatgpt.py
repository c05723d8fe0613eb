"""Responses as a ChatGPT plan serves them: a sign-in in place of a key, and fewer options."""

import asyncio
from typing import Any

from msgspec.structs import replace

from treadle.llm.chatgpt_login import API, ORIGINATOR, SignIn, current_sign_in
from treadle.llm.credentials import Credential, Headers
from treadle.llm.endpoint import Endpoint
from treadle.llm.messages import Json
from treadle.llm.presets import PRESETS
from treadle.llm.profiles import Profile
from treadle.llm.provider import Request
from treadle.llm.wire.client import Client
from treadle.llm.wire.responses import Responses


class ChatGPT(Responses):
    """The adapter for a ChatGPT plan."""

    def __init__(self, endpoint: Endpoint) -> None:
        if not endpoint.config.base_url:
            endpoint = replace(endpoint, base_url=API)
        super().__init__(endpoint)
        self.client = Client(endpoint, _PlanCredential(endpoint))

    async def model_ids(self) -> list[str]:
        """A plan has no documented list."""
        return [str(PRESETS["chatgpt"].default_model)]

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        body = super().body(request, tools, profile)
        body.setdefault("instructions", "You are a helpful assistant.")  # it insists on some
        return body


class _PlanCredential(Credential):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._sign_in: SignIn | None = None
        self._rejected: SignIn | None = None

    async def authorize(
        self, url: str, headers: Headers, body: bytes | None
    ) -> tuple[str, Headers]:
        sign_in = self._sign_in
        if sign_in is None or sign_in.expires_soon or sign_in == self._rejected:
            sign_in = await asyncio.to_thread(current_sign_in, rejected=self._rejected)
            self._sign_in = sign_in
            self._rejected = None
        sent = {**self._carrying(sign_in.access_token), "originator": ORIGINATOR}
        if sign_in.is_codex:
            url = url.replace(API, PRESETS["chatgpt"].base_url, 1)
            sent["chatgpt-account-id"] = sign_in.account_id
            sent["openai-beta"] = "responses=experimental"
        return url, {**sent, **headers}

    def discard(self, refused: Headers) -> bool:
        if self._sign_in and refused["authorization"].endswith(self._sign_in.access_token):
            self._rejected = self._sign_in
        return True
