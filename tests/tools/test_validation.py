"""No wrong value reaches a function, however deep its constraint or whoever's it is."""

import dataclasses
import functools
import logging
from typing import (
    Annotated,
    Generic,
    NamedTuple,
    NewType,
    NotRequired,
    Protocol,
    TypedDict,
    TypeVar,
)

import annotated_types
import attrs
import msgspec
import pydantic
import pytest
from pydantic import Field, PositiveInt

from treadle import File, RunContext, Runner, Tool, tool
from treadle.runner.events import ToolEnd
from treadle.testing import Recorder, ScriptedProvider, call

Positive = Annotated[int, msgspec.Meta(gt=0)]


@dataclasses.dataclass
class Annotates:
    n: Annotated[int, Field(gt=0)]


@dataclasses.dataclass
class Defaults:
    n: int = Field(gt=0)


@pydantic.dataclasses.dataclass
class Validates:
    n: PositiveInt


class Keyed(TypedDict):
    n: NotRequired[PositiveInt]


class MixedStruct(msgspec.Struct, rename={"count": "n"}):
    count: PositiveInt


class MixedModel(pydantic.BaseModel):
    n: Positive


@dataclasses.dataclass
class MixedBoth:
    n: Positive
    other: PositiveInt = 1


class Tree(msgspec.Struct):
    n: PositiveInt = 1
    children: "list[Tree]" = []


T = TypeVar("T")


class Box(msgspec.Struct, Generic[T]):
    n: T


@dataclasses.dataclass
class Base(Generic[T]):
    n: T


@dataclasses.dataclass
class Derived(Base[PositiveInt]):
    pass


@attrs.define
class WithAttrs:
    n: PositiveInt


class Pair(NamedTuple):
    n: PositiveInt
    unit: str = ""


class Row(msgspec.Struct, array_like=True):
    n: PositiveInt
    unit: str = ""


async def results_of(tools, *calls, **options):
    result = await Runner(ScriptedProvider(list(calls), "Done."), tools=tools).run("go", **options)
    return result.conversation.messages[2].results


@pytest.mark.parametrize(
    ("kind", "holding"),
    [
        (list[PositiveInt], lambda n: [1, n]),
        (PositiveInt | None, lambda n: n),
        (dict[str, list[Annotated[int, annotated_types.Gt(0)]]], lambda n: {"a": [n]}),
        (tuple[Positive, PositiveInt], lambda n: [n, 1]),
        (list[NewType("Count", PositiveInt)], lambda n: [n]),
        *((kind, lambda n: {"n": n}) for kind in (Box[PositiveInt], Derived, WithAttrs)),
        *((kind, lambda n: [n]) for kind in (Pair, Row, pydantic.RootModel[list[Positive]])),
        (Tree, lambda n: {"children": [{"children": [{"n": n}]}]}),
        *(
            (list[kind], lambda n: [{"n": n}])
            for kind in (Annotates, Defaults, Validates, Keyed, MixedStruct, MixedModel, MixedBoth)
        ),
    ],
)
async def test_a_constraint_at_any_depth_is_in_the_schema_and_enforced(kind, holding):
    got = []

    @tool
    def take(value: kind):
        got.append(value)

    bad, good = await results_of([take], *(call("take", value=holding(n)) for n in (-5, 5)))
    assert (bad.is_error, good.is_error, len(got)) == (True, False, 1)
    assert "'exclusiveMinimum': 0" in str(take.parameters)
    answers = [msgspec.json.encode(holding(n)).decode() for n in (-5, 5)]
    result = await Runner(ScriptedProvider(*answers)).run("go", output=kind)
    assert (result.rounds, result.output) == (2, got[0])


def plain(n: list[PositiveInt], unit: str = ""):
    return n


class Holder:
    def __call__(self, n: list[PositiveInt]):
        return n

    def method(self, n: list[PositiveInt]):
        return n

    @classmethod
    async def of_class(cls, n: list[PositiveInt]):
        return n


@dataclasses.dataclass
class Built:
    n: list[PositiveInt]


class Model(pydantic.BaseModel):
    n: list[int] = Field(max_length=1)


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(plain, unit="kg"),
        functools.wraps(plain)(lambda *a, **k: plain(*a, **k)),
        pydantic.validate_call(plain),
        Holder(),
        Holder().method,
        Holder.of_class,
        Built,
        Model,
    ],
)
async def test_any_callable_is_validated(function):
    tools = [tool(function, name="f")]
    bad, good = await results_of(tools, call("f", n=[-5, 1]), call("f", n=[5]))
    assert bad.output.startswith("Invalid arguments") and "[5]" in good.output


SCHEMA = {
    "type": "object",
    "properties": {
        "amount": {"$ref": "#/$defs/amount"},
        "note": {"type": "string"},
        "lines": {"type": "array", "items": {"type": "object", "required": ["sku"]}},
        "pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
    },
    "required": ["amount"],
    "additionalProperties": False,
    "$defs": {"amount": {"type": "integer", "minimum": 1}},
}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"amount": "lots"}, "`amount` must be of type integer, not string"),
        ({"amount": 0}, "less than the minimum"),
        ({"amount": True}, "not boolean"),
        ({"amount": None}, "`amount` is missing"),
        ({"amount": 1, "lines": [{}]}, "`lines[0].sku` is missing"),
        ({"amount": 1, "pair": ["a", "b"]}, "`pair[1]`"),
        ({"amount": 1, "extra": 1}, "'extra' was unexpected"),
        ({"amount": 1, "note": None}, '{"amount":1,"note":null}'),
    ],
)
async def test_a_plain_schema_is_enforced(arguments, said):
    async def pay(arguments, ctx):
        return arguments

    [result] = await results_of([Tool("pay", "", SCHEMA, pay)], call("pay", **arguments))
    assert said in result.output and result.is_error == (said[0] != "{")


async def test_a_faulty_schema_is_logged_and_its_reference_is_not_fetched(caplog, model):
    schema = {"type": "object", "properties": {"a": {"$ref": f"{model.url}/schema"}}}
    [result] = await results_of([Tool("f", "", schema, lambda a, ctx: "ran")], call("f", a=1))
    assert result.output == "ran" and "schema is faulty" in caplog.text and not model.requests


async def test_a_tools_bug_is_logged_and_is_on_the_event(caplog):
    def divide():
        return 1 / 0

    heard = Recorder()
    await results_of([divide], call("divide"), sinks=[heard])
    [record] = [r for r in caplog.records if r.levelno == logging.ERROR]
    [end] = heard.of(ToolEnd)
    assert record.exc_info[1] is end.exception and "return 1 / 0" in caplog.text
    assert b"exception" not in end.to_json()


async def test_a_tool_may_return_files():
    def files():
        return [File.from_bytes(b"%PDF-1.4"), File.from_bytes(b"a,b", "text/csv")]

    [result] = await results_of([files], call("files"))
    assert (result.output, result.images[0].media_type) == ("a,b", "application/pdf")


class Database(Protocol):
    def query(self): ...


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [(Built, Built([1]), {}), (dict[str, int] | None, None, []), (Database, object(), None)],
)
@pytest.mark.parametrize("where", ["tools", "system", "gates", "deps_type"])
async def test_deps_are_checked_before_any_request(wanted, right, wrong, where):
    def needs(ctx: RunContext[wanted]): ...
    def gate(reply, ctx: RunContext[wanted]): ...

    model = ScriptedProvider("Hi.")
    given = {"tools": [needs], "system": needs, "gates": [gate], "deps_type": wanted}[where]
    runner = Runner(model, **{where: given})
    refused = await runner.run("go", deps=wrong)
    assert (refused.cause, model.requests) == ("config", []) and "needs deps" in refused.error
    assert (await runner.run("go", deps=right)).unwrap() == "Hi."
