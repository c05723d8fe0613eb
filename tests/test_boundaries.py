"""The coding agent and the front ends use only what the packages below them export."""

import ast
import importlib

from tests.support.programs import ROOT

SOURCE = ROOT / "src/treadle"
USERS = ("coder", "headless", "tui", "server", "acp", "bench", "durable", "cli")
#: These are one floor, with the subcommands that start them, and may reach into each other.
FRONT_ENDS = USERS[1:]


def is_public(module):
    """A package, a module directly in `treadle`, or another that has `__all__`."""
    if module.count(".") <= 1 or SOURCE.joinpath(*module.split(".")[1:]).is_dir():
        return True
    return hasattr(importlib.import_module(module), "__all__")


def unexported(source, package):
    """Each import of another package's name that is not in a public `__all__`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            pairs = [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            pairs = [(node.module, alias.name) for alias in node.names]
        else:
            continue
        for module, name in pairs:
            top, _, rest = module.partition(".")
            own = FRONT_ENDS if package in FRONT_ENDS else (package,)
            if top != "treadle" or rest.partition(".")[0] in own or name == "__version__":
                continue
            path = SOURCE.joinpath(*rest.split("."), name or "")
            if name is None or path.is_dir() or path.with_suffix(".py").exists():
                whole = f"{module}.{name}" if name else module
                if is_public(whole):
                    continue
            exports = getattr(importlib.import_module(module), "__all__", ())
            if not (is_public(module) and name in exports):
                yield module, name


def test_nothing_unexported_is_imported_from_another_package():
    found = [
        f"{file.relative_to(SOURCE)}: {module}.{name}"
        for package in USERS
        for file in sorted((SOURCE / package).rglob("*.py"))
        for module, name in unexported(file.read_text(), package)
    ]
    assert found == [], "export it from its package, or do without it"


def test_the_check_sees_each_form_of_import():
    source = """
from treadle.llm import Message, history
from treadle.runner import events
from treadle.runner.dispatch import Step
from treadle.coder.session import _wrap
def later():
    import treadle.llm.wire.chat
"""
    assert list(unexported(source, "coder")) == [
        ("treadle.llm", "history"),
        ("treadle.runner.dispatch", "Step"),
        ("treadle.llm.wire.chat", None),
    ]
