"""Background jobs: a live row each, and their whole output on Ctrl+T."""

from rich.text import Text

from treadle.coder import CodingSession
from treadle.coder.shell import Job, Shell
from treadle.tools import CallView
from treadle.tui.calls import GUTTER, Call, headline
from treadle.tui.display import Display
from treadle.tui.lines import Rows, fit, one_line, row
from treadle.tui.viewer import Viewer

MAX_DETAILED = 3  # with more running, each gets one row


def job_rows(session: CodingSession, width: int) -> Rows:
    """Each running job, over its address, or else the last line that it printed."""
    jobs = [task for task in session.tasks.running if isinstance(task, Job)]
    rows = []
    for job in jobs:
        note = Text("running · ctrl+t", "muted")
        rows.append(headline(("◌", "accent"), job.id, job.description, note, width))
        if len(jobs) <= MAX_DETAILED:
            latest = job.tail().rstrip().rpartition("\n")[2]
            if detail := one_line(" ".join(job.addresses) or latest):
                rows.append(fit(row(GUTTER, (detail, "muted")), width))
    return rows


def job_viewer(session: CodingSession, display: Display) -> Viewer | None:
    """A view that follows the jobs' output, with those that still run last. None if no jobs."""
    jobs = sorted(session.get(Shell).jobs, key=lambda job: job.state == "running")
    calls = [Call(CallView("execute", job.id, job.description), {}) for job in jobs]

    def update() -> None:
        for job, call in zip(jobs, calls, strict=True):
            call.input = {"command": job.invocation.command, "state": job.state}
            call.output = job.tail()
            if addresses := job.addresses:
                call.view = CallView("execute", f"{job.id} {' '.join(addresses)}", job.description)

    return Viewer(display, calls, update) if jobs else None
