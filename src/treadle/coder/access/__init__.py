"""Which paths the agent may read and change, for the file tools, the sandbox and permissions."""

import os

from treadle.coder.access.service import Access
from treadle.coder.config.rules import flag_rules
from treadle.coder.session import CodingSession
from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.access.credentials import credential_paths
else:
    __getattr__ = lazy_exports(__name__, credentials=["credential_paths"])

__all__ = ["Access", "credential_paths", "install"]


async def install(session: CodingSession) -> None:
    """Give the session its account of which paths may be read and changed."""
    options = session.options
    flags = flag_rules(options.allow, options.deny)
    unconfined = options.unconfined or session.settings.sandbox.unconfined
    access = Access(session.workspace, flags, session.settings, unconfined=unconfined)
    for folder in options.add_dirs:
        # It was typed where Treadle started, which a worktree's session has left by now.
        typed = folder.strip() and str(session.project.cwd / os.path.expanduser(folder))
        access.add_folder(typed, "--add-dir")
    if unconfined and options.mode is None and session.mode != "plan":
        session.mode = "yolo"
    session.provide(access)
