"""A task's patch and report, as files."""

from pathlib import Path
from typing import Any

import msgspec

from treadle.checkpoint import Store
from treadle.durable.job import Job
from treadle.durable.tasks.journal import stored_changes
from treadle.durable.tasks.task import KIND, Report
from treadle.llm.text import to_json


def summary(job: Job) -> dict[str, Any]:
    """A job as JSON for people and scripts, with a task's report in place of its output."""
    fields: dict[str, Any] = msgspec.to_builtins(job)
    if job.kind == KIND:
        fields |= fields.pop("output") or {}
        fields.pop("patch_base64", None)
    return fields


async def write_results(store: Store, job: Job, folder: Path) -> None:
    """`NAME.json`, and `NAME.patch`: for a task that was cut short, its changes until then."""
    name = job.id.partition("/")[2].replace("/", "_") or job.id
    fields = summary(job)
    patch = None
    if job.kind == KIND and job.output and job.status != "cancelled":
        patch = msgspec.convert(job.output, Report).patch
    elif changes := await stored_changes(store, job.id):
        patch = changes.patch
        fields |= {"base": changes.base, "files": changes.files}
    folder.mkdir(parents=True, exist_ok=True)
    if patch is not None:
        (folder / f"{name}.patch").write_bytes(patch)
    (folder / f"{name}.json").write_bytes(msgspec.json.format(to_json(fields)) + b"\n")
