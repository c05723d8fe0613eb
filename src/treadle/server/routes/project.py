"""About the server itself."""

from treadle import __version__, llm
from treadle.coder import CodingSession, Options, access, commands, sandbox
from treadle.errors import ConfigError, describe_error
from treadle.server.bodies import Health, Info, Models, SignedIn, SignIn
from treadle.server.gate import OPEN_PATH, SIGN_IN_PATH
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


@operations.add("GET", "/v1/models", {200: Models})
async def list_models(call: Call) -> Models:
    """The models that a new session could use. It asks each provider, so it can take seconds."""
    chosen = call.sessions.defaults.model
    if chosen is not None and not isinstance(chosen, str):
        return Models(chosen.name, [chosen.name], None)
    async with CodingSession(call.sessions.project, Options(), None) as probe:
        await probe.models.choose_default(chosen)
        await commands.install(probe)
        choices = (await probe.command("model")).choices
    problem = None
    try:
        probe.models.get()
    except ConfigError as error:
        problem = describe_error(error)
    return Models(probe.models.name, [choice.arguments for choice in choices], problem)


@operations.add("POST", SIGN_IN_PATH, {200: SignedIn}, SignIn)
async def sign_in(call: Call, body: SignIn) -> SignedIn:
    """Trade the code that `treadle web` gave the browser for the token. It needs no token."""
    return SignedIn(call.request.app.state.credentials.redeem(body.code))
