"""A command's round with a model that thinks. Usage: thinking_bench.py PEER FILES

Each reply takes 2.5 s, and each command changes one file. For Treadle, the turn must then undo.
"""

import statistics
import subprocess
import sys
import time

import harness as h
from harness import mockmodel
from peers import PEERS

THINKING_SECONDS = 2.5
ROUNDS = 9


def main(name: str, files: int) -> None:
    peer = PEERS[name]
    space = h.Workspace(peer, files=files)
    originals = [space.file(i).read_text() for i in range(ROUNDS)]
    calls = [peer.shell(f"echo {i} >> {space.file(i)}") for i in range(ROUNDS)]
    rounds = mockmodel.tool_rounds(ROUNDS, calls[0][0], lambda i: calls[i][1])

    def script(request: mockmodel.Request) -> mockmodel.Reply:
        time.sleep(THINKING_SECONDS)
        return rounds(request)

    with mockmodel.MockModel(script) as model:
        run = space.ask(model)
    if not run.finished or space.file(0).read_text() == originals[0]:
        sys.exit(f"{name} failed: {run}")
    if name == "treadle":
        said = space.spawn(model.url, ["undo"], subprocess.PIPE).communicate()
        if [space.file(i).read_text() for i in range(ROUNDS)] != originals:
            sys.exit(f"the turn was not undone: {said}")
    first, *later = model.gaps()
    h.record(
        "thinking",
        peer=name,
        files=files,
        first_ms=h.median_ms([first]),
        median_ms=round(statistics.median(later) * 1000, 3),
        rss_mb=run.rss_mb,
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
