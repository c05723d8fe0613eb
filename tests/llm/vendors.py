"""Each built-in provider's server, simulated: its address, credentials, limits and cache.

A `Vendor` rejects what the real server is known to reject, and counts cached tokens by that
vendor's rules. What the model says is up to the `model` function that it is given.
"""

import base64
import hashlib
import hmac
import json
import re
import struct
from dataclasses import dataclass, field
from urllib.parse import quote, unquote
from zlib import crc32

from tests.llm import replies, strict
from tests.llm.loopback import KEY, failure
from tests.llm.strict import RejectedError, need
from treadle.llm.chatgpt_login import token_path
from treadle.llm.presets import PRESETS

AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIAFAKEFAKEFAKE", "AWS_SECRET_ACCESS_KEY": "fake/secret"}
LOOK_BACK = 20  # blocks that a cache mark searches for an earlier prefix


@dataclass
class Route:
    """`variables` set the provider up; in them, `{url}` is the server's address."""

    protocol: str
    path: str
    variables: dict
    credential: str = "authorization"  # the header that must hold the key
    check: object = None  # of the body, if stricter than the protocol's
    marks: bool = False  # it caches only at marks
    affinity: tuple = ()  # a cache is found only if one of these headers or fields is sent
    bills_writes: bool = False
    default_limit: int | None = None  # the output limit of a request that names none
    model: str | None = None  # if not the provider's default


def _chat(name, key=None, **facts):
    variables = {key or f"{name}_API_KEY": KEY, f"{name}_BASE_URL": "{url}/v1"}
    return Route("chat", "/v1/chat/completions", variables, **facts)


def _claude(path, variables, credential="authorization", **facts):
    return Route("anthropic", path, variables, credential, marks=True, bills_writes=True, **facts)


def _gpt(path, variables, credential="authorization", affinity=("prompt_cache_key",), **facts):
    facts |= {"affinity": affinity, "bills_writes": True}
    return Route("responses", path, variables, credential, **facts)


_AWS = {"AWS_REGION": "eu-west-1", **AWS_KEYS}
_MANTLE = {"ANTHROPIC_BEDROCK_MANTLE_BASE_URL": "{url}/anthropic", **_AWS}
_GOOGLE = {"GOOGLE_CLOUD_PROJECT": "demo", "GOOGLE_CLOUD_LOCATION": "europe-west4"}
_VERTEX = "projects/demo/locations/europe-west4/publishers"
_GENERATE = r"models/gemini[\w.-]+:streamGenerateContent\?alt=sse"

#: By provider, and after a space the route, where a provider has several.
ROUTES = {
    "anthropic": _claude(
        "/v1/messages", {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": "{url}"}, "x-api-key"
    ),
    "openai": _gpt("/v1/responses", {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "{url}/v1"}),
    "chatgpt": _gpt("/responses", {}, affinity=("session-id",), check=strict.chatgpt),
    "gemini": Route(
        "gemini",
        f"/v1beta/{_GENERATE}",
        {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": "{url}"},
        "x-goog-api-key",
    ),
    "openrouter": _chat("OPENROUTER", marks=True, bills_writes=True, affinity=("session_id",)),
    "openrouter auto": _chat(
        "OPENROUTER", marks=True, affinity=("session_id",), model="openrouter/auto"
    ),
    "deepseek": _chat("DEEPSEEK", check=strict.deepseek),
    "xai": _chat("XAI", affinity=("x-grok-conv-id",)),
    "mistral": _chat(
        "MISTRAL", check=strict.mistral, affinity=("prompt_cache_key",), default_limit=4096
    ),
    "groq": _chat("GROQ", check=strict.groq, default_limit=2048),
    "cerebras": _chat("CEREBRAS"),
    "together": _chat("TOGETHER", default_limit=2048),
    "kimi": _chat("KIMI", "MOONSHOT_API_KEY", check=strict.kimi),
    "glm": _chat("GLM", "ZAI_API_KEY", check=strict.glm),
    "minimax": _claude(
        "/anthropic/v1/messages",
        {"MINIMAX_API_KEY": KEY, "MINIMAX_BASE_URL": "{url}/anthropic"},
        "x-api-key",
    ),
    "bedrock": _claude("/anthropic/v1/messages", _MANTLE, "bedrock-mantle"),
    "bedrock runtime": _claude(
        r"/model/[^/]+/invoke-with-response-stream",
        {"ANTHROPIC_BEDROCK_BASE_URL": "{url}", **_AWS},
        "bedrock",
        check=strict.bedrock,
        model="eu.anthropic.claude-sonnet-5-5",
    ),
    "bedrock gpt": _gpt(
        "/openai/v1/responses", _MANTLE, "bedrock-mantle", model="openai.gpt-6.2-sol"
    ),
    "vertex": Route(
        "gemini",
        f"/v1beta1/{_VERTEX}/google/{_GENERATE}",
        {"GOOGLE_VERTEX_BASE_URL": "{url}", **_GOOGLE},
    ),
    "vertex claude": _claude(
        rf"/v1/{_VERTEX}/anthropic/models/claude[\w@-]+:streamRawPredict",
        {"ANTHROPIC_VERTEX_BASE_URL": "{url}/v1", **_GOOGLE},
        check=strict.vertex,
        model="claude-opus-5-5",
    ),
    "azure": _gpt(
        "/openai/v1/responses",
        {"AZURE_OPENAI_API_KEY": KEY, "AZURE_OPENAI_ENDPOINT": "{url}/"},
        "api-key",
    ),
    "foundry": _claude(
        "/anthropic/v1/messages",
        {"ANTHROPIC_FOUNDRY_API_KEY": KEY, "ANTHROPIC_FOUNDRY_BASE_URL": "{url}/anthropic/"},
        "x-api-key",
    ),
}


@dataclass
class Turn:
    """What the simulated model says. A call is (name, arguments)."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""


class Vendor:
    """An answer for `Server.play`. `rejections` keeps every complaint that it made."""

    def __init__(self, name, model=lambda request: Turn("ok")):
        self.route = ROUTES[name]
        self.provider = name.split()[0]
        self.model_id = self.route.model or PRESETS[self.provider].default_model
        self.spec = f"{self.provider}/{self.model_id}"
        self.model = model
        self.rejections = []
        self.caches = True
        self.limit = None  # cuts every reply here, whatever was asked for
        self._prefixes = set()
        self._count = 0

    def set_up(self, url, set_variable):
        """Point the provider at `url`. Returns the `providers` settings that it also needs."""
        for name, value in self.route.variables.items():
            set_variable(name, value.format(url=url))
        if self.provider == "chatgpt":
            stored = {"issuer": url, "client_id": "c", "access_token": KEY, "host_id": "urn:uuid:1"}
            token_path().parent.mkdir(parents=True, exist_ok=True)
            token_path().write_text(json.dumps(stored | {"version": 2, "expires_at": 2.0**40}))
            return {"chatgpt": {"base_url": url}}
        return {"vertex": {"api_key_command": f"echo {KEY}"}} if self.provider == "vertex" else {}

    def __call__(self, request):
        route, body = self.route, request.body
        if not re.fullmatch(route.path, request.path):
            return self._reject(404, f"no such path: {request.path}")
        if not self._is_authorized(request):
            return self._reject(401, "invalid api key")
        try:
            need(request.headers["user-agent"].startswith("treadle/"), "it poses as another client")
            (route.check or getattr(strict, route.protocol))(body)
            turn = self.model(request)
        except RejectedError as error:
            return self._reject(400, str(error))
        pieces = self._reply(turn, body, self._count_prompt(request, body))
        return aws_frames(pieces) if route.credential == "bedrock" else pieces

    def _reject(self, status, complaint):
        self.rejections.append(complaint)
        return failure(status, complaint)

    def _is_authorized(self, request):
        name = self.route.credential
        if not name.startswith("bedrock"):
            return request.headers.get(name) == (
                f"Bearer {KEY}" if name == "authorization" else KEY
            )
        sent = request.headers.get("authorization")
        return sent == f"Bearer {KEY}" or sent == aws_signature(request, "eu-west-1", name)

    def _count_prompt(self, request, body):
        """The tokens of the prompt, those read from the cache, and those written to it."""
        route = self.route
        keys = [request.headers.get(name) or body.get(name) for name in route.affinity]
        # With no key, each request reaches another of the vendor's many servers.
        digest = next(filter(None, keys), self._count) if route.affinity else "one cache"
        total, prefixes, marks = 0, [], []
        for block in _blocks(body):
            if block.pop("cache_control", None):
                marks.append(len(prefixes))
            text = json.dumps(block)
            total += 1500 if "iVBOR" in text else len(text) // 4
            digest = hash((digest, text))
            prefixes.append((digest, total))
        searched = stored = prefixes
        if route.marks:
            searched = [p for mark in marks for p in prefixes[max(mark - LOOK_BACK, 0) : mark + 1]]
            stored = [prefixes[mark] for mark in marks]
        least = 4096 if route.protocol == "gemini" else 1024
        read = max((size for key, size in searched if key in self._prefixes), default=0)
        read = read if route.marks else read // 128 * 128
        stored = [(key, size) for key, size in stored if size >= least and self.caches]
        self._prefixes.update(key for key, _ in stored)
        written = max((size for _, size in stored), default=read) - read
        return total, read, written if route.bills_writes else 0

    def _reply(self, turn, body, prompt):
        self._count += 1
        calls = [
            (f"c{self._count:04}n{index:03}", name, json.dumps(arguments))
            for index, (name, arguments) in enumerate(turn.calls)
        ]
        output = len(turn.text + turn.thinking) // 4 + sum(_tokens(call[2]) for call in calls) + 1
        fields = body.get("generationConfig", body)
        names = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
        asked = next(filter(None, map(fields.get, names)), self.route.default_limit)
        limit = min(filter(None, (asked, self.limit)), default=output)
        signature = f"{self.route.protocol}{self._count}"
        stream = replies.STREAMS[self.route.protocol]
        usage = (*prompt, min(output, limit))
        return stream(turn.text, calls, turn.thinking, signature, output > limit, usage=usage)


def _tokens(text):
    return max(len(text) // 4, 2 * text.count("\\n"))  # a line has at least two


def _blocks(body):
    """The prompt as the cache sees it: tools, then the system prompt, then the messages' parts."""
    yield from body.get("tools", ())
    system = body.get("system") or body.get("instructions") or body.get("systemInstruction")
    yield from system if isinstance(system, list) else [{"system": system}]
    for message in body.get("messages") or body.get("input") or body["contents"]:
        parts = message.pop("content", None) or message.pop("parts", [])
        yield message
        yield from [{"type": "text", "text": parts}] if isinstance(parts, str) else parts


def aws_signature(request, region, service):
    """The `authorization` header that AWS would compute for this request, or None if unsigned."""
    signed = re.search(r"SignedHeaders=([^,]+)", request.headers.get("authorization", ""))
    if not signed:
        return None
    path, _, query = request.path.partition("?")
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in signed[1].split(";"))
    digest = hashlib.sha256(request.content).hexdigest()
    canonical = "\n".join([request.method, quote(path), unquote(query), headers, signed[1], digest])
    moment = request.headers["x-amz-date"]
    scope = f"{moment[:8]}/{region}/{service}/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    key = f"AWS4{AWS_KEYS['AWS_SECRET_ACCESS_KEY']}".encode()
    for step in (*scope.split("/"), text):
        key = hmac.digest(key, step.encode(), "sha256")
    who = f"Credential={AWS_KEYS['AWS_ACCESS_KEY_ID']}/{scope}"
    return f"AWS4-HMAC-SHA256 {who}, SignedHeaders={signed[1]}, Signature={key.hex()}"


def aws_frame(payload, **headers):
    """One message of AWS's event stream."""
    head = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        head += bytes([len(name)]) + name + b"\7" + struct.pack(">H", len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame = prelude + struct.pack(">I", crc32(prelude)) + head + body
    return frame + struct.pack(">I", crc32(frame))


def aws_frames(events):
    """Server-sent events, as Bedrock's runtime API wraps them."""
    kind = {"message_type": "event", "event_type": "chunk", "content_type": "application/json"}
    payloads = [base64.b64encode(event[len("data: ") :].strip()).decode() for event in events]
    return [aws_frame({"bytes": payload, "p": "abc"}, **kind) for payload in payloads]
