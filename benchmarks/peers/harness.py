"""Shared plumbing: a throwaway home and repository, process watching, request analysis."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import mockmodel
from peers import BIN, Peer

if not os.environ.get("BENCH_ISOLATED"):
    sys.exit("Run this through run.sh.")

OUT = Path(os.environ["BENCH_OUT"])
TIMEOUT = float(os.environ.get("BENCH_TIMEOUT", 75))
FILES = 200
FILE_TEXT = "the quick brown fox jumps over the lazy dog, and does so again.\n" * 16  # 1 KB


def foreign_cpu() -> float:
    """CPU seconds that the machine has spent on anything but us and our reaped children."""
    user, nice, system, *_ = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


STARTED, FOREIGN_AT_START = time.monotonic(), foreign_cpu()


def record(kind: str, **fields) -> None:
    """Append one result to OUT/<kind>.jsonl, with how many cores other work kept busy."""
    noise = (foreign_cpu() - FOREIGN_AT_START) / (time.monotonic() - STARTED)
    line = json.dumps(fields | {"foreign_cores": round(noise, 2)})
    with open(OUT / f"{kind}.jsonl", "a") as file:
        print(line, file=file)
    print(line, flush=True)


def median_ms(seconds: list[float]) -> float | None:
    return round(statistics.median(seconds) * 1000, 3) if seconds else None


def others() -> dict[int, tuple[int, int]]:
    """RSS and peak RSS in KB, by pid, of all we started: the PID namespace holds nothing else."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if pid > os.getpid():
            with contextlib.suppress(OSError, KeyError):
                lines = Path(f"/proc/{pid}/status").read_text().splitlines()
                status = dict(line.split(":", 1) for line in lines)
                found[pid] = tuple(int(status[key].split()[0]) for key in ("VmRSS", "VmHWM"))
    return found


def kill(pids) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@dataclass
class Run:
    started: float
    seconds: float
    code: int | None  # None: we killed it
    output: str
    rss_mb: int  # peak over the process tree

    @property
    def finished(self) -> bool:
        return self.code == 0 and mockmodel.FINAL_TEXT in self.output


class Workspace:
    """A fresh HOME and a git repository for one peer. Files past the first 200 are in folders."""

    def __init__(self, peer: Peer, files: int = FILES) -> None:
        self.peer = peer
        base = Path(tempfile.mkdtemp(dir=Path.home()))
        self.home, self.repo = base / "home", base / "repo"
        self.home.mkdir()
        self.repo.mkdir()
        for i in range(FILES):
            self.file(i).write_text(f"file {i}\n{FILE_TEXT}")
        for i in range(files - FILES):
            folder = self.repo / f"package{i // 2500}/module{i // 50}"
            if i % 50 == 0:
                folder.mkdir(parents=True)
            (folder / f"file{i}.py").write_text(f"value = {i % 1000}\n")
        git = [
            "git",
            "-c",
            "gc.auto=0",
            "-c",
            "user.name=bench",
            "-c",
            "user.email=bench@example.invalid",
        ]
        for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "start"]):
            subprocess.run(git + step, cwd=self.repo, check=True)

    def file(self, i: int) -> Path:
        return self.repo / f"f{i % FILES:03}.txt"

    def environment(self, url: str) -> dict[str, str]:
        env = {"HOME": str(self.home), "PWD": str(self.repo), "PATH": f"{BIN}:/usr/bin:/bin"}
        env |= {"SHELL": "/bin/bash", "LANG": "C.UTF-8", "TERM": "dumb", "DO_NOT_TRACK": "1"}
        return env | self.peer.configure(self.home, url)

    def spawn(self, url: str, arguments: list[str], output) -> subprocess.Popen:
        return subprocess.Popen(
            [self.peer.binary, *arguments],
            cwd=self.repo,
            env=self.environment(url),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def run(self, url: str, arguments: list[str], kill_when: Callable[[], bool] = bool) -> Run:
        """Run the peer until it exits, times out or `kill_when()`, sampling its memory."""
        with tempfile.TemporaryFile() as output:
            started = time.monotonic()
            process = self.spawn(url, arguments, output)
            peak, before, code = 0, {}, None
            while code is None and time.monotonic() - started < TIMEOUT and not kill_when():
                now = others()
                # Only processes seen twice, or a fresh fork would count its parent's pages again.
                tree = sum(rss for pid, (rss, _) in now.items() if pid in before)
                peak, before = max(peak, tree, *(high for _, high in now.values()), 0), now
                time.sleep(0.05)
                code = process.poll()
            seconds = time.monotonic() - started
            kill([process.pid, *others()] if code is None else others())
            process.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - 4000))
            tail = output.read().decode(errors="replace")
        return Run(started, round(seconds, 2), code, tail, round(peak / 1024))

    def ask(self, model: mockmodel.MockModel, resume: bool = False, **options) -> Run:
        prompt = "Please continue." if resume else "Do the task."
        return self.run(model.url, self.peer.arguments(prompt, resume), **options)


# Request analysis, for all three wire formats.


def size(value) -> int:
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


def history(body: dict) -> list[dict]:
    return body.get("messages") or body["input"]


def first_request(request: mockmodel.Request) -> dict:
    body = request.json()
    system = [m for m in history(body) if m.get("role") in ("system", "developer")]
    system += [body[key] for key in ("system", "instructions") if key in body]
    return {
        "model": body["model"],
        "body_bytes": len(request.body),
        "system_bytes": sum(map(size, system)),
        "tool_bytes": size(body["tools"]),
        "tools": len(body["tools"]),
    }


def uncached(value):
    """Drop Anthropic's moving cache markers, which are not part of the cached content."""
    if isinstance(value, list):
        return [uncached(item) for item in value]
    if not isinstance(value, dict):
        return value
    value = {key: uncached(item) for key, item in value.items() if key != "cache_control"}
    if "role" in value and isinstance(value.get("content"), str):  # shorthand for one text block
        value["content"] = [{"type": "text", "text": value["content"]}]
    return value


def prefix_breaks(turns: list[mockmodel.Request], normalise=lambda value: value) -> list[int]:
    """The turns that do not extend the previous one: same tools, system and earlier messages."""

    def pieces(request):
        body = normalise(request.json())
        head = [body.get(key) for key in ("tools", "system", "instructions")]
        return [json.dumps(piece) for piece in head + history(body)]

    pairs = enumerate(pairwise(map(pieces, turns)), start=1)
    return [turn for turn, (old, new) in pairs if new[: len(old)] != old]


def tool_traffic(request: mockmodel.Request) -> tuple[dict, dict]:
    """The tool calls' arguments and the tool results in a request, each by call id."""
    calls, results = {}, {}
    for item in history(request.json()):
        for call in item.get("tool_calls") or []:
            calls[call["id"]] = call["function"]["arguments"]
        if item.get("role") == "tool":
            results[item["tool_call_id"]] = item["content"]
        elif item.get("type") == "function_call":
            calls[item["call_id"]] = item["arguments"]
        elif item.get("type") == "function_call_output":
            results[item["call_id"]] = item["output"]
        elif isinstance(item.get("content"), list):
            for block in item["content"]:
                if block["type"] == "tool_use":
                    calls[block["id"]] = block["input"]
                elif block["type"] == "tool_result":
                    results[block["tool_use_id"]] = block.get("content")
    return calls, results
