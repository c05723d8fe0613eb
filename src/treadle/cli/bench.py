"""`treadle bench`."""

import asyncio
import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from treadle import __version__
from treadle.bench import from_git, runner, swe, table
from treadle.bench.home import with_histories
from treadle.bench.page import page
from treadle.bench.plan import Key, Plan, Source, Suite, load_suite
from treadle.bench.progress import showing_progress
from treadle.bench.results import Results, open_results, read_plan, save, save_json
from treadle.bench.summary import as_document, summarise
from treadle.bench.trial import Job, Outcome, Trial, connect_model
from treadle.cli.cluster_options import cluster_options, take_cluster_options
from treadle.cli.flags import EFFORTS
from treadle.cli.launch import run_async
from treadle.cli.root import AMOUNT, COUNT
from treadle.coder.config import load_settings
from treadle.coder.places import data_dir
from treadle.errors import ConfigError
from treadle.llm.text import escape_controls, strip_controls, to_json
from treadle.runner.run import require_price
from treadle.signals import on_stop_signals
from treadle.tools import Limits

ROUNDS = 50
SECONDS = 900
JOBS_ON_WORKERS = 32
TASKS = 10
_UP_TO_1000 = click.IntRange(1, 1000)
_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--models", multiple=True, metavar="A,B", help="Models or roles to compare.")
@click.option("--tasks", multiple=True, type=_PATH, help="Your own task, or a folder of them.")
@click.option("--swe-bench", type=_PATH, help="Work on the SWE-bench instances in this file.")
@click.option("--repos", metavar="FOLDER|URL", help="Where their repositories are (GitHub).")
@click.option(
    "--from-git", type=_PATH, metavar="REPO", help="Make tasks of this repository's fixes."
)
@click.option("--max-tasks", type=_UP_TO_1000, metavar="N", help=f"With --from-git ({TASKS}).")
@click.option("--setup", metavar="COMMAND", help="Make a checkout's tests runnable.")
@click.option("--test", metavar="COMMAND", help="Run the tests in {files} (pytest).")
@click.option("--only", multiple=True, metavar="A,B", help="Tasks by name, number or pattern.")
@click.option("--repeats", type=_UP_TO_1000, metavar="N", help="Trials of each task (1).")
@click.option("--effort", type=click.Choice(EFFORTS), help="How hard the models think.")
@click.option(
    "--max-rounds", type=_UP_TO_1000, metavar="N", help=f"Requests in a trial ({ROUNDS})."
)
@click.option("--max-cost", type=AMOUNT, metavar="USD", help="What a trial may cost.")
@click.option("--max-tokens", type=COUNT, metavar="N", help="Tokens in a trial.")
@click.option("--timeout", type=AMOUNT, metavar="SECONDS", help=f"For a trial ({SECONDS}).")
@click.option("--out", type=_PATH, help="A new folder for the results.")
@click.option("--resume", type=_PATH, help="Finish the run in this folder.")
@click.option("--jobs", type=_UP_TO_1000, metavar="N", help="Trials at once (1, or 32 on workers).")
@click.option("--output", type=click.Choice(["text", "json"]), help="A table, or results.json.")
@click.option("--list", "listing", is_flag=True, help="Show the tasks, and run nothing.")
@click.option("--verify", is_flag=True, help="Try each task untouched and with its solution.")
@click.option("--workers", is_flag=True, help="Run the trials on `treadle worker` processes.")
@cluster_options
@click.pass_context
def bench(
    ctx: click.Context,
    /,
    resume: Path | None,
    jobs: int | None,
    output: str | None,
    workers: bool,
    **flags: Any,
) -> None:
    """Compare models on self-checking tasks, on a repository's own fixes, or on SWE-bench."""
    where = take_cluster_options(flags)
    if any(where.values()) and not workers:
        raise click.UsageError("--address, --namespace, --store and --queue need --workers.")
    if resume and any(flags.values()):
        raise click.UsageError("--resume takes its models, tasks and limits from the run.")
    plan = read_plan(resume) if resume else None
    if not (plan or flags["listing"] or flags["verify"] or _names(flags["models"])):
        raise click.UsageError("Name the models to compare, as in --models ollama/qwen3,main.")
    source = plan.source if plan else run_async(_source(flags))
    suite = load_suite(source)
    if flags["listing"]:
        ctx.exit(_list(suite))
    if flags["verify"]:
        ctx.exit(run_async(_verify(suite)))
    plan = plan or _plan(flags, source, suite)
    if changed := sorted(dict(plan.tasks.items() ^ suite.digests.items())):
        raise ConfigError(f"the task {changed[0]} is not as it was when the run began")
    folder = Path(os.path.abspath(resume or flags["out"] or data_dir() / "bench" / plan.id))
    jobs = jobs or (JOBS_ON_WORKERS if workers else 1)
    run = _run(folder, plan, suite, where if workers else None, jobs, output, new=not resume)
    ctx.exit(run_async(run))


async def _source(flags: dict[str, Any]) -> Source:
    instances = flags["swe_bench"]
    repos = flags["repos"] or swe.GITHUB
    graded = flags["setup"] is not None or flags["test"] is not None
    grading = swe.Grading(flags["setup"] or "", flags["test"] or swe.PYTEST)
    if sum(map(bool, [instances, flags["tasks"], flags["from_git"]])) > 1:
        raise click.UsageError("Give only one of --tasks, --swe-bench and --from-git.")
    if graded and not (instances or flags["from_git"]):
        raise click.UsageError("--setup and --test need --from-git or --swe-bench.")
    if instances and flags["verify"] and not graded:
        raise click.UsageError("--verify with --swe-bench needs --setup.")
    if flags["max_tasks"] and not flags["from_git"]:
        raise click.UsageError("--max-tasks needs --from-git.")
    if flags["repos"] and not instances:
        raise click.UsageError("--repos needs --swe-bench.")
    if flags["from_git"]:
        return await _from_git(flags, replace(grading, one_repository=True))
    if re.match(r"https?://[^/]*@", repos):
        raise click.UsageError("--repos is stored: leave credentials to git's credential helper.")
    if not swe.is_url(repos) and not os.path.isdir(repos := os.path.abspath(repos)):
        raise ConfigError(f"--repos: {repos} is neither a folder nor a URL")
    return Source(
        folders=[os.path.abspath(folder) for folder in flags["tasks"]],
        swe_bench=instances and os.path.abspath(instances),
        repos=repos,
        only=_names(flags["only"]),
        grading=grading if graded else msgspec.UNSET,
    )


async def _from_git(flags: dict[str, Any], grading: swe.Grading) -> Source:
    def say(text: str) -> None:
        click.echo(escape_controls(text), err=True)

    _cancel_on_signals()
    repository = str(await from_git.top_of(flags["from_git"]))
    source = Source(repos=repository, only=_names(flags["only"]), grading=grading)
    instances = await from_git.find_tasks(source, flags["max_tasks"] or TASKS, say)
    return replace(source, swe_bench=str(instances))


def _plan(flags: dict[str, Any], source: Source, suite: Suite) -> Plan:
    now = datetime.now(UTC)
    return Plan(
        id=f"{now:%Y%m%d-%H%M%S}-{os.urandom(2).hex()}",
        treadle=__version__,
        started=now.isoformat(timespec="seconds"),
        models=_names(flags["models"]),
        source=source,
        tasks=suite.digests,
        repeats=flags["repeats"] or 1,
        limits=Limits(
            rounds=flags["max_rounds"] or ROUNDS,
            seconds=flags["timeout"] or SECONDS,
            cost=flags["max_cost"],
            tokens=flags["max_tokens"],
        ),
        effort=flags["effort"],
    )


def _names(given: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, ",".join(given).split(",")))))


def _list(suite: Suite) -> int:
    width = max(len(task.name) for task in suite.tasks)
    for task in suite.tasks:
        about = task.steps[0].prompt or ""
        if task.checkout:
            about = about.partition("<issue>")[2] if task.check else task.checkout.source
        words = escape_controls(" ".join(about.removesuffix("</issue>").split()))
        click.echo(f"{task.name:{width}}  {words[:72]}{'...' * (len(words) > 72)}")
    return 0


async def _verify(suite: Suite) -> int:
    _cancel_on_signals()
    status = 0
    for task in suite.tasks:
        flaw = await runner.flaw_in(task, suite.solved.get(task.name))
        click.echo(f"{task.name}: {strip_controls(flaw) or 'fails untouched, passes when solved'}")
        status |= bool(flaw)
    return status


async def _run(
    folder: Path,
    plan: Plan,
    suite: Suite,
    where: dict[str, Any] | None,
    jobs: int,
    output: str | None,
    *,
    new: bool,
) -> int:
    _cancel_on_signals()
    async with _here(plan) if where is None else _on_workers(plan, where) as execute:
        with open_results(folder, plan, new=new) as results:
            hidden = await with_histories([*suite.secrets, folder])
            if plan.source.grading and plan.source.grading.one_repository:
                hidden += map(str, await from_git.copies_of_the_fixes(Path(plan.source.repos)))
            try:
                with showing_progress(results) as on_end:
                    await runner.run_pending(
                        results, suite, hidden=hidden, execute=execute, jobs=jobs, on_end=on_end
                    )
            finally:
                _report(results, output, " --workers" * (where is not None))
            return 1 if results.pending else 0


@contextlib.asynccontextmanager
async def _here(plan: Plan) -> AsyncIterator[runner.Execute]:
    """A model that is misspelt, or lacks a key or a price, is refused before anything starts."""
    settings = load_settings(Path.cwd())
    for provider in [connect_model(model, settings) for model in plan.models]:
        if plan.limits.cost is not None:
            await require_price(provider)
    yield runner.run_locally


@contextlib.asynccontextmanager
async def _on_workers(plan: Plan, where: dict[str, Any]) -> AsyncIterator[runner.Execute]:
    """A trial's id is the same when a run is resumed, so no worker's finished work is repeated."""
    from treadle.durable import Cluster

    ended: dict[str, bool] = {}
    store = where["store"] or os.environ.get("TREADLE_STORE") or ""
    # A store that is a file lies on the workers' own disk, and holds every check.
    files = [os.path.realpath(store) + end for end in ("", "-wal")] if store else []

    async def execute(key: Key, job: Job) -> Outcome:
        name = f"bench/{plan.id}/{hashlib.sha256(to_json(key)).hexdigest()[:16]}"
        job = replace(job, hidden=job.hidden + ([] if "://" in store else files))
        ended[await cluster.submit("bench", msgspec.to_builtins(job), id=name)] = False
        await cluster.retry(name)  # if an earlier process left it cancelled
        done = await cluster.wait(name)
        ended[name] = True
        if done.status != "completed":
            return Outcome(Trial(status="error", detail=done.error or f"it was {done.status}"))
        return msgspec.convert(done.output, Outcome)

    async with await Cluster.connect(**where) as cluster:
        if not await cluster.workers():
            click.echo("No worker is on the queue yet: start `treadle worker`.", err=True)
        try:
            yield execute
        finally:
            for name, stored in ended.items():
                await (cluster.delete(name) if stored else cluster.cancel(name))


def _report(results: Results, output: str | None, flags: str) -> None:
    folder = results.folder
    plan = results.plan
    trials = results.trials
    save_json(folder / "results.json", as_document(plan, trials))
    save(folder / "report.html", page(plan, trials).encode())
    lines = [f"Report: {folder / 'report.html'}", f"Transcripts and patches: {folder / 'trials'}"]
    if plan.source.swe_bench:
        lines += [f"Predictions: {path}" for path in results.write_predictions()]
    if left := len(results.pending):
        command = f"treadle bench --resume {shlex.quote(str(folder))}{flags}"
        lines.append(f"Trials that met an error or did not run: {left}. To run them: {command}")
    if output == "json":
        click.echo((folder / "results.json").read_bytes(), nl=False)
    else:
        click.echo(f"\n{table.as_text(plan, summarise(plan, trials))}")
    click.echo("\n".join(map(escape_controls, lines)), err=True)


def _cancel_on_signals() -> None:
    main = asyncio.current_task()
    assert main is not None
    on_stop_signals(main.cancel)
