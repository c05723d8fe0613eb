"""Google's Gemini API: generateContent, streamed."""

import re
from typing import Any, ClassVar
from urllib.parse import quote

from msgspec import Struct

from treadle.llm.endpoint import Endpoint
from treadle.llm.events import Emit
from treadle.llm.failures import ServerError
from treadle.llm.history import Exchange, wire_name
from treadle.llm.messages import (
    Block,
    File,
    Image,
    Json,
    Text,
    Thinking,
    ToolResult,
    ToolSpec,
    ToolUse,
)
from treadle.llm.profiles import Profile
from treadle.llm.provider import Effort, Request
from treadle.llm.schema import answer_schema, self_contained
from treadle.llm.text import to_json
from treadle.llm.tokens import estimate_tokens
from treadle.llm.usage import Usage
from treadle.llm.wire.adapter import Adapter, number_at, objects_at
from treadle.llm.wire.draft import Draft, Kind, ReportedError
from treadle.llm.wire.framing import Decoder
from treadle.llm.wire.support import NO_SETTINGS, sampling_fields

#: Google's stand-in for the signature of a call that Gemini did not make.
NO_SIGNATURE = "skip_thought_signature_validator"

MAX_STRETCHES = 16

_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_MOST_BUDGET = 24_576
_BAD_SAMPLES = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL")
_FAULTS = ("MISSING_THOUGHT_SIGNATURE", "TOO_MANY_TOOL_CALLS")
_NOT_REFUSALS = ("STOP", "OTHER", "FINISH_REASON_UNSPECIFIED")


class Gemini(Adapter):
    """The adapter for generateContent."""

    history_field = "contents"
    version_path: ClassVar[str] = "/v1beta"

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        model = quote(endpoint.model_id.removeprefix("models/"))
        self._path = f"{self.version_path}/models/{model}"

    def url(self) -> str:
        return self.endpoint.url(f"{self._path}:streamGenerateContent?alt=sse")

    def new_draft(self) -> "GeminiDraft":
        return GeminiDraft()

    async def model_ids(self) -> list[str]:
        if self.endpoint.cloud:
            return await super().model_ids()
        models = objects_at(await self.fetch("/v1beta/models?pageSize=1000"), "models", "name")
        return [
            str(model["name"]).removeprefix("models/")
            for model in models
            if "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])
        ]

    async def ask_window(self) -> int | None:
        return number_at(await self.fetch(self._path), "inputTokenLimit") or None

    def body(self, request: Request, tools: list[Any], profile: Profile) -> Json:
        settings = request.settings or NO_SETTINGS
        config = sampling_fields(
            settings, temperature="temperature", top_p="topP", seed="seed", stop="stopSequences"
        )
        if request.max_output_tokens:
            config["maxOutputTokens"] = request.max_output_tokens
        if thinking := _thinking(request.effort, profile):
            config["thinkingConfig"] = thinking
        if request.output_schema and (schema := answer_schema(request.output_schema)):
            config |= {"responseMimeType": "application/json", "responseJsonSchema": schema}
        body: Json = {"generationConfig": config}
        if request.system.strip():
            body["systemInstruction"] = {"parts": [{"text": request.system}]}
        functions = [{"functionDeclarations": tools}] if tools else []
        if offered := [*functions, *settings.hosted_tools]:
            body["tools"] = offered
        if tool_config := _tool_config(settings.tool_choice if tools else None):
            body["toolConfig"] = tool_config
        if tools and settings.hosted_tools and profile.declares_hosted_tools:
            body["toolConfig"] = tool_config | {"includeServerSideToolInvocations": True}
        return body

    async def stream(
        self, request: Request, profile: Profile, body: bytes, draft: Draft, emit: Emit
    ) -> None:
        """A long reply comes in stretches, each asked for with a token from the one before."""
        assert isinstance(draft, GeminiDraft)
        sent = body
        for _ in range(MAX_STRETCHES):
            draft.stop = draft.continuation = None
            try:
                await super().stream(request, profile, sent, draft, emit)
            except ServerError as error:
                # A prompt larger than a whole minute's allowance gets a 429 that no wait can cure.
                limit = re.search(r"input_token_count, limit: ([1-9]\d*)", error.said)
                if limit and estimate_tokens(request) > int(limit[1]):
                    message = f"the prompt is too long for {self.name} (over {limit[1]} tokens)"
                    overflow = ServerError("overflow", message, status=error.status)
                    overflow.token_limit = int(limit[1])
                    raise overflow from None
                raise
            if draft.continuation is None:
                return
            sent = b'{"continuationToken":%s,%s' % (to_json(draft.continuation), body[1:])

    def encode_tool(self, tool: ToolSpec, profile: Profile) -> Json:
        about = {"name": tool.name, "description": tool.description}
        return {**about, "parametersJsonSchema": self_contained(tool.parameters)}

    def encode_exchange(self, exchange: Exchange, profile: Profile, recent: bool) -> list[Json]:
        reply = [_part(block) for block in exchange.reply]
        first_call = next((part for part in reply if "functionCall" in part), None)
        if first_call and profile.signed_calls:
            first_call.setdefault("thoughtSignature", NO_SIGNATURE)
        responses = []
        prompt = []
        for call, result in exchange.results:
            response = _call_fields(call)
            response["response"] = {"error" if result.is_error else "output": result.output}
            images = [_part(image) for image in result.images]
            if images and all(i.media_type in profile.result_images for i in result.images):
                response["parts"] = images
            elif images:
                prompt += [{"text": f"Images from the call to {call.name}:"}, *images]
            responses.append({"functionResponse": response})
        prompt += [_part(block) for block in exchange.prompt]
        turns = (("model", reply), ("user", responses), ("user", prompt))
        return [{"role": role, "parts": parts} for role, parts in turns if parts]


def _thinking(effort: Effort | None, profile: Profile) -> Json:
    if profile.thinking == "none":
        return {}
    shown: Json = {"includeThoughts": True}
    if effort is None:
        return shown
    if profile.thinking == "budget":
        budget = max(_BUDGETS.get(effort, _MOST_BUDGET), profile.least_budget)
        return {"thinkingBudget": budget, **(shown if budget else {})}
    return shown | {"thinkingLevel": effort.upper()}


def _tool_config(choice: str | None) -> Json:
    if choice is None:
        return {}
    calling: Json = {"mode": "NONE" if choice == "none" else "ANY"}
    if choice not in ("none", "required"):
        calling["allowedFunctionNames"] = [wire_name(choice)]
    return {"functionCallingConfig": calling}


def _call_fields(call: ToolUse) -> Json:
    return {"name": call.name, "id": call.wire_id} if call.wire_id else {"name": call.name}


def _part(block: Block) -> Json:
    assert not isinstance(block, ToolResult)
    if isinstance(block, Image | File):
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
    grounding_metadata: Json | None = None


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: Json | None = None
    prompt_feedback: Json | None = None
    error: Any = None


_decode = Decoder(_Chunk)


class GeminiDraft(Draft):
    """Reads a reply in generateContent's chunks."""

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
            if grounding := candidate.grounding_metadata:
                self.cite([each.get("web") for each in grounding.get("groundingChunks") or ()])
                queries = set(filter(None, grounding.get("webSearchQueries") or ()))
                self.searches = len(queries) or self.searches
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
        self.detail = f"Gemini blocked this: {reason}"
        self.calls_unsafe = True
        if not any(part.kind == "text" for part in self.parts):
            self.write(self.add("text"), f"(Gemini blocked this: {reason})")
