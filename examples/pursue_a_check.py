"""Run an agent until a command passes. The scripted model claims success one attempt too early."""

import asyncio
import sys
import tempfile
from pathlib import Path

from treadle import Limits, Runner, tool
from treadle.pursue import CommandGoal, Report, Retry, pursue
from treadle.testing import ScriptedProvider, call

CHECK = "from area import area; assert area(3, 4) == 12, f'area(3, 4) gave {area(3, 4)}'"


def show(report: Report) -> None:
    judgement = report.judgement
    verdict = judgement.feedback.splitlines()[-1] if isinstance(judgement, Retry) else "passed"
    print(f"attempt {report.number}: the model said {report.result.text!r}; check: {verdict}")


async def main(folder: Path) -> None:
    @tool
    def save(source: str) -> None:
        """Replace the source of area.py."""
        (folder / "area.py").write_text(source)

    # For a real model: Runner("anthropic/claude-sonnet-5-5", tools=[save])
    model = ScriptedProvider(
        call("save", source="def area(w, h): return w + h\n"),
        "Done.",
        call("save", source="def area(w, h): return w * h\n"),
        "It multiplies now.",
    )
    outcome = await pursue(
        Runner(model, tools=[save]),
        "Write area(w, h) in area.py.",
        CommandGoal([sys.executable, "-Bc", CHECK], cwd=folder),
        attempts=3,
        limits=Limits(cost=0.50, seconds=120),
        on_report=show,
    )
    print(f"{outcome.status} after {outcome.result.rounds} rounds")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
