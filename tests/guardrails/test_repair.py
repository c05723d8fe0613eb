import json
import random
from typing import Literal, TypedDict

import pytest

from treadle import RunContext, Tool, guarded, tool
from treadle.guardrails import ArgumentRepair
from treadle.llm import ToolUse


class Item(TypedDict):
    content: str
    status: Literal["pending", "in_progress"]


@tool
def write(
    path: str,
    content: str = "",
    count: int = 0,
    ratio: float = 0,
    force: bool = False,
    tags: list[str] | None = None,
    items: list[Item] | None = None,
) -> None:
    """It has only a signature."""


async def repaired(arguments, target=write):
    """The call as the tool would get it, or None if its arguments are still unread."""
    call = ToolUse("1", target.name, arguments)
    if isinstance(arguments, str):
        call = ToolUse("1", target.name, {}, malformed=arguments)
    call = await ArgumentRepair().rewrite(call, RunContext().for_call(call, target))
    return call.input if call.malformed is None else None


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('{"path": "a", "tags": ["x",],}', {"path": "a", "tags": ["x"]}),
        ("{'path': 'say \"hi\"', 'force': True}", {"path": 'say "hi"', "force": True}),
        ('{path: "a", content: "x,}"}', {"path": "a", "content": "x,}"}),
        ('```json\n{"path": "a"}\n```', {"path": "a"}),
        ('{"path": "a", "content": "one\n\ttwo "}', {"path": "a", "content": "one\n\ttwo "}),
        (r'{"path": "\d+\.py"}', {"path": r"\d+\.py"}),
        (r'{"path": "it\'s\n\u00e9\ud83d\ude00"}', {"path": "it's\né😀"}),
        (json.dumps('{"path": "a"}'), {"path": "a"}),
        ('[{"path": "a"}]', {"path": "a"}),
    ],
)
async def test_syntax_is_mended(written, meant):
    assert await repaired(written) == meant


@pytest.mark.parametrize(
    "written",
    [
        '{"path":"n.txt","content":"first ha',
        '{"path":"n.txt","content":"whole"',
        '{"path":"a.py","content":"print("hi")"}',
        '{"path":"a.py","content":"x = "a", "b""}',
        '{"path":"a.py","content":"x"} and the rest"}',
        "{'path': 'it's here'}",
        r'{"path": "C:\Users\new"}',
        '{"path": "a", "path": "b",}',
        '{"path": "a"}{"path": "b"}',
        '{"path": rm -rf build}',
        '{"count": 1 2}',
        '{"count": NaN,}',
        "[" * 100_000,
        "just words",
    ],
    ids=lambda written: written[:40],
)
async def test_nothing_cut_off_or_ambiguous_is_guessed_at(written):
    assert await repaired(written) is None


async def test_no_prefix_of_a_call_is_ever_accepted_and_the_whole_is_kept_exactly():
    rng = random.Random(6)
    for _ in range(150):
        content = "".join(rng.choices("ab \"'\\{}[],:\n\té`", k=rng.randrange(12)))
        arguments = {"path": "p", "content": content}
        written = rng.choice([json.dumps, repr])(arguments)[:-1] + ",}"
        assert await repaired(written) == arguments
        for end in range(1, len(written)):
            assert await repaired(written[:end]) is None, written[:end]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"file_path": "a", "contents": "b"}, {"path": "a", "content": "b"}),
        ({"filePath": "a", "Force": "TRUE"}, {"path": "a", "force": True}),
        ({"paht": "a", "description": "Save it"}, {"path": "a"}),
        ({"arguments": {"path": "a"}}, {"path": "a"}),
        ({"path": 7, "count": "12", "ratio": "0.5"}, {"path": "7", "count": 12, "ratio": 0.5}),
        ({"count": 3.0, "tags": "x"}, {"count": 3, "tags": ["x"]}),
        ({"tags": '["x", "y"]'}, {"tags": ["x", "y"]}),
        (
            {"items": [{"text": "t", "status": "In Progress"}]},
            {"items": [{"content": "t", "status": "in_progress"}]},
        ),
    ],
)
async def test_near_miss_names_and_types_are_mended(given, meant):
    assert await repaired(given) == meant


@pytest.mark.parametrize(
    "given",
    [
        {"path": "a", "file_path": "b"},
        {"file": "a", "filename": "b"},
        {"bath": "a"},
        {"path": "a", "content": "f(a", "b": "c)"},  # a quote ended the content early
        {"path": "a", "content": '{"n": "1"}'},
        {"path": 1.10, "count": 2.5, "force": "no", "tags": "x, y"},
        {"path": True, "count": "007", "tags": '["x", "y'},
    ],
)
async def test_what_could_mean_two_things_is_left_for_the_tool_to_refuse(given):
    assert await repaired(given) == given


async def echo(arguments, ctx):
    return arguments


async def test_a_tool_that_takes_any_keys_keeps_them():
    schema = {"type": "object", "properties": {"path": {}}, "additionalProperties": True}
    given = {"file": "a", "description": "b"}
    assert await repaired(given, Tool("open", "", schema, echo)) == given
    silent = Tool("silent", "", {"type": "object", "properties": {"path": {}}}, echo)
    assert await repaired(given, silent) == {"path": "a", "description": "b"}


async def test_errors_name_the_field_for_tools_that_have_only_a_schema():
    line = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    fields = {"lines": {"type": "array", "items": line}, "mode": {"enum": ["a", "b"]}, "any": True}
    schema = {"type": "object", "properties": fields, "required": ["lines"]}
    tools = guarded(Tool("order", "", schema, echo), ArgumentRepair())
    output = await tools.call("order", {"lines": [{"n": "two"}, {}], "mode": "c"})
    assert output.is_error
    for fault in ("`lines[0].n` must be of type integer", "`lines[1].n` is missing", "`mode` must"):
        assert fault in output.text
    output = await tools.call("order", {"lines": [{"n": "2"}], "mode": None, "any": 1})
    assert json.loads(output.text) == {"lines": [{"n": 2}], "mode": None, "any": 1}


COUNT = {"$ref": "#/$defs/a~1count"}


@pytest.mark.parametrize(
    ("schema", "sent", "meant"),
    [
        (COUNT, "3", 3),
        ({"allOf": [COUNT, {"minimum": 1}]}, "3", 3),
        ({"oneOf": [COUNT, {"type": "null"}, False]}, "3", 3),
        ({"anyOf": [COUNT, {"type": "string"}]}, "3", "3"),
        ({"anyOf": [COUNT, True]}, "3", "3"),
        ({"type": ["boolean", "integer"]}, "true", True),
        ({"type": "array", "items": COUNT}, '["1", 2]', [1, 2]),
        ({"prefixItems": [COUNT, True], "items": False}, ["1", "2"], [1, "2"]),
        ({"items": [COUNT]}, ["1", "2"], [1, "2"]),
        ({"additionalProperties": COUNT}, {"a": "1"}, {"a": 1}),
        ({"const": "On"}, "on", "On"),
        ({"enum": [["a"], {"b": 1}, None]}, "a", "a"),
        ({"$ref": "#"}, {"V": {"v": {}}}, {"v": {"v": {}}}),
        ({"$ref": "#/properties/v"}, "3", "3"),
        ({"$ref": "other.json#/$defs/a~1count"}, "3", "3"),
        ({"properties": {"a": {"required": True}}}, {"A": {}}, {"a": {}}),
        (True, "3", "3"),
        (False, "3", "3"),
    ],
)
async def test_any_valid_schema_guides_the_repair(schema, sent, meant):
    parameters = {"properties": {"v": schema}, "$defs": {"a/count": {"type": "integer"}}}
    assert await repaired({"v": sent}, Tool("t", "", parameters, None)) == {"v": meant}
