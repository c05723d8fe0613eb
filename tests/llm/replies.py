"""One reply, streamed as each protocol streams it.

`usage` is the tokens of the prompt, those read from and written to the cache, and those of the
output. A call is (id, name, arguments as JSON text).
"""

import json

from tests.llm.loopback import sse

USAGE = (100, 60, 0, 7)


def chunk(delta=None, finish=None, **fields):
    return {"choices": [{"index": 0, "delta": delta or {}, "finish_reason": finish}], **fields}


def halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def chat(text="ok", calls=(), thinking="", signature="sig", cut=False, usage=USAGE):
    events = [chunk({"reasoning_content": piece}) for piece in halves(thinking)]
    events += [chunk({"content": piece}) for piece in halves(text)]
    for index, (wire_id, name, arguments) in enumerate(calls):
        opening = {"index": index, "id": wire_id, "function": {"name": name, "arguments": ""}}
        rest = [{"index": index, "function": {"arguments": piece}} for piece in halves(arguments)]
        events += [chunk({"tool_calls": [fragment]}) for fragment in (opening, *rest)]
    prompt, read, written, output = usage
    usage = {"prompt_tokens": prompt, "completion_tokens": output}
    usage["prompt_tokens_details"] = {"cached_tokens": read, "cache_write_tokens": written}
    finish = chunk(finish="length" if cut else "tool_calls" if calls else "stop")
    return sse(*events, finish, {"choices": [], "usage": usage}, "[DONE]")


def anthropic(
    text="ok", calls=(), thinking="", signature="sig", cut=False, stop=None, extra=(), usage=USAGE
):
    blocks = []
    if thinking:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(thinking)]
        deltas.append({"type": "signature_delta", "signature": signature})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    deltas = [{"type": "text_delta", "text": piece} for piece in halves(text)]
    blocks.append(({"type": "text", "text": ""}, deltas))
    for wire_id, name, arguments in calls:
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(arguments)]
        blocks.append(({"type": "tool_use", "id": wire_id, "name": name, "input": {}}, deltas))
    prompt, read, written, output = usage
    usage = {"input_tokens": prompt - read - written, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    message = {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate([*blocks, *((block, []) for block in extra)]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": stop or ("max_tokens" if cut else "tool_use" if calls else "end_turn")}
    events.append({"type": "message_delta", "delta": delta, "usage": {"output_tokens": output}})
    return sse(*events, {"type": "message_stop"})


def responses(text="ok", calls=(), thinking="", signature="sig", cut=False, usage=USAGE):
    items = []
    if thinking:
        item = {"type": "reasoning", "id": f"rs_{signature}", "encrypted_content": signature}
        item["summary"] = [{"type": "summary_text", "text": thinking}]
        items.append((item, "reasoning_summary_text", thinking))
    tie = signature if thinking else "alone"
    if text:
        item = {"type": "message", "id": f"msg_{tie}", "role": "assistant", "phase": "commentary"}
        item["content"] = [{"type": "output_text", "text": text}]
        items.append((item, "output_text", text))
    for wire_id, name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{len(items)}_{tie}", "call_id": wire_id}
        item |= {"name": name, "arguments": arguments}
        items.append((item, "function_call_arguments", arguments))
    events = []
    for index, (item, kind, content) in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        start = {key: item[key] for key in ("type", "id", "call_id", "name") if key in item}
        events.append({"type": "response.output_item.added", "item": start, **at})
        events += [{"type": f"response.{kind}.delta", "delta": p, **at} for p in halves(content)]
        events.append({"type": "response.output_item.done", "item": item, **at})
    prompt, read, written, output = usage
    usage = {"input_tokens": prompt, "output_tokens": output}
    usage["input_tokens_details"] = {"cached_tokens": read, "cache_write_tokens": written}
    status = "incomplete" if cut else "completed"
    response = {"status": status, "output": [], "usage": usage}
    return sse(*events, {"type": f"response.{status}", "response": response})


def gemini(text="ok", calls=(), thinking="", signature="sig", cut=False, usage=USAGE, **ending):
    parts = [{"text": piece, "thought": True} for piece in halves(thinking)]
    parts += [{"text": piece} for piece in halves(text)]
    made = [{"functionCall": {"name": name, "args": json.loads(a)}} for _, name, a in calls]
    made = made or [{"text": ""}]
    made[0]["thoughtSignature"] = signature
    events = [{"candidates": [{"content": {"parts": [part]}}]} for part in parts + made]
    prompt, read, _, output = usage
    usage = {"promptTokenCount": prompt, "cachedContentTokenCount": read}
    usage |= {"candidatesTokenCount": output - output // 2, "thoughtsTokenCount": output // 2}
    last = {"finishReason": "MAX_TOKENS" if cut else "STOP"} | ending
    events.append({"candidates": [last], "usageMetadata": usage})
    return [piece.replace(b"\n", b"\r\n") for piece in sse(*events)]


def ollama(text="ok", calls=(), thinking="", signature="sig", cut=False, usage=USAGE):
    messages = [{"thinking": piece} for piece in halves(thinking)]
    messages += [{"content": piece} for piece in halves(text)]
    for wire_id, name, arguments in calls:
        function = {"name": name, "arguments": json.loads(arguments)}
        messages.append({"tool_calls": [{"id": wire_id, "function": function}]})
    last = {"done": True, "done_reason": "length" if cut else "stop"}
    last |= {"prompt_eval_count": usage[0], "eval_count": usage[3]}
    lines = [*({"message": message, "done": False} for message in messages), last]
    return [json.dumps(line).encode() + b"\n" for line in lines]


STREAMS = {f.__name__: f for f in (anthropic, responses, chat, gemini, ollama)}
