"""About the server itself."""

from treadle import __version__, llm
from treadle.coder import access, sandbox
from treadle.coder.options import Options
from treadle.coder.session import CodingSession
from treadle.server.bodies import Health, Info
from treadle.server.gate import OPEN_PATH
from treadle.server.operation import Call, Operations

operations = Operations()


@operations.add("GET", OPEN_PATH, {200: Health})
async def health(call: Call) -> Health:
    """Whether the server is up. It needs no token."""
    return Health(ok=True)


@operations.add("GET", "/v1/info", {200: Info})
async def info(call: Call) -> Info:
    """The version, the folder, and what a new session would find."""
    sessions = call.sessions
    project = call.sessions.project
    # Only what the sandbox needs is installed: a whole session would run hooks and start servers.
    async with CodingSession(project, Options(), None) as probe:
        await probe.models.choose_default(sessions.defaults.model)
        await access.install(probe)
        await sandbox.install(probe)
        confined = await probe.get(sandbox.Sandbox).confines()
    found = await llm.discover(project.settings.providers)
    return Info(
        version=__version__,
        cwd=str(project.cwd),
        root=str(project.root),
        model=probe.models.name,
        providers=sorted({*project.settings.providers, *(f.model.split("/")[0] for f in found)}),
        sandbox=confined,
        sessions=len(sessions.loaded),
        max_sessions=sessions.limit,
    )
