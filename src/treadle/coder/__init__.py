"""The coding agent, for front ends and for programs that embed it."""

from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.coder.assembly import open_session
    from treadle.coder.command import Answer, Choice, Command
    from treadle.coder.kept_jobs import KeptJobs
    from treadle.coder.options import Options
    from treadle.coder.project import Project, Workspace
    from treadle.coder.session import CodingSession, SessionBusyError
    from treadle.coder.turn import Turn
else:
    __getattr__ = lazy_exports(
        __name__,
        assembly=["open_session"],
        command=["Answer", "Choice", "Command"],
        kept_jobs=["KeptJobs"],
        options=["Options"],
        project=["Project", "Workspace"],
        session=["CodingSession", "SessionBusyError"],
        turn=["Turn"],
    )

__all__ = [
    "Answer",
    "Choice",
    "CodingSession",
    "Command",
    "KeptJobs",
    "Options",
    "Project",
    "SessionBusyError",
    "Turn",
    "Workspace",
    "open_session",
]
