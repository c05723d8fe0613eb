"""The check of a task from a real repository: `named_tests.py`, run in the project.

It is copied into the check's folder beside `tests.json` and `tests.patch`. It lays the fix's tests
over the agent's work, runs them, and requires each named one to pass. It imports only the standard
library, since it runs in the sandbox.
"""

import json
import os
import subprocess
import sys

PASSED_FILE = ".git/bench.passed"
VERDICT = "All the named tests passed."
#: Stands for the test command's exit status, where that command is not pytest.
WHOLE_COMMAND = "(the test command)"
# It runs in the project's own Python, which may be very old.
_PLUGIN = """\
import json, os
os.environ.pop("PYTEST_PLUGINS", None)  # the tests may start pytest themselves
LOG = os.environ["BENCH_TEST_LOG"]
open(LOG, "a").close()
def pytest_runtest_logreport(report):
    if report.failed or report.when == "call" and (report.passed or hasattr(report, "wasxfail")):
        with open(LOG, "a") as log:
            log.write(json.dumps([report.nodeid, not report.failed]) + "\\n")
"""


def _lay_tests(folder: str, base: str) -> None:
    """Whatever the agent made of the files that the patch touches is replaced."""
    patch = os.path.join(folder, "tests.patch")
    if not os.path.getsize(patch):
        return
    index = os.environ | {"GIT_INDEX_FILE": os.path.join(os.environ["TMPDIR"], "bench-tests")}

    def git(*arguments: str, given: bytes = b"") -> bytes:
        # The project's own programs come first on PATH, and the agent may have added hooks.
        inert = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
        command = [os.environ["BENCH_GIT"], *inert, *arguments]
        return subprocess.run(
            command, input=given, stdout=subprocess.PIPE, env=index, check=True
        ).stdout

    git("read-tree", base)
    git("apply", "--cached", "--whitespace=nowarn", patch)
    changed = ("diff", "--cached", "--name-only", "--no-renames", "-z", base)
    for name in git(*changed, "--diff-filter=D").split(b"\0")[:-1]:
        if os.path.lexists(name):
            os.unlink(name)
    git("checkout-index", "--force", "-z", "--stdin", given=git(*changed, "--diff-filter=d"))


def _run_tests(command: str) -> set[str]:
    """The names of the tests that pass."""
    plugins = os.path.join(os.environ["TMPDIR"], f"bench-{os.urandom(8).hex()}")
    log = os.path.join(plugins, "log")
    os.mkdir(plugins)
    with open(os.path.join(plugins, "treadle_bench_plugin.py"), "w") as file:
        file.write(_PLUGIN)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), plugins]))
    added = {"PYTEST_PLUGINS": "treadle_bench_plugin", "PYTHONPATH": path, "BENCH_TEST_LOG": log}
    status = subprocess.run(command, shell=True, env=os.environ | added, check=False).returncode
    if not os.path.exists(log):
        return set() if status else {WHOLE_COMMAND}
    with open(log) as file:
        reports = [json.loads(line) for line in file]
    return {name for name, ok in reports if ok} - {name for name, ok in reports if not ok}


def _main() -> int:
    folder = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(folder, "tests.json")) as file:
        order = json.load(file)
    _lay_tests(folder, order["base"])
    passed = _run_tests(order["command"])
    with open(PASSED_FILE, "w") as file:
        json.dump(sorted(passed), file)
    # SWE-bench cut its names at the first space, as in `test_a[one two]`.
    known = passed | {name.split()[0] for name in passed if name.strip()}
    missing = [name for name in order["names"] if name not in known]
    for name in missing[:50]:
        print("Did not pass:", name)
    print(f"{len(missing)} of {len(order['names'])} did not pass." if missing else VERDICT)
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(_main())
