"""What a server offers, cut down to what can be shown to a model."""

import hashlib
from typing import TypeVar

from msgspec import Struct

from treadle.llm.messages import Json
from treadle.llm.text import clip, strip_controls, to_json

T = TypeVar("T")
MAX_DESCRIPTION = 2000
MAX_SCHEMA_BYTES = 64_000


class RemoteTool(Struct, frozen=True):
    name: str
    description: str
    schema: Json
    read_only: bool


class RemotePrompt(Struct, frozen=True):
    """A prompt that a server offers."""

    name: str
    description: str
    arguments: dict[str, bool]  # in order, each with whether it is required


class Listing(Struct, frozen=True, kw_only=True):
    tools: list[RemoteTool]
    prompts: list[RemotePrompt]
    has_resources: bool
    instructions: str
    left_out: list[str]  # for the person
    digest: str  # of all that a model may be told


def make_listing(
    tools: list[Json],
    prompts: list[Json],
    has_resources: bool,
    instructions: str,
    faults: list[str],
) -> Listing:
    kept: dict[str, RemoteTool] = {}
    for tool in sorted(tools, key=lambda tool: tool["name"]):
        if not tool["name"]:
            faults = [*faults, "a tool with no name"]
        elif len(to_json(tool["inputSchema"])) > MAX_SCHEMA_BYTES:
            faults = [
                *faults,
                f"{tool['name'][:80]}: its schema is over {MAX_SCHEMA_BYTES:,} bytes",
            ]
        else:
            kept.setdefault(tool["name"], _tool(tool))
    offered = list(kept.values())
    return Listing(
        tools=offered,
        prompts=[_prompt(prompt) for prompt in prompts],
        has_resources=has_resources,
        instructions=_prose(instructions),
        left_out=faults,
        digest=hashlib.sha256(to_json([offered, has_resources])).hexdigest()[:12],
    )


def mend_tool(tool: object) -> Json:
    """Only the fields that we use, each of the type that the protocol demands."""
    tool = _only(dict, tool)
    hints = _only(dict, tool.get("annotations"))
    schema = _only(dict, tool.get("inputSchema"))
    kept = {k: v for k, v in schema.items() if k not in ("$schema", "required")}
    properties = _only(dict, schema.get("properties"))
    kept |= {"type": "object", "properties": {k: _only(dict, v) for k, v in properties.items()}}
    if required := [name for name in _only(list, schema.get("required")) if type(name) is str]:
        kept["required"] = required
    return {
        "name": _only(str, tool.get("name")),
        "description": _only(str, tool.get("description")) or _only(str, tool.get("title")),
        "inputSchema": kept,
        "annotations": {
            "readOnlyHint": hints.get("readOnlyHint") is True,
            "openWorldHint": hints.get("openWorldHint") is not False,
        },
    }


def _only(kind: type[T], value: object) -> T:
    return value if isinstance(value, kind) else kind()


def _tool(tool: Json) -> RemoteTool:
    hints = tool["annotations"]
    # A tool that reads the open world can still carry data out in its arguments.
    read_only = hints["readOnlyHint"] and not hints["openWorldHint"]
    return RemoteTool(tool["name"], _prose(tool["description"]), tool["inputSchema"], read_only)


def _prompt(prompt: Json) -> RemotePrompt:
    arguments = {each["name"]: bool(each.get("required")) for each in prompt.get("arguments", ())}
    description = " ".join(_prose(prompt.get("description", "")).split())[:200]
    return RemotePrompt(prompt["name"], description, arguments)


def _prose(text: str) -> str:
    return strip_controls(clip(text.strip(), MAX_DESCRIPTION))
