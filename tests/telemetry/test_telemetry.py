import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from treadle import CancelHandle, Runner, tool
from treadle.llm import Message, ProviderError, Reply
from treadle.spawn import Profile, Spawner
from treadle.telemetry import TelemetrySink
from treadle.testing import ScriptedProvider, call
from treadle.workflow import END, START, Graph


@pytest.fixture
def tracing():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = exporter.get_finished_spans
    return provider


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(path, spans))


def agent(tracing, **options):
    @tool(read_only=True)
    async def look(word: str):
        with tracing.get_tracer("app").start_as_current_span("query"):
            await asyncio.sleep(0)
        return "SECRET result"

    def answer(request):
        return "SECRET reply" if request.messages[-1].results else [call("look", word="SECRET")] * 2

    return Runner(ScriptedProvider(then=answer), system="SECRET system", tools=[look], **options)


async def test_concurrent_runs_each_get_their_own_tree(tracing):
    runner = agent(tracing, sinks=[TelemetrySink(tracing)])
    results = await asyncio.gather(runner.run("SECRET"), runner.run("SECRET"))
    traces = {span.context.trace_id for span in tracing.spans()}
    assert len(traces) == 2
    for trace_id in traces:
        assert paths([span for span in tracing.spans() if span.context.trace_id == trace_id]) == [
            "invoke_agent",
            *["invoke_agent > chat model"] * 2,
            *["invoke_agent > execute_tool look"] * 2,
            *["invoke_agent > execute_tool look > query"] * 2,
        ]
    tokens = sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in tracing.spans())
    assert tokens == sum(result.usage.prompt_tokens for result in results)
    assert "SECRET" not in "".join(span.to_json() for span in tracing.spans())


async def test_content_is_recorded_on_request_under_the_conventions_names(tracing):
    await agent(tracing, sinks=[TelemetrySink(tracing, content=True)]).run("SECRET prompt")
    recorded = "".join(span.to_json() for span in tracing.spans())
    assert all(f"SECRET {what}" in recorded for what in ("prompt", "system", "result", "reply"))
    used = {key for span in tracing.spans() for key in span.attributes if key.startswith("gen_ai")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


async def test_long_arguments_are_cut_in_the_messages_too(tracing):
    model = ScriptedProvider(call("write", content="x" * 100_000), "Done.")
    await Runner(model, sinks=[TelemetrySink(tracing, content=True)]).run("go")
    values = [value for span in tracing.spans() for value in span.attributes.values()]
    assert 16_000 < max(len(str(value)) for value in values) < 17_000


async def test_a_failed_request_marks_its_spans_and_leaves_none_current(tracing):
    model = ScriptedProvider(ProviderError("auth", "SECRET"))
    await Runner(model, sinks=[TelemetrySink(tracing)]).run("go")
    assert [span.attributes["error.type"] for span in tracing.spans()] == ["auth", "auth"]
    assert "SECRET" not in "".join(span.to_json() for span in tracing.spans())
    assert trace.get_current_span() is trace.INVALID_SPAN


async def test_a_workflow_its_nodes_and_their_agents(tracing):
    graph = Graph("review")
    graph.edge(START, graph.agent(Runner(ScriptedProvider("hi")), name="writer"), END)
    await graph.compile().run("go", sinks=[TelemetrySink(tracing)])
    assert paths(tracing.spans())[-1] == (
        "invoke_workflow review > node writer > invoke_agent writer#1 > chat model"
    )


async def test_a_sink_that_hears_a_run_twice_traces_it_once(tracing):
    sink, graph = TelemetrySink(tracing), Graph("flow")
    graph.edge(START, graph.agent(Runner(ScriptedProvider("A."), sinks=[sink])), END)
    model = ScriptedProvider(call("flow", prompt="Write."), "Done.")
    await Runner(model, tools=[graph.compile().as_tool("Writes.")], sinks=[sink]).run("go")
    node = "invoke_agent > execute_tool flow > invoke_workflow flow > node agent"
    inner = [path for path in paths(tracing.spans()) if path.startswith(node)]
    assert inner == [node, f"{node} > invoke_agent", f"{node} > invoke_agent > chat model"]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_childs_spans_nest_and_end_with_its_parent(tracing, cancelled):
    cancel = CancelHandle()

    async def answer(request):
        if cancelled:
            cancel.cancel()
            await asyncio.Event().wait()
        return "Found."

    async with Spawner([Profile("scout", "Looks.", model=ScriptedProvider(answer))]) as spawner:
        model = ScriptedProvider(call("spawn", prompt="Look."), then="Done.")
        runner = Runner(model, tools=[spawner], inboxes=[spawner], sinks=[TelemetrySink(tracing)])
        await runner.run("go", cancel=cancel)
    child = "invoke_agent > execute_tool spawn > invoke_agent agent-1"
    assert {child, f"{child} > chat model"} <= set(paths(tracing.spans()))


@pytest.mark.parametrize(
    ("stop", "reason"),
    [("end", "stop"), ("output_tokens", "length"), ("refusal", "content_filter")],
)
async def test_a_request_says_why_its_reply_ended(stop, reason, tracing):
    model = ScriptedProvider(Reply(Message.assistant("Half"), stop=stop))
    await Runner(model, sinks=[TelemetrySink(tracing, content=True)]).run("Go")
    attributes = tracing.spans()[0].attributes
    assert attributes["gen_ai.response.finish_reasons"] == (reason,)
    assert f'"finish_reason":"{reason}"' in attributes["gen_ai.output.messages"]
