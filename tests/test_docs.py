"""The manual's code runs, and its links lead somewhere."""

import ast
import importlib
import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT

MANUAL = [page for page in sorted((ROOT / "docs").rglob("*.md")) if page.parent.name != "api"]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
RUNNER = """
import ast, asyncio, inspect, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
work = eval(code, globals())
if inspect.iscoroutine(work):
    asyncio.run(work)
"""


def path_of(page):
    return str(page.relative_to(ROOT))


each_page = pytest.mark.parametrize("page", PAGES, ids=path_of)


def blocks(page, label):
    return re.findall(rf"^```{label}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=path_of)
def test_code_runs(page, project):
    command = [sys.executable, "-c", RUNNER, page.name]
    source = "\n".join(blocks(page, "python"))
    run = subprocess.run(command, input=source, cwd=project, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@each_page
def test_code_that_needs_a_service_compiles_and_its_imports_exist(page):
    for block in blocks(page, "python no-run"):
        tree = compile(block, page.name, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("treadle"):
                module = importlib.import_module(node.module)
                assert all(hasattr(module, alias.name) for alias in node.names), ast.unparse(node)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tutorials_own_tests_pass(tmp_path):
    (tmp_path / "desk.py").write_text(
        "\n".join(blocks(ROOT / "docs/toolkit/tutorial.md", "python"))
    )
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "desk.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout
