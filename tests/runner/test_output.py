import dataclasses
import datetime
import enum
import json
import random
from typing import Literal, TypedDict

import pytest

from treadle import ModelRetry, RunContext, RunError, Runner
from treadle.llm import ProviderError
from treadle.runner.output import PartialJson
from treadle.testing import ScriptedProvider, call


@dataclasses.dataclass
class City:
    name: str
    people: int


@dataclasses.dataclass
class Asserts:
    n: int

    def __post_init__(self):
        assert self.n


class Mood(enum.Enum):
    GOOD = "good"


OSLO = '{"name": "Oslo", "people": 7}'


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (City | str, "I do not know [1].", "I do not know [1]."),
        (City | str, "42", "42"),
        (City | str, f"```json\n{OSLO}\n```", City("Oslo", 7)),
        (City, f"It is {OSLO}, I think.", City("Oslo", 7)),
        (Literal["yes", "no"], "no", "no"),
        (Literal["yes", "no"], "**Yes.**", "yes"),
        (Literal["1", "2"], "2", "2"),
        (City | Literal["unknown"], "Unknown", "unknown"),
        (Mood, "good\n", Mood.GOOD),
        (bool, "True.", True),
        (datetime.date, "2030-01-31", datetime.date(2030, 1, 31)),
        (list[int], "Found:\n[1]\nThat is all.", [1]),
        (list[int], "They are: [1, 2].", [1, 2]),
        (City | None, "null", None),
        ({"type": "array", "items": {"type": "integer"}}, "[1]", [1]),
    ],
)
async def test_an_answer_is_accepted_at_once(kind, reply, value):
    assert (await Runner(ScriptedProvider(reply)).run("go", output=kind)).unwrap() == value


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (list[int], "None found, see footnote [1]."),
        (list[int], "None found. Sources: [1]"),
        (list[int], "Nothing [1, 2] says so.\n"),
        (list[str], "- [ ] nothing to do"),
        (dict[str, int], "Write {} for none, but I cannot tell."),
        (City | str, '{"name": "Oslo"}'),
        (Literal["yes", "no"], "yes and no"),
        ({"type": "array", "items": {"minimum": 2}}, "[1]"),
        (Asserts, '{"n": 0}'),
        (list[int], "[" * 5000 + "]" * 5000),
    ],
    ids=range(10),
)
async def test_what_only_looks_like_an_answer_goes_back(kind, reply):
    result = await Runner(ScriptedProvider(then=reply), output_retries=1).run("go", output=kind)
    assert (result.cause, result.rounds) == ("invalid_output", 2)


async def test_resuming_without_the_output_type_is_noticed():
    runner = Runner(ScriptedProvider(ProviderError("auth", "bad key"), "Oslo."))
    failed = await runner.run("go", output=City)
    [warning] = (await runner.run(conversation=failed.conversation)).warnings
    assert "resumed without" in warning


async def test_the_schema_goes_to_the_vendor_unless_text_will_do():
    model = ScriptedProvider(then=OSLO)
    for kind in (City, City | str, None):
        await Runner(model).run("go", output=kind)
    assert [bool(request.output_schema) for request in model.requests] == [True, False, False]


async def test_validators_get_the_value_and_may_retry_or_replace_it():
    async def is_known(ctx: RunContext, city: City):
        if city.name not in ctx.deps:
            raise ModelRetry("Name a city in Norway.")

    model = ScriptedProvider(OSLO.replace("Oslo", "Rome"), OSLO)
    doubled = [lambda city: City(city.name, city.people * 2)]
    runner = Runner(model, validators=[is_known])
    result = await runner.run("go", output=City, deps={"Oslo"}, validators=doubled)
    assert result.output == City("Oslo", 14)
    assert "Name a city in Norway" in model.requests[1].messages[-1].text


@pytest.mark.parametrize("returned", [False, "too small"])
async def test_a_validator_that_returns_a_verdict_does_not_pass(returned):
    runner = Runner(ScriptedProvider(OSLO), validators=[lambda city: returned])
    assert "raises ModelRetry" in (await runner.run("go", output=City)).error


async def test_unwrap_raises_with_the_result_and_the_cause():
    with pytest.raises(RunError, match=r"error \(auth\): bad key") as raised:
        (await Runner(ScriptedProvider(ProviderError("auth", "bad key"))).run("go")).unwrap()
    assert raised.value.__cause__ is raised.value.result.exception

    def leave(ctx: RunContext):
        ctx.stop("completed")

    result = await Runner(ScriptedProvider(call("leave")), tools=[leave]).run("go", output=City)
    with pytest.raises(RunError, match="gave no output"):
        result.unwrap()


async def test_output_streams_as_typed_values_and_only_the_last_is_validated():
    class Note(TypedDict, total=False):
        text: str
        cities: list[City]

    checked = []
    reply = f'```json\n{{"text": "a b c", "cities": [{OSLO}, {OSLO}]}}\n```'
    runner = Runner(ScriptedProvider(reply), validators=[checked.append])
    values = [value async for value in runner.stream_output("go", output=Note)]
    assert [value["text"] for value in values[:3]] == ["a ", "a b ", "a b c"]
    assert [len(value.get("cities", ())) for value in values[-3:]] == [0, 1, 2]
    assert checked == values[-1:] and checked[0]["cities"][1] == City("Oslo", 7)


async def test_a_stream_of_output_ends_in_an_exception_if_the_run_fails():
    with pytest.raises(RunError):
        async for _ in Runner(ScriptedProvider(then="no")).stream_output("go", output=City):
            pytest.fail("there was no value")


def test_partial_values_only_ever_grow_wherever_the_text_is_cut():
    rng = random.Random(1)
    for _ in range(100):
        words = ["".join(rng.choices('a"\\\né😀[{', k=6)) for _ in range(4)]
        text = json.dumps(words, ensure_ascii=rng.random() < 0.5)
        partial = PartialJson()
        values = [value for character in text if (value := partial.add(character))]
        assert len(values) > 4
        for value in values:
            assert value[:-1] == words[: len(value) - 1]
            assert words[len(value) - 1].startswith(value[-1])
