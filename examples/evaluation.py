"""Does a tool make an agent better? Two runners on the same cases, and a model as judge.

Usage: evaluation.py [PROVIDER/MODEL]. By default the models are scripted, so the figures only
show the report's form. It also writes evaluation.html.
"""

import asyncio
import re
import sys
from pathlib import Path

from treadle import Runner, llm, tool
from treadle.evals import Case, Judge, Trial, evaluate
from treadle.testing import ScriptedProvider, Turn, call


@tool(read_only=True)
def multiply(a: int, b: int) -> int:
    """The product of two numbers."""
    return a * b


def has_the_product(trial: Trial) -> bool:
    return str(trial.case.expected) in re.findall(r"\d+", trial.output.replace(",", ""))


def pretend(request: llm.Request) -> Turn:
    """Stands in for a model that rounds large products when it has no tool."""
    if results := request.messages[-1].results:
        return f"It is {results[0].output}."
    a, b = map(int, re.findall(r"\d+", request.messages[0].text))
    if request.tools:
        return call("multiply", a=a, b=b)
    return f"It is {a * b if a * b < 1000 else round(a * b, -2)}."


model = sys.argv[1] if sys.argv[1:] else ScriptedProvider(then=pretend)
content_judge = ScriptedProvider(then='{"reason": "It is short.", "meets_rubric": true}')
judge = Judge(sys.argv[1] if sys.argv[1:] else content_judge, "It is one sentence.", name="brief")

runners = {"alone": Runner(model), "with a tool": Runner(model, tools=[multiply])}
cases = [Case(f"What is {a} times {a + 6}?", a * (a + 6)) for a in range(7, 97, 6)]

report = asyncio.run(evaluate(runners, cases, [has_the_product, judge], repeats=2))
print(report)
Path("evaluation.html").write_text(report.to_html(), encoding="utf-8")
