"""The clouds' variations on Messages and generateContent: the model moves into the address."""

import base64
import struct
from typing import Any
from urllib.parse import quote
from zlib import crc32

import msgspec

from treadle.llm.messages import Json
from treadle.llm.profiles import Profile
from treadle.llm.provider import Request
from treadle.llm.text import to_json
from treadle.llm.wire.anthropic import Anthropic, api_version
from treadle.llm.wire.framing import MAX_LINE_BYTES, Lines, StreamError
from treadle.llm.wire.gemini import Gemini

_PRELUDE = struct.Struct(">III")  # the frame's length, its headers' length, and their checksum
_CHECKSUM_BYTES = 4
#: The sizes of the header values that have a fixed one, by their type's number.
_VALUE_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class VertexClaude(Anthropic):
    """Claude on Vertex. The API version travels in the body."""

    def url(self) -> str:
        model = quote(self.endpoint.model_id, safe="@")
        return self.endpoint.url(f"/models/{model}:streamRawPredict")

    def headers(self, request: Request | None, profile: Profile) -> dict[str, str]:
        return {}

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        body = super().body(request, tools, profile)
        del body["model"]
        return body | {"anthropic_version": api_version(request, profile)}


class VertexGemini(Gemini):
    """Gemini on Vertex, whose base URL already holds the API version and the project."""

    version_path = ""


class AwsFrames(Lines):
    """AWS's binary event stream. Each frame holds one of Anthropic's events, in base64."""

    def feed(self, data: bytes) -> list[bytes]:
        self._rest += data
        payloads = []
        while len(self._rest) >= _PRELUDE.size:
            length, headers_length, checksum = _PRELUDE.unpack_from(self._rest)
            if checksum != crc32(self._rest[:8]) or not 16 <= length <= MAX_LINE_BYTES:
                raise StreamError("it is not an AWS event stream")
            if len(self._rest) < length:
                break
            frame = bytes(self._rest[: length - _CHECKSUM_BYTES])
            if crc32(frame) != int.from_bytes(self._rest[len(frame) : length]):
                raise StreamError("an event's checksum is wrong")
            del self._rest[:length]
            start = _PRELUDE.size + headers_length
            payloads.append(_event(frame[_PRELUDE.size : start], frame[start:]))
        return payloads

    def close(self) -> list[bytes]:
        return []


class BedrockClaude(VertexClaude):
    """Claude on Bedrock's runtime API, where the address also says whether to stream."""

    framing = AwsFrames

    def url(self) -> str:
        model = quote(self.endpoint.model_id, safe=":")
        return self.endpoint.url(f"/model/{model}/invoke-with-response-stream")

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        body = super().body(request, tools, profile)
        del body["stream"]
        if betas := self.endpoint.headers.get("anthropic-beta"):  # it reads them only here
            body["anthropic_beta"] = [beta.strip() for beta in betas.split(",")]
        return body


def _event(encoded_headers: bytes, payload: bytes) -> bytes:
    """A frame's content as an event of Messages."""
    try:
        headers = _headers(encoded_headers)
        fields = msgspec.json.decode(payload or b"{}", type=Json)
        if headers.get(":message-type") == "event":
            return base64.b64decode(fields["bytes"]) if "bytes" in fields else b'{"type":"ping"}'
    except (ValueError, LookupError, TypeError) as error:
        raise StreamError(f"an event has an unexpected shape: {error}") from error
    code = headers.get(":exception-type") or headers.get(":error-code")
    message = fields.get("message") or fields.get("Message") or headers.get(":error-message")
    return to_json({"type": "error", "error": {"type": code, "message": message or code}})


def _headers(data: bytes) -> dict[str, str]:
    headers = {}
    while data:
        end = 1 + data[0]
        name = data[1:end].decode()
        size = _VALUE_SIZES.get(data[end])
        start = end + 1
        if size is None:
            size = int.from_bytes(data[start : start + 2])
            start += 2
        headers[name] = data[start : start + size].decode(errors="replace")
        data = data[start + size :]
    return headers
