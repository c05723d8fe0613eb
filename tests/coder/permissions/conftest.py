import json
from contextlib import AsyncExitStack

import pytest

from treadle.coder import (
    CodingSession,
    Options,
    Project,
    access,
    agents,
    files,
    lsp,
    sandbox,
    shell,
    skills,
    todo,
    web,
)
from treadle.coder.permissions import Permissions
from treadle.coder.permissions.plan import PlanMode


@pytest.fixture
def folder(tmp_path):
    """A project with a secret, and a neighbour."""
    root = tmp_path.resolve() / "project"
    for name in (".env", "README.md", "src/app.py", "secrets/key", ".git/config", "../other/x"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text\n")
    return root


@pytest.fixture
def personal(home):
    def write(**settings):
        path = home / ".config/treadle/config.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))

    return write


@pytest.fixture
async def rule(folder, personal, monkeypatch):
    """The ruling on a call. `rules` is written as `+allow`, `?ask` and `-deny`."""
    async with AsyncExitStack() as stack:

        async def rule(tool, arguments, rules=(), mode="default", confined=False, **settings):
            async def confines(self):
                return confined

            monkeypatch.setattr(sandbox.Sandbox, "confines", confines)
            signs = {"allow": "+", "ask": "?", "deny": "-"}
            lists = {key: [r[1:] for r in rules if r[0] == sign] for key, sign in signs.items()}
            personal(permissions=lists | settings.pop("permissions", {}), **settings)
            session = CodingSession(Project(folder), Options(mode=mode), None)
            await stack.enter_async_context(session)
            for feature in (access, sandbox, files, shell, todo, agents, lsp, web, skills):
                await feature.install(session)
            session.parts.tools += [*session.tasks.tools(), PlanMode(session).tool]
            return await Permissions(session).rule(tool, arguments, session.workspace)

        yield rule
