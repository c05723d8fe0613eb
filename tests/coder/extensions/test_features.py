"""The built-in features declare what they use, and the order that they depend on."""

import random
import re
from pathlib import Path

import pytest

from tests.support.sessions import scripted_session
from treadle.coder import CodingSession, assembly
from treadle.coder.extensions import Extension
from treadle.coder.extensions.installing import in_order

FEATURES = [Extension.of(module) for module in assembly.FEATURES]


def source_of(module):
    path = Path(module.__file__)
    files = path.parent.rglob("*.py") if path.name == "__init__.py" else [path]
    return "\n".join(file.read_text() for file in files)


async def test_each_needs_the_features_whose_services_it_uses(project, monkeypatch):
    providers = {}
    provide = CodingSession.provide

    def noting(session, service):
        providers[type(service).__name__] = type(service).__module__.split(".")[2]
        return provide(session, service)

    monkeypatch.setattr(CodingSession, "provide", noting)
    async with scripted_session(project):
        pass
    undeclared = {}
    for module, feature in zip(assembly.FEATURES, FEATURES, strict=True):
        services = set(re.findall(r"session\.get\((\w+)\)", source_of(module))) & providers.keys()
        if missing := {providers[name] for name in services} - {feature.name, *feature.needs}:
            undeclared[feature.name] = sorted(missing)
    assert undeclared == {}


def test_the_list_agrees_with_the_declarations():
    names = {feature.name for feature in FEATURES}
    assert {n for f in FEATURES for n in (*f.needs, *f.after, *f.before)} <= names
    assert in_order(FEATURES) == FEATURES


@pytest.mark.parametrize("seed", range(5))
async def test_the_order_that_matters_does_not_depend_on_the_list(project, monkeypatch, seed):
    shuffled = random.Random(seed).sample(assembly.FEATURES, len(assembly.FEATURES))
    monkeypatch.setattr(assembly, "FEATURES", shuffled)
    async with scripted_session(project) as session:
        assert (await session.prompt("Go")).reason == "completed"
    names = [feature.name for feature in in_order([Extension.of(module) for module in shuffled])]
    chain = ["entering", "store", "sandbox", "hooks", "permissions", "undo", "best_of", "until"]
    assert [name for name in names if name in chain] == chain
