"""The one place where the coding agent is put together."""

from treadle.coder import (
    access,
    agents,
    best_of,
    claude,
    claude_sessions,
    commands,
    compaction,
    files,
    follow_ups,
    guards,
    hooks,
    instructions,
    lsp,
    mcp,
    memory,
    parallel,
    permissions,
    plans,
    questions,
    review,
    sandbox,
    shell,
    skills,
    store,
    todo,
    undo,
    until,
    web,
)
from treadle.coder.extensions import install_extensions
from treadle.coder.options import Options
from treadle.coder.parallel import entering
from treadle.coder.project import Project
from treadle.coder.prompt import GUIDANCE, Environment
from treadle.coder.session import CodingSession
from treadle.review import Reviewer

#: The built-in extensions. Each declares the order that it depends on; this list settles the rest.
FEATURES = (
    claude_sessions,
    entering,
    store,
    commands,
    access,
    sandbox,
    files,
    shell,
    todo,
    questions,
    guards,
    compaction,
    agents,
    plans,
    hooks,
    permissions,
    undo,
    best_of,
    until,
    lsp,
    web,
    instructions,
    mcp,
    memory,
    follow_ups,
    review,
    skills,
    claude,
    parallel,
)


async def open_session(
    project: Project | None = None,
    options: Options | None = None,
    reviewer: Reviewer | None = None,
) -> CodingSession:
    """Open a session, to be closed with `aclose` or `async with`.

    With no `project` it works in the current directory. With no `reviewer`, a call that needs
    approval pauses the turn.
    """
    session = CodingSession(project or Project(), options or Options(), reviewer)
    if project is None:
        session.exit_stack.push_async_callback(session.project.aclose)
    try:
        await session.models.choose_default(session.options.model)
        session.parts.system += [GUIDANCE, Environment(session)]
        with session.opening():
            await install_extensions(session, FEATURES)
        session.parts.tools += session.tasks.tools()
    except BaseException:
        await session.aclose()
        raise
    return session
