"""Repositories in each layout, and what to compare of them after a job."""

import os
import subprocess

import pytest

from treadle.coder.access.protected import git_folders
from treadle.coder.shell.invocation import UNATTENDED

LAYOUTS = {
    "clone": ("git clone -q origin.git here && git -C here switch -qc work", "here"),
    "linked worktree": ("git clone -q origin.git top; git -C top worktree add -q ../work", "work"),
    "submodule": (
        "git init -q top && cd top && git submodule -q add $PWD/../origin.git sub &&"
        "git commit -qm Sub && git -C sub switch -qc work",
        "top/sub",
    ),
}
LISTINGS = ("status --porcelain=v2 --branch", "for-each-ref", "ls-files -sv")
DENIALS = {"deny": ["read(vault/**)", "read(.env.*)"]}
#: What builds leave that differs from one run to the next.
VOLATILE = {".git", "r.git", "target", "__pycache__", "uv_cache.json", "RECORD", ".lock"}


def shell(command, folder):
    variables = os.environ | UNATTENDED
    return subprocess.run(
        ["bash", "-c", command], cwd=folder, env=variables, capture_output=True, text=True
    )


def state(folder):
    files = {}
    for top, folders, names in os.walk(folder):
        folders[:] = set(folders) - VOLATILE
        for path in (f"{top}/{name}" for name in set(names) - VOLATILE):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    files[os.path.relpath(path, folder)] = (os.lstat(path).st_mode, file.read())
    common = git_folders(folder)[1]
    listing = (common / "config").read_text() + " ".join(
        sorted(p.name for p in common.glob("worktrees/*"))
    )
    for arguments in LISTINGS:
        command = ["git", "--no-optional-locks", *arguments.split()]
        listing += "\n" + subprocess.check_output(command, cwd=folder, text=True)
    return files, listing.split("\n")


def build(tmp_path, origin, layout):
    """Returns the folder that holds everything, and the work tree."""
    (world := tmp_path.resolve() / "world").mkdir()
    script, name = LAYOUTS[layout]
    with open(os.path.expanduser("~/.gitconfig"), "a") as settings:  # fewer processes and files
        settings.write("[maintenance]\nauto = false\n[core]\nfsync = none\n")
        settings.write(f"[init]\ntemplateDir = {tmp_path}/temporary\n")
    for step in (origin, script):
        assert (made := shell(f"set -e; {step}", world)).returncode == 0, made
    return world, world / name


def save(path):
    shell(f"cp -a {path} {path}.start", "/")


def restore(path):
    shell(f"chmod -R u+w {path} && rm -r {path} && cp -a {path}.start {path}", "/")


@pytest.fixture
def same_dates(monkeypatch, tmp_path):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    for name in ("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"):
        monkeypatch.setenv(name, "2020-01-01T00:00:00Z")
