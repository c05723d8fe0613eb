"""Conversations in append-only files, which can be resumed after a crash at any moment."""

from treadle.lazy import lazy_exports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from treadle.session.atif import to_atif
    from treadle.session.file import SessionFile
    from treadle.session.log import Log, SessionLockedError, explained
    from treadle.session.markdown import to_markdown
    from treadle.session.transcript import Transcript
else:
    __getattr__ = lazy_exports(
        __name__,
        atif=["to_atif"],
        file=["SessionFile"],
        log=["Log", "SessionLockedError", "explained"],
        markdown=["to_markdown"],
        transcript=["Transcript"],
    )

__all__ = [
    "Log",
    "SessionFile",
    "SessionLockedError",
    "Transcript",
    "explained",
    "to_atif",
    "to_markdown",
]
