"""Tool calls that a model wrote into its text, told apart from calls that it only talks about."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from treadle.llm.messages import Json, ToolSpec, ToolUse
from treadle.llm.wire.draft import arguments_text, is_unfinished, make_call

_ARGUMENT_KEYS = ("arguments", "parameters", "input", "args")
_OPENING = r"<(tool_call|function_call|tools?|TOOLCALL)>|<function="
_PREFIX = r"\[TOOL_CALLS\]|<\|python_tag\|>"
_FENCED = r"(?s)```\w*\s*(.*?)\s*```"
_CODE = r"(?ms)^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`"
_INTRODUCES_EXAMPLE = (
    r"(?i)\b(for (example|instance)|e\.g|such as|like (this|so)|an example|show you"
    r"|(would|could|might) (be|look|write|use|call|send|run)|(do not|don't|never) (run|call|use))\b"
)
# These words also come up in "Let me see what it contains:".
_INTRODUCES_QUOTE = (
    r"(?i)\b(example|format|syntax|looks? like|contains|holds|says|said|wrote|reads|shows)\b"
)
_ANNOUNCES_CALL = r"(?i)\b(let me|let's|I'll|I will|I need|I'm going|I am going)\b"

Tools = Mapping[str, ToolSpec]


def find_calls(text: str, tools: Tools, *, invited: bool) -> tuple[str, list[ToolUse]]:
    """The text without its calls, and the calls. With no calls, the text is unchanged.

    A call is the whole reply, or is tagged, outside code, and opens or ends it. One to a tool
    that was not offered counts only if tags were `invited`, so that the model hears of its mistake.
    """
    bare = re.sub(f"^({_PREFIX})", "", text.strip()).strip()
    if (fenced := re.fullmatch(_FENCED, bare)) and "\n```" not in fenced[1]:
        bare = fenced[1]
    calls = _json_calls(bare) if bare.startswith(("{", "[")) else []
    if calls and all(call.name in tools for call in calls):
        return "", calls
    prose, calls = _tagged_calls(bare if bare.startswith("<") else text, tools)
    if calls and (invited or all(call.name in tools for call in calls)):
        return prose, calls
    return text, []


def _tagged_calls(text: str, tools: Tools) -> tuple[str, list[ToolUse]]:
    scanner = re.compile(f"{_CODE}|(?P<opening>{_OPENING})")
    prose: list[str] = []
    calls: list[ToolUse] = []
    start = position = 0
    while found := scanner.search(text, position):
        position = found.end()
        if not found["opening"]:
            continue
        lead = text[start : found.start()]
        if "<tool_response>" in lead and calls:
            break
        tag = found[3] or "function"
        body_start = found.end() if found[3] else found.start()
        made, position = _read_tagged(text, body_start, f"</{tag}>", tools)
        if not made:
            position = found.end()
        elif not _introduces_example(lead):
            prose.append(lead)
            calls += made
            start = position
    # Words on both sides make a quotation. A model that opens with a call and runs on is inventing
    # the result, as is one that writes a response, and that part is dropped.
    said = "".join(prose).rstrip()
    rest = text[start:].lstrip(" \t\r")
    invented = rest.lstrip().startswith("<tool_response>") or (not said and rest.startswith("\n"))
    return (text, []) if rest.strip() and not invented else (said, calls)


def _introduces_example(lead: str) -> bool:
    sentence = re.split(r"(?<!e\.g)[.!?]\s+(?=\S)|\n\s*(?=\S)", lead[-500:].strip())[-1]
    if lead.rpartition("\n")[2].lstrip().startswith(">") or re.search(
        _INTRODUCES_EXAMPLE, sentence
    ):
        return True
    return bool(re.search(_INTRODUCES_QUOTE, sentence) and not re.search(_ANNOUNCES_CALL, sentence))


def _read_tagged(text: str, start: int, closing: str, tools: Tools) -> tuple[list[ToolUse], int]:
    """The calls inside one tag, and where it ends."""
    start = len(text) - len(text[start:].lstrip())
    try:  # the closing tag may also occur inside a string
        after = json.JSONDecoder(strict=False).raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        after = start
    end = text.find(closing, after)
    closed = end >= 0
    if not closed and after > start:
        return _json_calls(text[start:after]), after
    body, end = (
        (text[start:end].strip(), end + len(closing)) if closed else (text[start:], len(text))
    )
    if fenced := re.fullmatch(_FENCED, body):
        body = fenced[1]
    calls = _xml_call(body, tools) or _json_calls(body) or _broken_call(body)
    if not closed and not body.rstrip().endswith("</function>"):
        calls = [replace(call, cut_off=True) for call in calls]
    return calls, end


def _json_calls(text: str) -> list[ToolUse]:
    """Calls that make up all of `text`: an object, a list, or one object after another."""
    values: list[Any] = []
    while text:
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(text)
        except (ValueError, RecursionError):
            return []
        values += value if isinstance(value, list) else [value]
        text = text[end:].lstrip(" \t\r\n,;")
    calls = [call for call in map(_object_call, values) if call]
    return calls if len(calls) == len(values) else []


def _object_call(value: Any) -> ToolUse | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict) or value.keys() - {"name", "type", "id", *_ARGUMENT_KEYS}:
        return None
    key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    if key is None or not isinstance(value.get("name"), str):
        return None
    return make_call(value["name"], arguments_text(value[key]))


def _broken_call(body: str) -> list[ToolUse]:
    """What is not JSON but names a tool goes on as a malformed call, for repair or for advice."""
    head = re.match(r"""\{\s*["']?name["']?\s*:\s*["']([^"'\n]+)["']\s*,?\s*""", body)
    if head is None:
        return []
    keys = "|".join(_ARGUMENT_KEYS)
    arguments = re.sub(rf"""^["']?({keys})["']?\s*:\s*""", "", body[head.end() :]).rstrip()
    if not is_unfinished(body):
        arguments = arguments.removesuffix("}").rstrip(", \t\r\n")
    return [make_call(head[1], arguments)]


def _xml_call(body: str, tools: Tools) -> list[ToolUse]:
    """`<function=NAME>` holding JSON, or `<parameter=KEY>` elements."""
    head = re.match(r"<function=([^<>\s]+)>", body)
    if head is None:
        return []
    name = head[1]
    inside = body[head.end() :].strip().removesuffix("</function>").strip()
    if not inside.startswith("<"):
        return [make_call(name, inside)]
    properties = tools[name].parameters.get("properties", {}) if name in tools else {}
    element = r"(?s)<parameter=([^<>\s]+)>\n?(.*?)\n?</parameter>"
    arguments = {k: _typed(v, properties.get(k)) for k, v in re.findall(element, inside)}
    call = make_call(name, arguments_text(arguments))
    return [replace(call, cut_off=bool(re.sub(element, "", inside).strip()))]


def _typed(value: str, schema: Json | None) -> Any:
    options = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
    if not options or any("string" in option.get("type", "") for option in options):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return value
