"""Getting the files of a plugin or a marketplace, from git or from a folder."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from treadle.coder.places import project_root
from treadle.errors import ConfigError, TreadleError
from treadle.programs import INERT_GIT, find_program

GIT_SECONDS = 600
MAX_FILES = 100_000
MAX_BYTES = 1_000_000_000


def parse_source(text: str) -> dict[str, Any]:
    """A folder, `OWNER/REPO` or a git address, each perhaps with `#REF`, in Claude's format."""
    place, _, ref = text.partition("#")
    if os.path.isdir(folder := os.path.abspath(os.path.expanduser(text))):
        return {"source": "directory", "path": folder}
    at = {"ref": ref} if ref else {}
    if os.path.isdir(place):
        return {"source": "url", "url": os.path.abspath(place), **at}
    if re.match(r"\w+://|[\w.-]+@[\w.-]+:", place):
        return {"source": "url", "url": place, **at}
    if named := re.fullmatch(r"(\w[\w-]*/[\w.-]+)(?:@(.+))?", place):
        return {"source": "github", "repo": named[1], **({"ref": named[2]} if named[2] else at)}
    raise ConfigError(f"{text!r} is neither a folder, a git address nor OWNER/REPO")


def show_source(source: Mapping[str, Any]) -> str:
    """Where it is, without a password that its address may hold."""
    place = str(source.get("repo") or source.get("url") or source.get("path"))
    return re.sub(r"(?<=//)[^/]*@", "", place) + (f"#{source['ref']}" if "ref" in source else "")


def check_out(source: Mapping[str, Any], folder: Path) -> str:
    """Put a git source's files in the new `folder`, and return their commit."""
    if source.get("source") not in ("github", "url", "git", "git-subdir"):
        raise ConfigError(f"its source is {source.get('source')!r}, but only git and folders work")
    url = str(source.get("repo") or source.get("url") or "")
    if re.fullmatch(r"\w[\w-]*/[\w.-]+", url):
        url = f"https://github.com/{url}"
    wanted = str(source.get("sha") or source.get("ref") or "HEAD")
    if not url or url.startswith("-") or not re.fullmatch(r"\w[\w./+-]*", wanted):
        raise ConfigError(f"{show_source(source)} does not name a repository and a revision")
    folder.mkdir(parents=True)
    _git(folder, "init", "--quiet")
    try:
        _git(folder, "fetch", "--quiet", "--depth=1", "--", url, wanted)
        wanted = "FETCH_HEAD"
    except TreadleError:
        if not re.fullmatch(r"[0-9a-f]{7,64}", wanted):
            raise
        # Some servers give out a commit only as part of a branch.
        _git(folder, "fetch", "--quiet", "--", url, "+refs/heads/*:refs/remotes/origin/*")
    _git(folder, "checkout", "--quiet", "--detach", wanted)
    commit = _git(folder, "rev-parse", "HEAD")
    shutil.rmtree(folder / ".git")
    return commit


def copy_files(folder: Path, target: Path, within: Path) -> list[str]:
    """Copy `folder`, following links that stay `within` its source. Returns the other links."""
    left_out: list[str] = []
    within = within.resolve()
    if not folder.is_dir() or not folder.resolve().is_relative_to(within):
        raise ConfigError(f"{os.path.relpath(folder, within)} is not a folder of its source")
    files = size = 0
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        place = target / os.path.relpath(parent, folder)
        place.mkdir(parents=True, exist_ok=True)
        for name in [*subfolders, *names]:
            real = Path(os.path.realpath(os.path.join(parent, name)))
            loops = Path(parent).resolve().is_relative_to(real)
            usable = real.is_relative_to(within) and (real.is_file() or real.is_dir()) and not loops
            if name == ".git" or not usable:
                left_out += [os.path.relpath(place / name, target)] if name != ".git" else []
                subfolders[:] = [each for each in subfolders if each != name]
                continue
            files += 1
            size += real.stat().st_size
            if files > MAX_FILES or size > MAX_BYTES:
                raise ConfigError(f"it has over {MAX_FILES:,} files or {MAX_BYTES // 10**9} GB")
            if real.is_file():
                shutil.copy(real, place / name)
    return left_out


def revision_of(folder: Path, copy: Path) -> str:
    """The commit of a folder that git holds unchanged, or else a digest of its `copy`."""
    try:
        if not _git(folder, "status", "--porcelain", "--ignored", "."):
            return _git(folder, "rev-parse", "HEAD")
    except TreadleError:
        pass
    digest = hashlib.sha256()
    for path in sorted(path for path in copy.rglob("*") if path.is_file()):
        digest.update(os.fsencode(path.relative_to(copy)) + b"\0")
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:40]


def _git(folder: Path, *arguments: str) -> str:
    # Nothing of a source may run before the user has seen it, and its scripts keep their line ends.
    settings = INERT_GIT | {"core.autocrlf": "false"}
    del settings["protocol.allow"]  # it is here to fetch
    if (git := find_program("git", [str(project_root(Path.cwd()))])) is None:
        raise TreadleError("git is not installed")
    options = (word for key, value in settings.items() for word in ("-c", f"{key}={value}"))
    command = [git, *options, *arguments]
    # Inside a git hook these name the user's own repository.
    located = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in located}
    try:
        run = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=GIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TreadleError(f"git {arguments[0]} did not finish in {GIT_SECONDS} s") from None
    if run.returncode:
        said = re.sub(r"(?<=//)[^/\s]*@", "", run.stderr.decode(errors="replace").strip())
        raise TreadleError(f"git {arguments[0]} failed: {said}")
    return run.stdout.decode().strip()
