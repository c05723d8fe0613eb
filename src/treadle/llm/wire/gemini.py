"""Google's Gemini API: generateContent, streamed."""

import re
from typing import Any
from urllib.parse import quote

from msgspec import Raw, Struct

from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit
from treadle.llm.failures import ServerError
from treadle.llm.history import Exchange
from treadle.llm.messages import Block, Image, Json, Text, Thinking, ToolResult, ToolUse
from treadle.llm.provider import Effort, Request
from treadle.llm.schema import self_contained
from treadle.llm.text import to_json
from treadle.llm.tokens import estimate_tokens
from treadle.llm.usage import Usage
from treadle.llm.wire.adapter import Adapter, number_at, objects_at
from treadle.llm.wire.draft import Draft, Kind, ReportedError
from treadle.llm.wire.framing import Decoder

#: Google's stand-in for the signature of a call that Gemini did not make.
NO_SIGNATURE = "skip_thought_signature_validator"

MAX_STRETCHES = 16

_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_MOST_BUDGET = 24_576
_BAD_SAMPLES = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")
_FAULTS = ("MISSING_THOUGHT_SIGNATURE", "TOO_MANY_TOOL_CALLS")
_NOT_REFUSALS = ("STOP", "OTHER", "FINISH_REASON_UNSPECIFIED")


class Gemini(Adapter):
    history_field = "contents"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._path = f"/v1beta/models/{quote(endpoint.model.removeprefix('models/'))}"
        found = re.search(r"gemini-(\d+(?:\.\d+)?)", endpoint.model)
        # An alias such as gemini-flash-latest is current. Gemma and the like do not think.
        self._version = float(found[1]) if found else 4.0 if "gemini" in endpoint.model else 0.0

    def url(self) -> str:
        return self.endpoint.url(f"{self._path}:streamGenerateContent?alt=sse")

    async def headers(self, request: Request | None = None) -> dict[str, str]:
        return {"x-goog-api-key": self.endpoint.key} if self.endpoint.key else {}

    def new_draft(self) -> "GeminiDraft":
        return GeminiDraft()

    async def model_ids(self) -> list[str]:
        models = objects_at(await self.fetch("/v1beta/models?pageSize=1000"), "models", "name")
        return [
            str(model["name"]).removeprefix("models/")
            for model in models
            if "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])
        ]

    async def ask_window(self) -> int | None:
        return number_at(await self.fetch(self._path), "inputTokenLimit") or None

    def body(self, request: Request, tools: Raw | None) -> Json:
        config: Json = {}
        if request.max_output_tokens:
            config["maxOutputTokens"] = request.max_output_tokens
        if thinking := self._thinking(request.effort):
            config["thinkingConfig"] = thinking
        body: Json = {"generationConfig": config}
        if request.system.strip():
            body["systemInstruction"] = {"parts": [{"text": request.system}]}
        if tools:
            body["tools"] = [{"functionDeclarations": tools}]
        return body

    async def stream(self, request: Request, body: bytes, draft: Draft, emit: Emit) -> None:
        """A long reply comes in stretches, each asked for with a token from the one before."""
        assert isinstance(draft, GeminiDraft)
        sent = body
        for _ in range(MAX_STRETCHES):
            draft.stop = draft.continuation = None
            try:
                await super().stream(request, sent, draft, emit)
            except ServerError as error:
                # A prompt larger than a whole minute's allowance gets a 429 that no wait can cure.
                limit = re.search(r"input_token_count, limit: ([1-9]\d*)", error.said)
                if limit and estimate_tokens(request) > int(limit[1]):
                    message = f"the prompt is too long for {self.name} (over {limit[1]} tokens)"
                    raise ServerError("overflow", message, status=error.status) from None
                raise
            if draft.continuation is None:
                return
            sent = b'{"continuationToken":%s,%s' % (to_json(draft.continuation), body[1:])

    def encode_tool(self, name: str, description: str, schema: Json) -> Json:
        parameters = self_contained(schema)
        return {"name": name, "description": description, "parametersJsonSchema": parameters}

    def encode_exchange(self, exchange: Exchange, recent: bool) -> list[Json]:
        reply = [_part(block) for block in exchange.reply]
        first_call = next((part for part in reply if "functionCall" in part), None)
        if first_call and not 0 < self._version < 3:
            first_call.setdefault("thoughtSignature", NO_SIGNATURE)
        responses = []
        prompt = []
        for call, result in exchange.results:
            response = _call_fields(call)
            response["response"] = {"error" if result.is_error else "output": result.output}
            images = [_part(image) for image in result.images]
            if images and self._version >= 3:
                response["parts"] = images
            elif images:
                prompt += [{"text": f"Images from the call to {call.name}:"}, *images]
            responses.append({"functionResponse": response})
        prompt += [_part(block) for block in exchange.prompt]
        turns = (("model", reply), ("user", responses), ("user", prompt))
        return [{"role": role, "parts": parts} for role, parts in turns if parts]

    def _thinking(self, effort: Effort | None) -> Json:
        version = self._version
        config: Json = {"includeThoughts": True} if version >= 2.5 else {}
        if effort is None or 0 < version < 2.5:
            return config
        pro = "pro" in self.endpoint.model  # which cannot stop thinking
        if version == 2.5:
            budget = max(_BUDGETS.get(effort, _MOST_BUDGET), 128 if pro else 0)
            return {"thinkingBudget": budget, **(config if budget else {})}
        if effort in ("none", "minimal"):
            effort = "low" if version >= 4 or pro else "minimal"
        elif effort in ("xhigh", "max"):
            effort = "xhigh" if version >= 4 else "high"
        return config | {"thinkingLevel": effort.upper()}


def _call_fields(call: ToolUse) -> Json:
    return {"name": call.name, "id": call.wire_id} if call.wire_id else {"name": call.name}


def _part(block: Block) -> Json:
    assert not isinstance(block, ToolResult)
    if isinstance(block, Image):
        return {"inlineData": {"mimeType": block.media_type, "data": block.data}}
    part = dict(block.vendor or {})
    if isinstance(block, ToolUse):
        part["functionCall"] = _call_fields(block) | {"args": block.input}
    elif isinstance(block, Thinking):
        part |= {"text": block.text, "thought": True}
    elif isinstance(block, Text):
        part["text"] = block.text
    return part


class _Content(Struct, gc=False):
    parts: list[Json] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: Json | None = None
    prompt_feedback: Json | None = None
    error: Any = None


_decode = Decoder(_Chunk)


class GeminiDraft(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Json = {}
        self.continuation: str | None = None

    def take(self, payload: bytes) -> bool:
        if payload == b"[DONE]":
            return False
        chunk = _decode(payload)
        if chunk.error:
            raise ReportedError(chunk.error)
        if chunk.usage_metadata and "promptTokenCount" in chunk.usage_metadata:
            self._counts = chunk.usage_metadata
        if chunk.candidates:
            candidate = chunk.candidates[0]
            for part in (candidate.content and candidate.content.parts) or ():
                self._take_part(part)
            if candidate.finish_reason == "CONTINUATION":
                self.continuation = candidate.continuation_token
            if candidate.finish_reason:
                self._stopped(candidate.finish_reason, candidate.finish_message)
        elif reason := (chunk.prompt_feedback or {}).get("blockReason"):
            self._refuse(reason)
        return True

    def flush(self) -> None:
        def count(*names: str) -> int:
            return sum(number_at(self._counts, f"{name}TokenCount") for name in names)

        cached = count("cachedContent")
        fresh = max(0, count("prompt", "toolUsePrompt") - cached)
        # The prompt is counted once, as callers read the size of the context from it.
        output = self.usage.output_tokens + count("candidates", "thoughts")
        if self.usage.prompt_tokens:
            fresh = self.usage.input_tokens
            cached = self.usage.cache_read_tokens
        self.usage = Usage(fresh, output, cached, 0, None)
        self._counts = {}

    def _take_part(self, part: Json) -> None:
        """A signature must go back on the part that it came on, so a signed part stands alone."""
        signature = part.get("thoughtSignature")
        vendor = {"thoughtSignature": signature} if signature else None
        kind: Kind = "thinking" if part.get("thought") else "text"
        if call := part.get("functionCall"):
            made = self.add_whole_call(call.get("name") or "", call.get("args"), call.get("id"))
            made.vendor = vendor
        elif text := part.get("text"):
            alone = vendor or (self.parts and self.parts[-1].vendor)
            self.write(self.add(kind, vendor) if alone else self.latest(kind), text)
        elif part.keys() - {"text", "thought"}:
            self.add("opaque", part)

    def _stopped(self, reason: str, detail: str | None) -> None:
        if reason in _BAD_SAMPLES or reason in _FAULTS:
            message = f"the model stopped with {reason}" + (f": {detail}" if detail else "")
            code = "tool_use_failed" if reason in _BAD_SAMPLES else reason
            raise ReportedError({"status_code": 400, "code": code, "message": message})
        if reason in ("MAX_TOKENS", "CONTINUATION"):
            self.stop = "output_tokens"
        elif reason in _NOT_REFUSALS:
            self.stop = "end"
        else:
            self._refuse(reason)

    def _refuse(self, reason: str) -> None:
        self.stop = "refusal"
        self.calls_unsafe = True
        if not any(part.kind == "text" for part in self.parts):
            self.write(self.add("text"), f"(Gemini blocked this: {reason})")
