"""The manual's code runs, its links lead somewhere, and it leaves out no flag or event."""

import ast
import importlib
import re
import shlex
import subprocess
import sys

import click
import pytest

from tests.support.model_server import call
from tests.support.programs import ROOT
from tests.support.surface import PINNED
from tests.support.terminal import IDLE, Terminal, ctrl
from treadle.cli import root
from treadle.headless.demo import BUG, FIX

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


def without_code_blocks(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    """Each link to a file of the project, as the file and the heading in it, if any."""
    prose = re.sub(r"`[^`\n]*`", "", without_code_blocks(page))
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, heading


def headings(page):
    titles = re.findall(r"(?m)^#+ (.*)", without_code_blocks(page))
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path_of(target)}#{heading}"
        for target, heading in links(page)
        if not target.exists() or (heading and heading not in headings(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(MANUAL) - {target for target, _ in links(ROOT / "README.md")} == set()


def flags(command):
    """The longest name of each of a command's own flags."""
    options = [each for each in command.params if isinstance(each, click.Option)]
    return {max(option.opts, key=len) for option in options}


def flags_at_any_depth(command):
    names = command.list_commands(None) if isinstance(command, click.Group) else []
    below = (flags_at_any_depth(command.get_command(None, name)) for name in names)
    return flags(command).union(*below)


def test_every_flag_and_subcommand_is_in_the_manual():
    def named_in(*pages):
        return set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in pages)))

    page = ROOT / "docs/reference/command-line.md"
    assert flags(root.treadle) - named_in(page, ROOT / "docs/using/claude-scripts.md") == set()
    assert [
        name for name in root.SUBCOMMANDS if not re.search(f"`{name}[ `]", page.read_text())
    ] == []
    assert flags_at_any_depth(root.treadle) - named_in(*MANUAL) == set()


def test_every_event_is_in_the_manual_with_its_fields():
    pages = ("reference/events.md", "reference/server.md", "toolkit/workflows.md")
    reference, *others = [(ROOT / "docs" / page).read_text() for page in pages]
    events = re.findall(r"(?m)^event (\w+): ?(.*)", PINNED.read_text())
    assert len(events) > 20
    for name, fields in events:
        row = re.search(rf"(?m)^\|[^|]*`{name}`.*", reference)
        assert row or f"`{name}`" in "".join([reference, *others]), name
        if row:
            assert set(fields.split()) - set(re.findall(r"`(\w+)`", row[0])) <= {"type", "agent"}, (
                name
            )


def test_the_agents_tutorial_can_be_followed(tmp_path, home, model, treadle):
    page = ROOT / "docs/using/tutorial.md"
    _, make_project, _, resume, script = blocks(page, "sh")
    fix, delete, until = (block.strip() for block in blocks(page, "text"))
    (home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")  # git knows no name yet
    subprocess.run(["sh", "-ec", make_project], cwd=tmp_path, check=True)
    project = home / "stats"
    treadle.configure(models={"mock/model": {"price": {"input": 1, "output": 1}}})
    model.play(
        call("edit", path="stats.py", old_string=BUG, new_string=FIX),
        "Fixed.",
        call("bash", command="rm test_stats.py"),
        "Deleted.",
        call("bash", command="echo '# empty' >> test_stats.py"),
        "Tested.",
        call("write", path="mean.py", content=""),
        "Added.",
    )
    with Terminal(project, "--allow", "bash", "--mode", "accept-edits") as terminal:
        terminal.wait_for(IDLE)
        for line, shown in [(fix, "Fixed."), (delete, "Deleted."), ("/undo", "restored")]:
            terminal.enter(line)
            terminal.wait_for(shown, IDLE)
        terminal.enter(until)
        terminal.wait_for("passed", "during this run: test_stats.py", IDLE)
        terminal.send(ctrl("d"))
        assert terminal.wait_for_exit() == 0
    with Terminal(project, *resume.split()[1:]) as terminal:
        terminal.wait_for("Tested.", IDLE)
    unattended, undo = (shlex.split(line)[1:] for line in script.splitlines())
    assert treadle(*unattended, "--mode", "accept-edits", cwd=project).returncode == 0
    assert (project / "mean.py").exists()
    assert treadle(*undo, cwd=project).returncode == 0
    assert not (project / "mean.py").exists()


def test_the_toolkit_tutorials_own_tests_pass(tmp_path):
    (tmp_path / "desk.py").write_text(
        "\n".join(blocks(ROOT / "docs/toolkit/tutorial.md", "python"))
    )
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "desk.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout
