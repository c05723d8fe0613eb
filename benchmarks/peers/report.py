"""Print the timing tables as Markdown. Usage: report.py [RESULTS_DIR]

A cell is the median over repeated passes, followed by their range if there was more than one.
"""

import json
import os
import statistics
import sys
from collections import defaultdict
from pathlib import Path

DEFAULT = os.environ.get("BENCH_OUT", Path.home() / ".cache/treadle-peerbench/results")
TABLES = {  # file: (columns that identify a row, measured columns)
    "startup": (
        "peer version",
        "version_ms first_run_ms first_request_ms system_bytes tool_bytes tools body_bytes rss_mb",
    ),
    "rounds": ("peer tool rounds", "played median_ms last20_ms rss_mb prefix_breaks"),
    "thinking": ("peer files", "first_ms median_ms rss_mb"),
    "ui": ("peer", "ready_ms"),
    "libs": (
        "library",
        "construct_ms first_request_ms round20_ms round200_ms last20_ms delta_us paced_delta_us"
        " rss_200_mb",
    ),
}


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def cell(values: list) -> str:
    values = [len(value) if isinstance(value, list) else value for value in values]
    low, middle, high = map(number, (min(values), statistics.median(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def table(path: Path, keys: list[str], columns: list[str]) -> None:
    groups = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines()):
        groups[tuple(str(row[key]) for key in keys)].append(row)
    header = [*keys, "passes", *columns]
    lines = [header, ["---"] * len(header)]
    for key, rows in groups.items():
        lines.append([*key, str(len(rows)), *(cell([row[c] for row in rows]) for c in columns)])
    print(f"### {path.stem}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n")


if __name__ == "__main__":
    results = Path(sys.argv[1] if sys.argv[1:] else DEFAULT)
    for name, (keys, columns) in TABLES.items():
        if (path := results / f"{name}.jsonl").exists():
            table(path, keys.split(), [*columns.split(), "foreign_cores"])
