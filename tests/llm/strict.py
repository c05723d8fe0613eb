"""What the real servers answer with a 400, as checks on a request's body.

The replies in these tests sign their thinking with the protocol's name, so that a signature which
reaches another server is caught.
"""

import json
import re

from tests.llm.loopback import failure


class RejectedError(Exception):
    pass


def need(condition, complaint):
    if not condition:
        raise RejectedError(complaint)


def strictly(check, answer):
    def respond(request):
        try:
            check(request.body)
        except RejectedError as error:
            return failure(400, str(error))
        return answer(request) if callable(answer) else answer

    return respond


def check_tools(names, schemas, pattern):
    need(len(set(names)) == len(names), "tool names repeat")
    need(all(re.fullmatch(pattern, name) for name in names), "a tool's name is not valid")
    for schema in schemas:
        need(schema.get("type") == "object", "a schema's root is not an object")
        need(not {"oneOf", "allOf", "anyOf"} & schema.keys(), "a schema's root has alternatives")


def check_closed(schema, all_required, is_root=True):
    """The subset that a strict schema mode takes."""
    need(not is_root or schema.get("type") == "object", "the root of a schema is not an object")
    need(not {"$ref", "minimum", "maxLength", "oneOf"} & schema.keys(), "an unknown schema keyword")
    properties = schema.get("properties", {})
    if schema.get("type") == "object":
        need(schema.get("additionalProperties") is False, "a schema's object is open")
        need(not all_required or set(schema["required"]) == set(properties), "an optional field")
    items = [schema["items"]] if "items" in schema else []
    for child in [*properties.values(), *schema.get("anyOf", ()), *items]:
        check_closed(child, all_required, is_root=False)


def anthropic(body):
    need(body["max_tokens"] > 0, "max_tokens is required")
    model = body.get("model", "")
    if re.search(r"claude-\w+-(5|4-[7-9])", model):
        need(not {"temperature", "top_p", "top_k"} & body.keys(), "sampling parameters")
    if re.search(r"(opus|sonnet)-5-[5-9]", model):
        need(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "forced tool_choice")
    need(body["max_tokens"] <= (64_000 if "4-5" in model else 128_000), "max_tokens is too large")
    if schema := body.get("output_config", {}).get("format", {}).get("schema"):
        check_closed(schema, all_required=False)
    need(json.dumps(body).count('"cache_control"') <= 4, "too many cache marks")
    need(all(block["text"].strip() for block in body.get("system", ())), "blank system")
    if (thinking := body.get("thinking", {})).get("type") == "enabled":
        need(1024 <= thinking["budget_tokens"] < body["max_tokens"], "budget out of range")
    tools = [tool for tool in body.get("tools", ()) if "type" not in tool]
    name = r"[a-zA-Z0-9_-]{1,128}"
    check_tools([t["name"] for t in tools], [t["input_schema"] for t in tools], name)
    messages, waiting, seen = body["messages"], [], []
    need(messages[0]["role"] == "user", "the first message must be the user's")
    paused = messages[-1]["content"][-1]["type"] == "server_tool_use"
    need(messages[-1]["role"] == "user" or paused, "the last message is the assistant's")
    for message in messages:
        blocks = message["content"]
        kinds = [block["type"] for block in blocks]
        need(blocks, "empty content")
        results = [block for block in blocks if block["type"] == "tool_result"]
        need(sorted(r["tool_use_id"] for r in results) == sorted(waiting), "unpaired calls")
        need(blocks[: len(results)] == results, "results must come first")
        need("thinking" not in kinds[-1], "thinking ends a message")
        for result in results:
            need(result["content"], "an empty result")
            need(not result.get("is_error") or isinstance(result["content"], str), "not text")
            blocks = blocks + ([] if isinstance(result["content"], str) else result["content"])
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        seen += waiting
        for block in blocks:
            need(block["type"] != "text" or block["text"].strip(), "blank text")
            need(block["type"] != "tool_use" or re.fullmatch(name, block["name"]), "call's name")
            if block["type"] == "thinking":
                need(block.get("signature", "").startswith("anthropic"), "invalid signature")
    need(len(set(seen)) == len(seen), "ids repeat")
    need(all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", each) for each in seen), "an id is not valid")


def vertex(body):
    need("model" not in body, "model: Extra inputs are not permitted")
    need(body["anthropic_version"] in ("2026-10-21", "vertex-2023-10-16"), "anthropic_version")
    anthropic(body)


def bedrock(body):
    need(not {"model", "stream"} & body.keys(), "Malformed input request: extraneous key")
    need(body["anthropic_version"] in ("2026-10-21", "bedrock-2023-05-31"), "anthropic_version")
    anthropic(body)


def chatgpt(body):
    refused = {"max_output_tokens", "temperature", "top_p", "prompt_cache_options"} & body.keys()
    need(not refused and body["stream"], f"Unsupported parameter: {refused}")
    need(all(item.get("role") != "system" for item in body["input"]), "no system messages")
    responses(body)


def responses(body):
    need(not {"seed", "stop"} & body.keys(), "Unknown parameter")
    if (answer := body.get("text", {}).get("format", {})).get("strict"):
        check_closed(answer["schema"], all_required=True)
    need(body["store"] is False, "these tests expect nothing to be stored")
    need(body.get("max_output_tokens", 16) >= 16, "max_output_tokens is below 16")
    tools = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
    name = r"[a-zA-Z0-9_-]{1,64}"
    check_tools([t["name"] for t in tools], [t["parameters"] for t in tools], name)
    need(all(tool["strict"] is False for tool in tools), "the schema is not strict")
    items, reasoned, calls, outputs = body["input"], set(), [], []
    for item, following in zip(items, [*items[1:], {}], strict=True):
        need(len(item.get("id", "")) <= 64 and len(item.get("call_id", "")) <= 64, "long id")
        if item["type"] == "reasoning":
            signature = item.get("encrypted_content", "")
            need(signature.startswith("responses"), "encrypted content could not be verified")
            reasoned.add(signature)
            need(following.get("id", "").endswith(signature), "no required following item")
        elif "id" in item and not item["id"].endswith("alone"):
            need(item["id"].rpartition("_")[2] in reasoned, "an item lacks its reasoning")
        if item["type"] == "function_call":
            need(re.fullmatch(name, item["name"]), "a call's name is not valid")
            need(isinstance(json.loads(item["arguments"]), dict), "arguments")
        if item["type"] in ("function_call", "custom_tool_call"):
            calls.append((item["type"], item["call_id"]))
        elif item["type"].endswith("_output"):
            outputs.append((item["type"].removesuffix("_output"), item["call_id"]))
            need(outputs[-1] in calls, "an output has no call")
    need(sorted(set(calls)) == sorted(calls) == sorted(outputs), "unpaired calls")


def chat(body, ids=r".{1,40}"):
    functions = [tool["function"] for tool in body.get("tools", ()) if tool["type"] == "function"]
    name = r"[a-zA-Z0-9_-]{1,64}"
    if (answer := body.get("response_format", {}).get("json_schema", {})).get("strict"):
        check_closed(answer["schema"], all_required=True)
    check_tools([f["name"] for f in functions], [f["parameters"] for f in functions], name)
    need(body.get("tools") != [], "an empty list of tools")
    roles, waiting = [message["role"] for message in body["messages"]], []
    need("system" not in roles[1:], "only one system message, and first")
    need(roles[-1] in ("user", "tool"), "the last message is the assistant's")
    need(next(role for role in roles if role != "system") == "user", "the user goes first")
    for message, before in zip(body["messages"], [None, *roles], strict=False):
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, "a result has no call")
            content = message["content"]
            is_marked = isinstance(content, list) and "cache_control" in content[0]
            need(content and (is_marked or isinstance(content, str)), "a result's content")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, "a call has no result")
        need(message["role"] != before, "roles must alternate")
        calls = message.get("tool_calls", ())
        need(message["content"] or calls or message.get("images"), "neither content nor calls")
        waiting = [call["id"] for call in calls]
        need(len(set(waiting)) == len(waiting), "ids repeat")
        for call in calls:
            need(re.fullmatch(ids, call["id"]), "an id is not valid")
            need(re.fullmatch(name, call["function"]["name"]), "a call's name is not valid")
            if not isinstance(arguments := call["function"]["arguments"], dict):
                need(isinstance(json.loads(arguments), dict), "arguments")


def mistral(body):
    chat(body, ids=r"[a-zA-Z0-9]{9}")
    need(not {"stream_options", "seed"} & body.keys(), "extra inputs are not permitted")
    roles = " ".join(message["role"] for message in body["messages"])
    need("tool user" not in roles, "unexpected role user after role tool")


def groq(body):
    chat(body)
    need(not any("reasoning_content" in m for m in body["messages"]), "property is unsupported")


def deepseek(body):
    chat(body)
    turns = [message for message in body["messages"] if message["role"] == "assistant"]
    need(all("reasoning_content" in turn for turn in turns), "it must be passed back")
    need("response_format" not in body, "This response_format type is unavailable now")
    need(body.get("reasoning_effort", "low") in ("low", "high", "max"), "unknown effort")


def kimi(body):
    deepseek(body)
    need(body.get("tool_choice", "none") == "none", "tool_choice is not supported")


def glm(body):
    chat(body)
    need("$ref" not in json.dumps(body.get("tools")), "it would garble these arguments")
    need(body.get("thinking") != {"type": "disabled"}, "please use low, high, or max")
    need(body.get("reasoning_effort", "low") in ("low", "high", "max"), "unknown effort")


def ollama(body):
    chat(body, ids=r".+")
    need("$ref" not in json.dumps(body.get("tools")), "references are dropped")
    for message in body["messages"]:
        need(isinstance(message["content"], str), "content must be a string")
        calls = message.get("tool_calls", ())
        need(all(isinstance(c["function"]["arguments"], dict) for c in calls), "not an object")


def gemini(body):
    tools = [f for tool in body.get("tools", ()) for f in tool.get("functionDeclarations", ())]
    name = r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"
    check_tools([t["name"] for t in tools], [t["parametersJsonSchema"] for t in tools], name)
    need(not re.search(r'"\$(ref|defs|schema)"', json.dumps(tools)), "unknown schema keyword")
    thinking = body["generationConfig"].get("thinkingConfig", {})
    need("thinkingBudget" not in thinking and "MINIMAL" not in thinking.values(), "not on Gemini 4")
    contents, waiting, before = body["contents"], [], None
    need(contents[0]["role"] == contents[-1]["role"] == "user", "must start and end with the user")
    for content in contents:
        parts = content["parts"]
        need(parts, "a turn has no parts")
        answered = [p["functionResponse"] for p in parts if "functionResponse" in p]
        need([r["name"] for r in answered] == waiting, "one response for each call")
        need(all(isinstance(r["response"], dict) for r in answered), "a response is not an object")
        need("image/gif" not in json.dumps(answered), "a function response cannot hold a GIF")
        calls = [part for part in parts if "functionCall" in part]
        waiting = [call["functionCall"]["name"] for call in calls]
        need(all(re.fullmatch(name, each) for each in waiting), "a call's name is not valid")
        need(not calls or before == "user", "a call must follow a user turn")
        need(not calls or "thoughtSignature" in calls[0], "a call is missing a thought_signature")
        for part in parts:
            signature = part.get("thoughtSignature", "gemini")
            need(signature.startswith(("gemini", "skip_")), "corrupted thought signature")
            need(part.get("text") != "" or "thoughtSignature" in part, "empty text")
        before = content["role"]
