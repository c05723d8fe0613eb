"""The examples and the manual's code pass mypy and pyright, as a user's own code would."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import ROOT, unavailable

#: The manual awaits at the top level, as a notebook does.
TOP_LEVEL_AWAIT = re.compile(r'"(await|async[ a-z]*)" (outside|(not )?allowed)')
#: Only Treadle's insides use these, and reading them would take mypy most of its time.
SLOW_LIBRARIES = """
acp anyio azure botocore bs4 fastembed genai_prices google httpx2 huggingface_hub mcp mcp_types
numpy opentelemetry PIL psycopg pypdf qdrant_client rich temporalio
"""
#: What the types must say and refuse. A line marked `error` must draw one, and no other may.
PROMISES = """
from dataclasses import dataclass
from typing import Literal, assert_type

from treadle import Chat, Result, RunContext, Runner, tool
from treadle.checkpoint import MemoryStore
from treadle.workflow import Graph, NodeContext

@dataclass
class Deps:
    name: str

@tool
def greet(ctx: RunContext[Deps], times: int) -> str:
    print(ctx.deps.nmae)  # error
    return ctx.deps.name

async def main(node: NodeContext[Deps], untyped: RunContext) -> None:
    runner = Runner("a/b", deps_type=Deps, tools=[greet])
    result = runner.run_sync("Hi", deps=Deps("Kim"))
    assert_type(result, Result[str])
    assert_type(runner.run_sync("Hi", output=Deps | str).unwrap(), Deps | str)
    assert_type(runner.run_sync("Hi", output=Literal["a", "b"]).output, Literal["a", "b"] | None)
    assert_type(await node.ask("How many?", list[int]), list[int])
    await runner.run("Hi", deps="Kim")  # error
    await runner.run("Hi", dpes=Deps("Kim"))  # error
    await Chat(runner, MemoryStore(), "c").send("Hi", deps=3)  # error
    await Runner("a/b").run("Hi", deps=untyped.deps.anything)
    async for value in runner.stream_output("Hi", output=list[Deps]):
        assert_type(value, list[Deps])
    async for event in runner.stream("Hi", output=Deps):
        if event.type == "text_delta":
            assert_type(event.text, str)
            print(event.name)  # error
        elif event.type == "done":
            assert_type(event.result.unwrap(), Deps)
    async for step in Graph().compile().stream():
        if step.type == "node_end":
            assert_type(step.node, str)
"""


def as_module(page):
    """A page's Python blocks as one program, each line where it is on the page."""
    lines = []
    inside = False
    for line in page.read_text().splitlines():
        fence = line.startswith("```")
        lines.append(line if inside and not fence else "")
        inside = line.startswith("```python") if fence else inside
    return "\n".join(lines) + "\n"


@pytest.fixture
def sources(tmp_path):
    folder = tmp_path / "user"
    folder.mkdir()
    (folder / "promises.py").write_text(PROMISES)
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        if page.parent.name != "api" and (source := as_module(page)).strip():
            name = re.sub(r"\W", "_", str(page.relative_to(ROOT).with_suffix("")))
            (folder / f"page_{name}.py").write_text(source)
    for example in (ROOT / "examples").rglob("*.py"):
        shutil.copy(example, folder / "_".join(example.relative_to(ROOT).parts))
    return folder


def unexpected(errors):
    """`errors` are (file, line, message). The promised ones are taken out, and must be there."""
    promised = {n for n, line in enumerate(PROMISES.split("\n"), 1) if line.endswith("# error")}
    others = [e for e in errors if e[0] != "promises.py" or e[1] not in promised]
    others = [e for e in others if not (e[0].startswith("page_") and TOP_LEVEL_AWAIT.search(e[2]))]
    missed = promised - {line for file, line, _ in errors if file == "promises.py"}
    lines = [f"{file}:{line}: {message}" for file, line, message in others]
    return "\n".join(lines + [f"promises.py:{line}: drew no error" for line in missed])


def test_mypy(sources):
    skipped = ",".join(f"{name}.*" for name in SLOW_LIBRARIES.split())
    settings = f"[mypy]\ncheck_untyped_defs = True\n[mypy-{skipped}]\nfollow_imports = skip\n"
    (sources / "mypy.ini").write_text(settings)
    command = [sys.executable, "-m", "mypy", "--cache-dir", ROOT / ".mypy_cache/user", "."]
    run = subprocess.run(command, cwd=sources, capture_output=True, text=True)
    found = re.findall(r"(?m)^(\S+):(\d+): error: (.*)", run.stdout)
    faults = unexpected([(file, int(line), message) for file, line, message in found])
    assert not faults, f"\n{faults}\n{run.stderr}"


def test_pyright(sources):
    if not (node := shutil.which("node")):
        unavailable("install Node.js, which pyright runs on")
    # Its own launcher would look for a newer version on the network.
    program = Path(importlib.util.find_spec("pyright").origin).with_name("dist") / "index.js"
    command = [node, program, "--outputjson", "--pythonpath", sys.executable, "."]
    run = subprocess.run(command, cwd=sources, capture_output=True, text=True)
    errors = [
        (Path(each["file"]).name, each["range"]["start"]["line"] + 1, each["message"])
        for each in json.loads(run.stdout)["generalDiagnostics"]
        if each["severity"] == "error"
    ]
    faults = unexpected(errors)
    assert not faults, f"\n{faults}"
