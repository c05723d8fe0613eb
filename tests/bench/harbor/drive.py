"""Runs Harbor on the tasks in a folder, with a scripted model. It needs Harbor's own Python."""

import os
import subprocess
import sys
from pathlib import Path

from harbor.models.trajectories import Trajectory

from tests.support.model_server import ModelServer, call

SERVE = "echo up >index.html; nohup python3 -m http.server 8123 --bind 127.0.0.1 &"


def respond(body):
    if any(message["role"] == "tool" for message in body["messages"]):
        return "Done."
    if "server" in str(body["messages"][1]["content"]):
        return call("bash", command=SERVE)
    return call("write", path="/etc-like/hello.txt", content="hello\n")


work = Path(sys.argv[1])
with ModelServer() as model:
    model.respond = respond
    command = [Path(sys.executable).with_name("harbor"), "run", "--path", work / "tasks"]
    command += ["--agent", "treadle.bench.harbor:Treadle", "-m", "deepseek/scripted", "-n", "1"]
    command += ["--env", "local_environment:Local", "--jobs-dir", work / "jobs", "--yes"]
    command += ["--agent-kwarg", "max_rounds=5"]
    variables = {"DEEPSEEK_BASE_URL": model.url, "DEEPSEEK_API_KEY": "fake-key"}
    subprocess.run(command, env=os.environ | variables, check=True)
for path in work.glob("jobs/*/*/agent/trajectory.json"):
    print("Valid steps:", len(Trajectory.model_validate_json(path.read_text()).steps))
