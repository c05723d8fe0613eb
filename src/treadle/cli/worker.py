"""`treadle worker`."""

import asyncio
import importlib
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

import click

from treadle.cli.cluster_options import cluster_options
from treadle.cli.launch import run_async
from treadle.errors import ConfigError, describe_error
from treadle.llm.text import escape_controls


@click.command()
@click.option("--app", metavar="MODULE:NAME", help="A dictionary of your runners and workflows.")
@click.option("--slots", type=click.IntRange(1, 1000), default=4, help="Jobs at once (4).")
@click.option("--scratch", type=click.Path(file_okay=False), help="Where to clone repositories.")
@click.option("--unsandboxed", is_flag=True, help="Where no sandbox works, run commands anyway.")
@cluster_options
def worker(
    app: str | None, slots: int, scratch: str | None, unsandboxed: bool, **where: str | None
) -> None:
    """Work on jobs from a Temporal server. Ctrl+C hands those in hand to other workers."""
    run_async(_work(app, where, slots=slots, scratch=scratch, unsandboxed=unsandboxed))


async def _work(app: str | None, where: dict[str, Any], **options: Any) -> None:
    from treadle.durable import Cluster, Worker

    kinds = None if app is None else _load(app)
    async with await Cluster.connect(**where) as cluster:
        _forget_cluster_secrets()
        if app is None and not options["unsandboxed"]:
            await _require_sandbox()
        worker = Worker(cluster, kinds, **options)
        _stop_on_signals(worker.stop)
        _log().info("Worker %s is taking jobs from the queue %s.", worker.name, cluster.queue)
        await worker.run()


def _load(app: str) -> Mapping[str, Any]:
    module, _, name = app.rpartition(":")
    if not module or not name:
        raise ConfigError(f"--app takes MODULE:NAME, such as agents:KINDS, not {app!r}")
    sys.path.insert(0, os.getcwd())
    try:
        kinds = getattr(importlib.import_module(module.removesuffix(".py").replace("/", ".")), name)
    except Exception as error:
        raise ConfigError(f"cannot load {app}: {describe_error(error)}") from error
    if not isinstance(kinds, Mapping):
        raise ConfigError(f"{app} must be a dictionary from names to runners and workflows")
    return kinds


def _forget_cluster_secrets() -> None:
    """With the store's URL or Temporal's key, an agent's command could reach every other job."""
    from treadle.coder.sandbox import blank_in_proc

    names = frozenset(n for n in os.environ if n == "TREADLE_STORE" or n.startswith("TEMPORAL_"))
    for name in names:
        del os.environ[name]
    blank_in_proc(names)


async def _require_sandbox() -> None:
    """Now, or this worker would take task after task from the others, and fail each."""
    from treadle.coder import Options, Project, open_session
    from treadle.durable.tasks.run import require_sandbox

    with tempfile.TemporaryDirectory() as folder:
        project = Project(folder)
        try:
            async with await open_session(project, Options(model="none/none")) as session:
                await require_sandbox(session)
        finally:
            await project.aclose()


def _stop_on_signals(stop: Callable[[], None]) -> None:
    """A second signal does not wait."""
    loop = asyncio.get_running_loop()
    numbers = (signal.SIGINT, signal.SIGTERM)

    def on_signal() -> None:
        stop()
        for number in numbers:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)

    for number in numbers:
        loop.add_signal_handler(number, on_signal)


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{time}  {escape_controls(record.getMessage())}"


def _log() -> logging.Logger:
    log = logging.getLogger("treadle.durable")
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    return log
