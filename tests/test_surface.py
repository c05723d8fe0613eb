import ast
import json
import re
import subprocess
import sys

import pytest

from tests.support.programs import ROOT
from tests.support.surface import PINNED, serves


def test_the_public_surface_is_as_pinned():
    """A line that no longer holds breaks someone's program. CONTRIBUTING.md says how to add one."""
    # In a process of its own, where no test has defined events or patched a class.
    program = "import json, tests.support.surface as s; print(json.dumps(s.differences()))"
    run = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    broken, new = json.loads(run.stdout)
    assert broken == [], "changed or removed"
    assert new == [], "new, and not pinned yet"


def test_all_that_the_manual_and_the_examples_import_is_pinned():
    sources = [path.read_text() for path in (ROOT / "examples").rglob("*.py")]
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")):
        sources += re.findall(r"(?m)^ *(from treadle\S* import (?:\([^)]*\)|.*))", page.read_text())
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("treadle")]
    used = {f"{node.module}.{alias.name}" for node in imports for alias in node.names}
    names = {line[5:] for line in PINNED.read_text().splitlines() if line.startswith("name ")}
    assert sorted(used - names - {name.rpartition(".")[0] for name in names}) == []


@pytest.mark.parametrize(
    ("old", "new", "compatible"),
    [
        ("call f(a, *, b=1)", "call f(a, c=None, *, b=1, d='')", True),
        ("call f(a)", "call f(a=1)", True),
        ("call f(a, b=1)", "call f(a, c=0, b=1)", False),
        ("call f(a, b=1)", "call f(a, b=2)", False),
        ("call f(a)", "call f(a, *, b)", False),
        ("call f(a, **more)", "call f(a)", False),
        ("call f(a)", "call f(a) async", False),
        ("event done: text", "event done: text error", True),
        ("event done: text error", "event done: text", False),
        ("flag treadle --output text|json", "flag treadle --output text|json|atif", True),
        ("flag treadle --output text|json", "flag treadle --output text|atif", False),
    ],
)
def test_growth_is_told_from_a_break(old, new, compatible):
    assert serves(new, old) == compatible
