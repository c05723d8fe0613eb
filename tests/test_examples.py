import contextlib
import json
import subprocess
import sys

import httpx2
import pytest

from tests.support.model_server import call
from tests.support.programs import ROOT

EXAMPLES = ROOT / "examples"


def run(example, *arguments, cwd, typed=""):
    command = [sys.executable, EXAMPLES / example, *arguments]
    done = subprocess.run(
        command, cwd=cwd, input=typed, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    return done.stdout


#: Those that a test below runs with their scripted models.
RUN_BELOW = {"evaluation.py", "map_reduce.py", "stream_output.py", "triage.py", "web_chat.py"}


@pytest.mark.parametrize("example", sorted({p.name for p in EXAMPLES.glob("*.py")} - RUN_BELOW))
def test_example_runs_offline(example, tmp_path):
    assert run(example, cwd=tmp_path).strip()


def test_weather_with_a_model_server(model, monkeypatch, tmp_path):
    monkeypatch.setenv("VLLM_BASE_URL", model.url)
    model.play(call("weather", city="Oslo"), "Cold.")
    assert run("weather.py", "vllm/model", cwd=tmp_path) == "Cold.\n"
    assert model.results() == ["-3 °C, light snow"]


@pytest.fixture
def served(model, monkeypatch):
    """The name of a model on the loopback server."""
    monkeypatch.setenv("VLLM_BASE_URL", model.url)
    return "vllm/model"


def test_the_support_agent_reads_its_customer_and_is_held_to_its_rules(model, served, tmp_path):
    def advice(risk, block):
        return json.dumps({"reply": "Ok.", "block_card": block, "risk": risk})

    model.play(
        call("balance"), advice(1, False), advice(11, True), advice(9, False), advice(9, True)
    )
    assert run("support_agent.py", served, cwd=tmp_path).splitlines() == [
        "Ok. (risk 1, block: False)",
        "Ok. (risk 9, block: True)",
    ]
    assert "name is Kim" in str(model.requests[0]) and "123.45" in str(model.requests[1])


def test_streamed_output_grows(tmp_path):
    first, *_, last = run("stream_output.py", cwd=tmp_path).splitlines()
    assert first == "Ganymede, ?, ? km"
    assert last == "Ganymede, Jupiter, 2634 km | Titan, Saturn, 2575 km"


def test_triage_hands_over_and_back(tmp_path):
    assert run("triage.py", cwd=tmp_path).splitlines()[1::2] == [
        "billing: I have refunded order 1042.",
        "billing: Please never send a password.",
        "technical: Hold the reset button for ten seconds.",
    ]


def test_a_text_only_model_is_given_the_pdfs_text(model, served, tmp_path):
    line = {"item": "All", "count": 1, "unit_price": "61.50"}
    invoice = {"number": "2030-17", "due": "2030-03-01", "total": "61.50"}
    model.play(json.dumps(invoice | {"lines": []}), json.dumps(invoice | {"lines": [line]}))
    assert "1 lines, 61.50 due 2030-03-01" in run("extract_pdf.py", served, cwd=tmp_path)
    assert "3 x Bolts, box, at 12.50" in str(model.requests[0])


def test_map_reduce_goes_on_from_its_question_in_another_process(tmp_path):
    question = "2 of 3 reviews are good. Headline?"
    *items, asked = run("map_reduce.py", cwd=tmp_path).splitlines()
    assert (len(items), asked) == (3, question)
    again = run("map_reduce.py", cwd=tmp_path, typed="Quick\n").splitlines()
    assert again == [question, "Quick", "- speed: good", "- lid: bad", "- speed: good"]


def test_the_evaluation_compares_its_runners(tmp_path):
    assert "with a tool against alone: +73 points" in run("evaluation.py", cwd=tmp_path)
    assert "+73 points" in (tmp_path / "evaluation.html").read_text()


def test_a_web_chats_approval_survives_kill_9(tmp_path):
    @contextlib.contextmanager
    def chat():
        command = [sys.executable, EXAMPLES / "web_chat.py", "0"]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield f"{server.stdout.readline().strip()}/chats/one"
            finally:
                server.kill()

    def turn(url, **body):
        lines = httpx2.post(url, json=body, timeout=60).text.split("\n\n")[:-1]
        return [json.loads(line.removeprefix("data: ")) for line in lines]

    with chat() as url:
        assert "text_delta" in {event["type"] for event in turn(url, prompt="Hello")}
        assert turn(url, prompt="A refund, please")[-1]["reason"] == "paused"
    with chat() as url:
        [request] = httpx2.get(url, timeout=60).json()["pending"]
        done = turn(url, request=request["id"], decision="approve")[-1]
        assert done["text"] == "Order 1042 is refunded."
        assert len(httpx2.get(url, timeout=60).json()["messages"]) == 4
