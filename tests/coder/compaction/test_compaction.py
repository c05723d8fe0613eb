import json
import re

import pytest

from tests.support.model_server import Failure
from tests.support.model_server import call as wire_call
from treadle import Runner, TreadleError
from treadle.coder import Options, Project, open_session
from treadle.coder.compaction import Compacting
from treadle.coder.project import Workspace
from treadle.coder.store import Store
from treadle.llm import ProviderError
from treadle.testing import ScriptedProvider, call

TASK = "Port the parser, and keep `v1/` EXACTLY as it is."
TODOS = [
    {"content": "Read the grammar", "status": "completed"},
    {"content": "Port the lexer's escapes", "status": "in_progress"},
]


def scripted(*script, window=None):
    turns = list(script)

    def answer(request):
        if "Write a summary" in request.messages[-1].text:
            return "Nothing much happened."
        return turns.pop(0) if turns else "ok"

    return ScriptedProvider(then=answer, context_window=window)


@pytest.fixture
def opened(project):
    for name in "abcdef":
        lines = [f"{name} line {number} {'filler ' * 8}" for number in range(150)]
        lines[90] = f"the {name}-password is {name * 3}7731"
        (project / f"{name}.txt").write_text("\n".join(lines))

    async def opened(model, **chosen):
        return await open_session(Project(project), Options(model=model, mode="yolo", **chosen))

    return opened


def reads(names):
    return [call("read", path=f"{name}.txt") for name in names]


def last_result(model):
    return model.requests[-1].messages[-1].results[0]


async def recall(opened, **arguments):
    model = scripted(call("recall", **arguments))
    async with await opened(model, resume_latest=True) as session:
        await session.prompt("Look it up.")
    return last_result(model)


async def test_work_goes_on_from_the_users_words_and_the_open_todos(opened):
    model = scripted(call("todo", todos=TODOS), *reads("abcdef" * 2), window=9000)
    async with await opened(model) as session:
        assert (await session.prompt(TASK)).reason == "completed"
    assert session.conversation.context >= 2
    head = model.requests[-1].messages[0]
    assert TASK in [block.text for block in head.blocks]
    assert "- Port the lexer's escapes" in head.text and "Read the grammar" not in head.text
    offered = ["recall" in [tool.name for tool in r.tools] for r in model.requests]
    assert (offered[0], offered[-1]) == (False, True)


async def test_recall_finds_what_any_compaction_dropped_even_after_a_resume(opened):
    async with await opened(scripted(*reads("abcdef"), window=9000)) as session:
        await session.prompt(TASK)
    found = await recall(opened, query="A-Password")
    assert "aaa7731" in found.output and "bbb7731" not in found.output
    assert "result of read (path: a.txt)" in found.output
    name = re.search(r"\[id (\S+):", found.output)[1]
    page = await recall(opened, id=name, offset=1000)
    assert "characters 1000 to " in page.output
    assert len((await recall(opened, query="filler line .txt")).output) < 5000
    assert "None of the" in (await recall(opened, query="zebra(")).output
    for wrong in ({}, {"id": "999.1"}, {"id": name, "offset": 10**6}):
        assert (await recall(opened, **wrong)).is_error


async def test_a_fork_can_recall_but_a_cleared_context_cannot(opened):
    async with await opened(scripted(*reads("a"))) as session:
        await session.prompt(TASK)
        await session.command("compact")
        await session.command("fork")
    assert "aaa7731" in (await recall(opened, query="password")).output
    model = scripted(*reads("b"))
    async with await opened(model, resume_latest=True) as session:
        await session.clear()
        await session.prompt("Something else.")
        assert "recall" not in [tool.name for tool in model.requests[-1].tools]
        await session.command("compact")
    found = (await recall(opened, query="password")).output
    assert "bbb7731" in found and "aaa7731" not in found


async def test_a_child_is_compacted_with_its_own_model_and_recalls_its_own_history(opened, project):
    child = scripted(*reads("abcd"), call("recall", query="a-password"), window=9000)
    async with await opened(main := scripted()) as session:
        sink = session.get(Store).child_sink("a1")
        parts = session.parts
        runner = Runner(child, tools=parts.tools, compactor=parts.compactor, sinks=[sink])
        await runner.run("Look around.", deps=Workspace(project, project, agent="a1"))
    assert "aaa7731" in last_result(child).output
    assert not main.requests


async def test_before_is_called_only_for_a_real_compaction_and_can_prevent_it(opened):
    triggers = []

    async def before(trigger, ctx):
        triggers.append(trigger)
        if ctx.prompt == "veto":
            ctx.stop("blocked", "hook", "a hook said no")

    async with await opened(scripted(*reads("abc"), window=100_000)) as session:
        session.get(Compacting).before.append(before)
        assert "nothing to compact" in (await session.command("compact")).text
        await session.prompt(TASK)
        with pytest.raises(TreadleError, match="a hook said no"):
            await session.command("compact", "veto")
        assert session.conversation.context == 0
        assert "The history went from" in (await session.command("compact")).text
    assert triggers == ["request", "request"]


async def test_with_auto_off_only_the_command_compacts(opened, treadle):
    treadle.configure(compaction={"auto": False})
    model = scripted(*reads("abc"), ProviderError("overflow", "too long"), window=6000)
    async with await opened(model) as session:
        assert (await session.prompt(TASK)).cause == "overflow"
        assert session.conversation.context == 0
        await session.command("compact")
        assert session.conversation.context == 1


async def test_context_shows_what_fills_the_window(opened):
    async with await opened(scripted(*reads("ab"))) as session:
        assert "about 0 of 128,000 tokens" in (await session.command("context")).text
        await session.prompt(TASK)
        lines = (await session.command("context")).text.splitlines()
    assert f"about {session.conversation.context_tokens:,} of 128,000" in lines[0]
    assert lines[2].split()[:2] == ["Tool", "results"]
    assert lines[2].endswith("#") and len(lines[2]) <= 38  # 40 columns, less the indent
    assert "The window is assumed" in lines[-2] and "102,400" in lines[-1]


async def test_the_compact_role_writes_the_summary(opened, treadle, model):
    treadle.configure(roles={"compact": "mock/cheap"})
    model.play("From the cheap model.")
    async with await opened(scripted(*reads("a"))) as session:
        await session.prompt(TASK)
        await session.command("compact", "the passwords")
    [request] = model.requests
    assert (request["model"], "tools" in request) == ("cheap", False)
    assert "the passwords" in json.dumps(request)
    assert "From the cheap model." in session.conversation.messages[0].text


@pytest.mark.parametrize(
    ("failure", "compactions"),
    [
        (Failure(400, "prompt too long; exceeded max context length by 12 tokens"), 1),
        (Failure(400, "This model's maximum context length is 4096 tokens."), 1),
        (Failure(400, "the request exceeds the available context size, try increasing it"), 1),
        (Failure(400, "Context size has been exceeded."), 1),
        (Failure(429, "Too many tokens per minute: limit 3000", {"Retry-After": "0"}), 0),
    ],
)
async def test_each_servers_words_for_overflow_lead_to_a_compaction(
    opened, treadle, model, failure, compactions
):
    model.play(wire_call("read", path="a.txt"), failure)
    async with await opened(None) as session:
        assert (await session.prompt(TASK)).text == "done"
    assert session.conversation.context == compactions


async def test_an_overflow_that_never_ends_is_given_up(opened, treadle, model):
    async with await opened(None) as session:
        await session.prompt(TASK)
        model.respond = lambda body: Failure(400, "prompt too long")
        assert (await session.prompt("More.")).cause == "overflow"
    assert len(model.requests) <= 12


def enforce(model, window, work):
    def respond(body):
        if model.prompt_tokens(body) > window:
            return Failure(400, "prompt too long")
        return "A summary." if "Write a summary" in json.dumps(body["messages"][-1]) else work

    model.respond = respond


@pytest.mark.parametrize("stated", [True, False])
async def test_a_session_goes_on_with_a_model_whose_window_is_a_third_of_it(
    opened, treadle, model, stated
):
    async with await opened(scripted(*reads("abcd"))) as session:
        await session.prompt(TASK)
    assert session.conversation.context_tokens > 12_000
    if stated:
        treadle.configure(models={"mock/model": {"context_window": 4000}})
    enforce(model, 4000, "Carrying on.")
    run = treadle("-p", "-c", "Go on.")
    assert (run.returncode, run.stdout) == (0, "Carrying on.\n"), run.stderr
    assert all(words in json.dumps(model.requests[-1]) for words in (TASK, "A summary."))


def test_reading_the_same_files_for_ever_stops_with_a_reason(opened, treadle, model):
    treadle.configure(models={"mock/model": {"context_window": 4000}})
    enforce(model, 4000, [wire_call("read", path="a.txt"), wire_call("read", path="b.txt")])
    run = treadle("-p", TASK)
    assert run.returncode == 3, run.stderr
    assert "stopped (compaction_loop)" in run.stderr
