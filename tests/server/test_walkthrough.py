import os
import re
import shutil
import subprocess

import pytest

from tests.support.model_server import call
from tests.support.programs import ROOT

PAGE = (ROOT / "docs/reference/server.md").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_curl_walkthrough_runs(serve, treadle, model, project):
    treadle.configure(permissions={"allow": ["write"]})
    server = serve()
    plan, write = (
        call("exit_plan_mode", plan="Write it"),
        call("write", path="NOTES.md", content="x"),
    )
    model.play("Only a README.", plan, write, "Written.")
    script = "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", PAGE))
    variables = os.environ | {"URL": server.url, "TOKEN": server.token}
    run = subprocess.run(
        ["sh", "-ec", script], env=variables, capture_output=True, text=True, timeout=120
    )
    assert (run.returncode, run.stderr) == (0, "")
    for seen in ("Only a README.", "Written.", '"changed":["NOTES.md"]', "event: session_closed"):
        assert seen in run.stdout
    assert not (project / "NOTES.md").exists()
