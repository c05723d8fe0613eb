"""`treadle submit`."""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click
import msgspec

from treadle.cli.cluster_options import cluster_options, take_cluster_options
from treadle.cli.launch import run_async
from treadle.cli.root import AMOUNT, COUNT
from treadle.errors import ConfigError, TreadleError
from treadle.llm.text import clip, escape_controls, to_json
from treadle.review import Review

if TYPE_CHECKING:
    from treadle.durable import Cluster, Job

_out = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where patches and reports go (treadle-results/BATCH).",
)


class _Submit(click.Group):
    """Arguments that do not start with a subcommand are those of `run`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["run", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Submit, subcommand_metavar="FILE | COMMAND ...")
def submit() -> None:
    """Send a file of coding tasks to the workers. `submit run --help` has the options for that.

    The other commands take the name of a batch, or of one task: BATCH/TASK.
    """


@submit.command()
@click.argument("file", type=click.File("rb"))
@click.option("--batch", metavar="NAME", help="Name the batch. Tasks that it has are not redone.")
@click.option("--detach", is_flag=True, help="Print the batch's name, and do not wait.")
@click.option("--dry-run", is_flag=True, help="Check the file, and print its tasks.")
@_out
@click.option("--model", metavar="PROVIDER/MODEL", help="For tasks that name none.")
@click.option("--max-rounds", type=COUNT, metavar="N", help="Requests a task may make.")
@click.option("--max-cost", type=AMOUNT, metavar="USD", help="What a task may cost.")
@click.option("--max-tokens", type=COUNT, metavar="N", help="Tokens a task may use.")
@click.option("--timeout", type=AMOUNT, metavar="SECONDS", help="How long a task may take.")
@click.option("--unattended", is_flag=True, help="Deny what would wait for a review.")
@click.option(
    "--failover-seconds",
    type=click.FloatRange(1, 86_400),
    default=30,
    help="The silence after which a worker counts as dead (30).",
)
@cluster_options
def run(
    file: BinaryIO,
    batch: str | None,
    detach: bool,
    dry_run: bool,
    out: Path | None,
    failover_seconds: float,
    **options: Any,
) -> None:
    """Submit the tasks in FILE, follow them, and write their results. This is the default."""
    from treadle.durable.tasks.loading import MAX_BYTES, load_tasks
    from treadle.durable.tasks.task import KIND, NAME, NAME_RULE

    where = take_cluster_options(options)
    defaults = {name: value for name, value in options.items() if value}
    tasks = load_tasks(file.read(MAX_BYTES + 1), file.name, Path(file.name).parent, defaults)
    name = _new_batch_name() if batch is None else batch
    if not re.fullmatch(NAME, name) or len(name.encode()) > 99:
        raise ConfigError(f"a batch's name must be {NAME_RULE}")
    if dry_run:
        click.echo("\n".join(json.dumps(msgspec.to_builtins(task)) for task in tasks))
        return

    async def work(cluster: "Cluster") -> int:
        _say(f"Batch {name}: {len(tasks)} task{'s' * (len(tasks) > 1)}.")
        ids = [
            await cluster.submit(KIND, t, id=f"{name}/{t.id}", failover_seconds=failover_seconds)
            for t in tasks
        ]
        if detach:
            click.echo(name)
            return 0
        return await _follow(cluster, name, ids, out)

    _on_cluster(where, work)


@submit.command()
@click.argument("name", required=False)
@click.option("--output", type=click.Choice(["text", "json"]), help="With json: an object a line.")
@cluster_options
def status(name: str | None, output: str | None, **where: Any) -> None:
    """Show all batches, or one's tasks and what they wait for."""

    async def work(cluster: "Cluster") -> None:
        from treadle.durable.tasks.results import summary

        jobs = await (_named(cluster, name) if name else cluster.jobs())
        if output == "json":
            lines = [to_json(summary(job)).decode() for job in jobs]
        elif name:
            lines = [*map(_describe, jobs), _tally(jobs)]
        else:
            batches: dict[str, list[Job]] = {}
            for job in jobs:
                batches.setdefault(job.id.partition("/")[0], []).append(job)
            lines = [f"{batch}  {_tally(members)}" for batch, members in batches.items()]
        for line in lines:
            click.echo(line)

    _on_cluster(where, work)


@submit.command()
@click.argument("name")
@_out
@click.option("--wait", is_flag=True, help="Follow the tasks until all have ended.")
@cluster_options
def results(name: str, out: Path | None, wait: bool, **where: Any) -> None:
    """Write the patches and reports of the tasks that have ended."""

    async def work(cluster: "Cluster") -> int:
        jobs = await _named(cluster, name)
        ids = [job.id for job in jobs if wait or job.ended]
        code = await _follow(cluster, name, ids, out) if ids else 0
        if left := len(jobs) - len(ids):
            _say(f"{left} more to come: add --wait.")
        return code or (3 if left else 0)

    _on_cluster(where, work)


@submit.command()
@click.argument("name")
@click.argument("decision", type=click.Choice(["approve", "deny", "edit"]))
@click.option("--request", metavar="ID", help="Which request, if several wait.")
@click.option("--comment", default="", help="Words for the model.")
@click.option("--arguments", metavar="JSON", help="With edit: the arguments to replace.")
@cluster_options
def answer(
    name: str, decision: Any, request: str | None, comment: str, arguments: str | None, **where: Any
) -> None:
    """Answer the review that a task waits for. No worker need be running."""
    if (decision == "edit") != (arguments is not None):
        raise click.UsageError("edit and --arguments go together.")
    try:
        patch = msgspec.json.decode(arguments or "{}", type=dict)
    except msgspec.DecodeError as error:
        raise ConfigError(f"--arguments must be a JSON object: {error}") from error

    async def work(cluster: "Cluster") -> None:
        jobs = await _named(cluster, name)
        asked = [(j, r) for j in jobs for r in j.pending if r.id.startswith(request or "")]
        if not asked:
            raise TreadleError(f"{name} is not waiting for {request or 'a review'}")
        if asked[1:]:
            raise ConfigError(f"{len(asked)} requests wait in {name}: choose one with --request")
        [(job, waiting)] = asked
        await cluster.answer(job.id, Review(waiting.id, decision, comment, patch))
        _say(f"Answered {job.id}: {waiting.action} {clip(to_json(waiting.payload).decode(), 200)}")

    _on_cluster(where, work)


@submit.command()
@click.argument("name")
@cluster_options
def cancel(name: str, **where: Any) -> None:
    """End the tasks that have not ended. Their changes so far are kept."""

    async def work(cluster: "Cluster") -> None:
        # Those that wait first, or they would take the places of those that run.
        jobs = sorted(await _named(cluster, name), key=lambda job: job.status == "running")
        click.echo(_tally([await cluster.cancel(job.id) for job in jobs]))

    _on_cluster(where, work)


@submit.command()
@click.argument("name")
@cluster_options
def retry(name: str, **where: Any) -> None:
    """Resume the tasks that failed or were cancelled."""

    async def work(cluster: "Cluster") -> None:
        click.echo(_tally([await cluster.retry(job.id) for job in await _named(cluster, name)]))

    _on_cluster(where, work)


@submit.command()
@click.argument("name")
@cluster_options
def delete(name: str, **where: Any) -> None:
    """Remove tasks that have ended, with their results, from the store."""

    async def work(cluster: "Cluster") -> None:
        jobs = await _named(cluster, name)
        for job in sorted(jobs, key=lambda job: job.ended):  # so that a refusal comes first
            await cluster.delete(job.id)
        click.echo(f"{len(jobs)} deleted")

    _on_cluster(where, work)


def _on_cluster(where: dict[str, Any], work: Callable[["Cluster"], Awaitable[int | None]]) -> None:
    from treadle.durable import Cluster

    async def connected() -> int | None:
        async with await Cluster.connect(**where) as cluster:
            return await work(cluster)

    click.get_current_context().exit(run_async(connected()) or 0)


async def _named(cluster: "Cluster", name: str) -> list["Job"]:
    name = name.rstrip("/")
    jobs = [job for job in await cluster.jobs(name) if f"{job.id}/".startswith(f"{name}/")]
    if not jobs:
        raise ConfigError(f"there is no batch or task {name}: `treadle submit status` lists them")
    return jobs


async def _follow(cluster: "Cluster", name: str, ids: list[str], out: Path | None) -> int:
    from treadle.durable.tasks.results import write_results

    folder = out or Path("treadle-results", name.partition("/")[0])
    ended: list[Job] = []
    shown: dict[str, object] = {}
    idle = not await cluster.workers()
    try:
        async for job in cluster.watch(ids):
            if job.ended:
                await write_results(cluster.store, job, folder)
                ended.append(job)
            elif idle:
                idle = False
                _say(f"No worker is on the queue {cluster.queue} yet: start `treadle worker`.")
            news = (job.status, job.worker, job.pending)
            if job.status != "queued" and shown.get(job.id) != news:
                _say(f"[{len(ended)}/{len(ids)}] {_describe(job)}")
            shown[job.id] = news
    except BaseException:
        _say(f"The tasks go on. To follow them: treadle submit results {name} --wait")
        raise
    click.echo(escape_controls(f"{_tally(ended)}. The results are in {folder}"))
    statuses = {job.status for job in ended}
    return 1 if "error" in statuses else 0 if statuses == {"completed"} else 3


def _describe(job: "Job") -> str:
    facts = [job.status + (f" on {job.worker}" if job.status == "running" else "")]
    if job.rounds:
        facts.append(f"{job.rounds} round{'s' * (job.rounds > 1)}")
    if job.usage.cost:
        facts.append(f"${job.usage.cost:.2f}")
    if job.failovers:
        facts.append(f"{job.failovers} failover{'s' * (job.failovers > 1)}")
    why = f": {' '.join(job.error.split())}" if job.error and job.ended else ""
    lines = [f"{job.id}  {', '.join(facts)}{why}"]
    for request in job.pending:
        lines += [
            f"    {request.action} {to_json(request.payload).decode()}",
            f"    {request.summary} Risk: {request.risk}.",
            f"    treadle submit answer {job.id} approve|deny --request {request.id}",
        ]
    return escape_controls("\n".join(lines))


def _tally(jobs: list["Job"]) -> str:
    counts = Counter(job.status for job in jobs)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())


def _new_batch_name() -> str:
    import secrets

    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _say(text: str) -> None:
    print(escape_controls(text), file=sys.stderr, flush=True)
