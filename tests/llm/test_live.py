"""A tool round on a real model, in real Ollama and real llama-server.

They use the model that `TREADLE_LOCAL_MODEL=treadle-smollm3 ./scripts/local-model` builds.
"""

import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.llm.loopback import Heard, ask
from tests.support import programs
from tests.support.command import wait_until
from treadle.llm import (
    Message,
    ProviderConfig,
    ProviderError,
    ToolResult,
    ToolSpec,
    connect,
    list_models,
)
from treadle.llm.live_check import LiveCheck

pytestmark = [pytest.mark.live, pytest.mark.timeout(1200)]

WINDOW = 2048
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = ToolSpec("weather", "Current temperature in a city.", CITY)
CHAT_WITHOUT_TOOLS = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n<think>\n\n</think>\n"
)


@pytest.fixture(scope="module")
def weights():
    variables = programs.REAL_ENVIRONMENT
    caches = Path(variables.get("XDG_CACHE_HOME") or Path(variables["HOME"], ".cache"))
    folder = Path(variables.get("TREADLE_LOCAL_CACHE") or caches / "treadle/local-model")
    found = next(folder.glob("smollm3*.gguf"), None)
    return found or pytest.skip("build the model: see docs/using/local-models.md")


@contextmanager
def serving(start, ready_path, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command, variables = start(port)
    url, variables = (
        f"http://127.0.0.1:{port}",
        variables | {"HOME": str(folder), "PATH": os.defpath},
    )

    def ready():
        assert process.poll() is None, (folder / "log").read_text()
        try:
            return urlopen(url + ready_path).read()
        except OSError:
            return False

    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, env=variables, stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(ready, 300)
            yield url
        finally:
            process.terminate()


@pytest.fixture(scope="class")
def ollama(weights, tmp_path_factory):
    """It has the model twice: with its own template, and with one that knows no tools."""
    program, folder = programs.conda("ollama=*=cpu*") / "ollama", tmp_path_factory.mktemp("ollama")
    built, models = weights.parent / "models", folder / "models"
    if not built.exists():
        pytest.skip("the model was built into an Ollama of your own")
    for path in filter(Path.is_file, built.rglob("*")):
        link = models / path.relative_to(built)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)

    def start(port):
        variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(models)}
        return [program, "serve"], variables | {"OLLAMA_NO_CLOUD": "1", "OLLAMA_NOPRUNE": "1"}

    with serving(start, "/api/version", folder) as url:
        plain = {"model": "plain", "from": "treadle-smollm3", "template": CHAT_WITHOUT_TOOLS}
        assert b"success" in urlopen(f"{url}/api/create", json.dumps(plain).encode()).read()
        yield {
            "ollama": config(url, context_window=WINDOW, extra_body={"options": {"temperature": 0}})
        }


@pytest.fixture(scope="class")
def llama_server(weights, tmp_path_factory):
    program = programs.conda("llama.cpp=*=cpu*") / "llama-server"
    template = Path(__file__).with_name("chatml_tools.jinja")

    def start(port):
        options = f"--host 127.0.0.1 --port {port} -c {WINDOW} -np 1 --temp 0 --jinja".split()
        return [program, "-m", weights, "--chat-template-file", template, *options], {}

    with serving(start, "/health", tmp_path_factory.mktemp("llama")) as url:
        yield url


def config(url, **fields):
    return ProviderConfig(base_url=url, max_output_tokens=40, **fields)


async def tool_round(provider, caller=None):
    history, heard = [Message.user("How warm is it in Oslo?")], Heard()
    first = await ask(caller or provider, *history, heard=heard, tools=[WEATHER], cache_key="live")
    assert first.message.calls, first
    [call] = first.message.calls
    assert (call.name, call.input, call.cut_off) == ("weather", {"city": "Oslo"}, False)
    history += [first.message, Message("user", [ToolResult(call.id, "17 degrees")])]
    second = await ask(provider, *history, heard=heard, tools=[WEATHER], cache_key="live")
    print(provider.name, first, second, heard.notices("info"), sep="\n")
    assert "17" in second.message.text
    assert second.usage.prompt_tokens > first.usage.prompt_tokens > 0 < second.usage.output_tokens
    assert (await provider.info()).context_window == WINDOW
    with pytest.raises(ProviderError) as caught:
        await ask(provider, Message.user("one two " * WINDOW))
    assert caught.value.kind == "overflow"
    return call, heard


class TestOllama:
    async def test_native_calls(self, ollama):
        call, heard = await tool_round(connect("ollama/treadle-smollm3", providers=ollama))
        assert call.wire_id and not heard.notices("info")

    async def test_prompted_calls_when_the_model_refuses_tools(self, ollama):
        _, heard = await tool_round(connect("ollama/plain", providers=ollama))
        assert "no native tool calls" in heard.notices("info")[0]

    async def test_doctor_live_runs_every_check(self, ollama):
        """The model is too small to pass them all, and it reads no images."""
        settings = ProviderConfig(base_url=ollama["ollama"].base_url, context_window=8192)
        settings.max_output_tokens = 300
        check = LiveCheck("ollama/treadle-smollm3", {"ollama": settings})
        found = {finding.name: finding async for finding in check.run()}
        print(*found.values(), sep="\n")
        assert len(found) == 6 and found["streaming"].outcome == "pass"
        assert (found["image"].outcome, found["cache hit"].outcome) == ("FAIL", "skip")

    async def test_models_are_listed_and_a_missing_one_is_explained(self, ollama):
        assert "ollama/plain:latest" in await list_models("ollama", ollama)
        with pytest.raises(ProviderError, match="ollama pull absent"):
            await ask(connect("ollama/absent", providers=ollama))


class TestLlamaServer:
    @pytest.mark.parametrize("protocol", ["chat", "responses", "anthropic"])
    async def test_native_calls(self, llama_server, protocol):
        def live(**fields):
            entry = config(f"{llama_server}/v1", type=protocol, tool_mode="native", **fields)
            return connect("live/smollm3", providers={"live": entry})

        # The protocol is on trial here, so the small model is not left to choose.
        must_call = {"type": "any"} if protocol == "anthropic" else "required"
        await tool_round(live(), live(extra_body={"tool_choice": must_call}))
