"""Treadle's figures over the best peer's in the same results. Usage: ratios.py [RESULTS_DIR]

Exits 1 if a ratio is above its target, or if either side of it was not measured.
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from report import DEFAULT

FLOORS = {"aiohttp", "httpx", "httpx2"}  # bare loops: the limit, not peers
READ, SHELL = {"tool": "read", "rounds": 200}, {"tool": "shell", "rounds": 200}
TARGETS = [  # (what, file, row filter, column, highest ratio)
    ("agent: start to first request", "startup", {}, "first_request_ms", 0.8),
    ("agent: first request's size", "startup", {}, "body_bytes", 1.45),
    ("agent: read round", "rounds", READ, "median_ms", 0.3),
    ("agent: sandboxed shell round", "rounds", SHELL, "median_ms", 0.5),
    ("agent: memory", "rounds", READ, "rss_mb", 0.33),
    ("agent: terminal UI ready for a key", "ui", {}, "ready_ms", 1.0),
    ("library: import and construct", "libs", {}, "construct_ms", 0.1),
    ("library: round", "libs", {}, "round200_ms", 0.08),
    ("library: streamed delta", "libs", {}, "delta_us", 0.2),
]
#: The highest ratio of a thinking model's round in this many files to the same in 500.
GROWTH = {50_000: 2, 500_000: 4}


def medians(path: Path, where: dict, column: str) -> dict[str, float]:
    """By product name. A run that did not play all its rounds does not count."""
    values = defaultdict(list)
    for row in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        if where.items() <= row.items() and row.get("played") == row.get("rounds"):
            values[row.get("peer") or row["library"]].append(row[column])
    return {name: statistics.median(v) for name, v in values.items() if name not in FLOORS}


def main(results: Path) -> int:
    missed = []
    for what, file, where, column, target in TARGETS:
        peers = medians(results / f"{file}.jsonl", where, column)
        ours = peers.pop("treadle", None)
        if ours is None or not peers:
            print(f"{what}: not measured")
            missed.append(what)
            continue
        best = min(peers, key=peers.get)
        ratio = ours / peers[best]
        print(f"{what}: {ours:g} / {peers[best]:g} ({best}) = {ratio:.2f}, target {target}")
        if ratio > target:
            missed.append(f"{what} {ratio:.2f}")
    for files, target in GROWTH.items():
        what = f"agent: round in {files:,} files, over 500"
        path = results / "thinking.jsonl"
        large, small = (
            medians(path, {"files": n}, "median_ms").get("treadle") for n in (files, 500)
        )
        if large and small:
            print(f"{what}: {large:g} / {small:g} = {large / small:.2f}, target {target}")
        else:
            print(f"{what}: not measured")
        if not (large and small and large / small <= target):
            missed.append(what)
    count = len(TARGETS) + len(GROWTH)
    print(f"{count - len(missed)}/{count} targets met", *missed, sep="; ")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else DEFAULT)))
