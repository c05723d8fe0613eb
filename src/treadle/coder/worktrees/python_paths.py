"""Making Python import a worktree's code, where an editable install points at the checkout."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

_SITE_PACKAGES = "lib*/python*/site-packages"
_MAX_SCRIPT_BYTES = 100_000


def import_path_variables(checkout: Path, worktree: Path) -> tuple[tuple[str, str], ...]:
    """`PYTHONPATH` with the worktree's twin of each folder that is installed from the checkout."""
    programs = filter(None, map(shutil.which, ("python", "python3", "pytest")))
    environments = {checkout / ".venv", checkout / "venv", Path.home() / ".local"}
    environments |= {Path(program).parent.parent for program in programs}
    twins = {
        str(worktree / folder.relative_to(checkout))
        for environment in environments
        for folder in _editable_folders(environment)
        if folder.is_relative_to(checkout) and not folder.is_relative_to(environment)
    }
    if not twins:
        return ()
    folders = filter(None, [*sorted(twins), os.environ.get("PYTHONPATH")])
    return (("PYTHONPATH", os.pathsep.join(folders)),)


def repoint_environment(environment: Path, checkout: Path, worktree: Path) -> None:
    """Have a copied virtual environment's scripts and editable installs name the worktree."""
    old = re.compile(re.escape(os.fsencode(checkout)) + rb"""(?=[/'"\s]|$)""")
    for file in (*environment.glob("bin/*"), *_path_files(environment)):
        if file.is_file() and not file.is_symlink() and file.stat().st_size < _MAX_SCRIPT_BYTES:
            content = file.read_bytes()
            if b"\0" not in content and old.search(content):
                file.write_bytes(old.sub(lambda _: os.fsencode(worktree), content))


def _path_files(environment: Path) -> Iterator[Path]:
    for pattern in ("*.pth", "__editable__*finder.py"):
        yield from environment.glob(f"{_SITE_PACKAGES}/{pattern}")


def _editable_folders(environment: Path) -> Iterator[Path]:
    """A `.pth` file lists folders to import from. Setuptools' finder maps packages to theirs."""
    for file in _path_files(environment):
        with contextlib.suppress(OSError):
            text = os.fsdecode(file.read_bytes())
            if file.suffix == ".pth":
                yield from (Path(line).resolve() for line in text.splitlines() if line[:1] == "/")
            elif mapping := re.search(r"^MAPPING\b.*", text, re.MULTILINE):
                packages = re.findall(r"'\w+': '(/[^']+)'", mapping[0])
                yield from (Path(package).resolve().parent for package in packages)
