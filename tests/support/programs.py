"""Programs that some suites need, installed on first use into the checkout's `.programs`."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
PROGRAMS = Path(os.environ.get("TREADLE_TEST_PROGRAMS", ROOT / ".programs"))
# Tests run with a bare environment, but installers need the real one to find their registries.
REAL_ENVIRONMENT = dict(os.environ)


def unavailable(advice):
    """Skip, except in CI, where a skipped suite would hide a fault."""
    (pytest.fail if REAL_ENVIRONMENT.get("CI") == "true" else pytest.skip)(advice)


def conda(*packages):
    """The bin folder of an environment with these conda-forge packages (`name=version`)."""
    arguments = ["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge", "-p"]
    return _install("micromamba", arguments, packages) / "bin"


def npm(*packages):
    """The bin folder of an install of these npm packages (`name@version`)."""
    arguments = ["install", "--no-audit", "--no-fund", "--no-package-lock", "--prefix"]
    return _install("npm", arguments, packages) / "node_modules/.bin"


def can_use_apt():
    return os.geteuid() == 0 and bool(shutil.which("apt-get", path=REAL_ENVIRONMENT["PATH"]))


def debian(program, *packages):
    """The path of a program of the system's. If it is missing, root installs these packages."""
    search = REAL_ENVIRONMENT["PATH"]
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    with open(PROGRAMS / "apt.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not shutil.which(program, path=search):
            if not can_use_apt():
                unavailable(f"install {program}: on Debian, `apt-get install {' '.join(packages)}`")
            environment = REAL_ENVIRONMENT | {"DEBIAN_FRONTEND": "noninteractive"}
            for step in (["update"], ["install", "--yes", "--no-install-recommends", *packages]):
                command = ["apt-get", "-o", "DPkg::Lock::Timeout=300", *step]
                run = subprocess.run(command, env=environment, capture_output=True, text=True)
            if run.returncode:
                pytest.fail(f"apt-get could not install {packages}:\n{run.stderr[-2000:]}")
    return shutil.which(program, path=search)


def python_source(package):
    """A folder for `PYTHONPATH` with one package (`name==version`), built from its source alone.

    This is for a package whose wheel bundles a large program that the tests do not use.
    """
    arguments = ["-m", "pip", "install", "--no-deps", "--no-binary", package.partition("=")[0]]
    return _install(sys.executable, [*arguments, "--target"], [package])


def _install(installer, arguments, packages):
    folder = PROGRAMS / re.sub(r"[^\w.]+", "-", " ".join(packages)).strip("-")
    done = folder / ".installed"
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if done.exists():
            return folder
        program = shutil.which(installer, path=REAL_ENVIRONMENT["PATH"])
        if program is None:
            unavailable(f"install {installer}, so that the tests can get {', '.join(packages)}")
        shutil.rmtree(folder, ignore_errors=True)
        command = [program, *arguments, folder, *packages]
        run = subprocess.run(command, env=REAL_ENVIRONMENT, capture_output=True, text=True)
        if run.returncode:
            pytest.fail(f"{installer} could not install {packages}:\n{run.stderr[-2000:]}")
        done.touch()
    return folder
