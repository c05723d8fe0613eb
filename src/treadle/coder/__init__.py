"""The coding agent, for front ends and for programs that embed it."""

from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.assembly import open_session
    from treadle.coder.command import Answer, Choice, Command, split_command
    from treadle.coder.frontmatter import decode_text
    from treadle.coder.kept_jobs import KeptJobs
    from treadle.coder.models import NoModelError, SessionModels
    from treadle.coder.options import Options
    from treadle.coder.project import Project, Workspace
    from treadle.coder.session import CodingSession, FooterChanged, SessionBusyError, SessionChanged
    from treadle.coder.tasks import Tasks
    from treadle.coder.turn import Proceed, Turn
else:
    __getattr__ = lazy_exports(
        __name__,
        assembly=["open_session"],
        command=["Answer", "Choice", "Command", "split_command"],
        frontmatter=["decode_text"],
        kept_jobs=["KeptJobs"],
        models=["NoModelError", "SessionModels"],
        options=["Options"],
        project=["Project", "Workspace"],
        session=["CodingSession", "FooterChanged", "SessionBusyError", "SessionChanged"],
        tasks=["Tasks"],
        turn=["Proceed", "Turn"],
    )

__all__ = [
    "Answer",
    "Choice",
    "CodingSession",
    "Command",
    "FooterChanged",
    "KeptJobs",
    "NoModelError",
    "Options",
    "Proceed",
    "Project",
    "SessionBusyError",
    "SessionChanged",
    "SessionModels",
    "Tasks",
    "Turn",
    "Workspace",
    "decode_text",
    "open_session",
    "split_command",
]
