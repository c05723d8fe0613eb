"""What a project's own Markdown files may bring into the prompt."""

from pathlib import Path

from treadle.coder.access import Access
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession


def link_refusal(session: CodingSession, workspace: Workspace, real: Path) -> str | None:
    """Why a link or an import may not lead to the resolved path `real`, or None if it may."""
    if not session.get(Access).readable(real, workspace):
        return "reading it is denied"
    if not real.is_relative_to(workspace.root) and not session.settings.trusted:
        return "it is outside the project, which is not trusted (see `treadle trust`)"
    return None
