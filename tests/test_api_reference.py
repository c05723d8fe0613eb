import subprocess
import sys

from tests.support.programs import ROOT
from tests.support.surface import exports


def test_the_reference_is_what_the_docstrings_say():
    command = [sys.executable, ROOT / "scripts/api_reference.py", "--check"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_the_reference_has_every_public_name():
    """The generator reads the source, so this asks the running program for the names."""
    missing = []
    for line in exports():
        if line.startswith("name "):
            module, _, name = line.removeprefix("name ").rpartition(".")
            page = (ROOT / f"docs/api/{module}.md").read_text()
            if f"\n## {name}\n" not in page and f"`{name}`](" not in page:
                missing.append(line)
    assert missing == []
