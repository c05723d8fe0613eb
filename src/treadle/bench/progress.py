"""A run's news on standard error: a line for each trial and, on a terminal, a bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from treadle.bench.plan import Key, keys_of
from treadle.bench.results import Results
from treadle.bench.trial import Outcome
from treadle.evals import dollars, duration
from treadle.llm.text import escape_controls


@contextmanager
def showing_progress(results: Results) -> Iterator[Callable[[Key, Outcome], None]]:
    """Yields the function to call as each trial ends."""
    total = len(keys_of(results.plan))
    console = Console(stderr=True)
    done = total - len(results.pending)
    warned = set[str]()
    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    bar = progress.Progress(
        *columns, console=console, transient=True, disable=not sys.stderr.isatty()
    )
    trials = bar.add_task("", total=total, completed=done)

    def on_end(key: Key, outcome: Outcome) -> None:
        nonlocal done
        done = done + 1
        trial = outcome.trial
        lines = [f"warning: {text}" for text in outcome.warnings if text not in warned]
        warned.update(outcome.warnings)
        name = f"{key.model} {key.task}" + (f" #{key.repeat}" if results.plan.repeats > 1 else "")
        spent = f"{duration(trial.seconds)}, cost {dollars(trial.usage.cost)}"
        why = f": {trial.detail}" if trial.detail else ""
        lines.append(f"[{done}/{total}] {name}: {trial.status} ({spent}){why}")
        console.out("\n".join(map(escape_controls, lines)), highlight=False)
        bar.advance(trials)

    with bar:
        yield on_end
