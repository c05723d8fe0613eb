"""The files that a check rests on. A pass means less if they changed on the way to it."""

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from treadle.coder.files import list_files
from treadle.coder.project import Workspace
from treadle.guardrails import is_test_file
from treadle.guardrails.shell_parse import Command, parse
from treadle.tools import in_thread

MAX_HASHED_BYTES = 4_000_000
_CACHES = frozenset({"__pycache__", ".pytest_cache", ".hypothesis", "node_modules", ".venv"})
_INTERPRETER = r"(ba|da|z|k)?sh|source|\.|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|lua|Rscript"
_PYTHON_SETTINGS = "pytest.ini .pytest.ini pytest.toml tox.ini setup.cfg pyproject.toml noxfile.py"
#: The words of a command, and the files that then decide what it runs.
_SETTINGS = {
    "pytest|py.test|tox|nox": _PYTHON_SETTINGS,
    "ruff|mypy": "ruff.toml .ruff.toml mypy.ini .mypy.ini setup.cfg pyproject.toml",
    "npm|npx|yarn|pnpm|bun|jest|vitest": "package.json jest.config.* vitest.config.* .mocharc.*",
    "tsc": "tsconfig*.json",
    "make": "Makefile makefile GNUmakefile",
    "just": "justfile Justfile .justfile",
    "cargo": "Cargo.toml",
    "mvn|mvnw": "pom.xml",
    "gradle|gradlew": "build.gradle*",
    "rake|rspec": "Rakefile .rspec",
}


class CheckFiles:
    """The project's tests, the scripts that `command` runs, and its test runner's settings."""

    def __init__(self, command: str, workspace: Workspace) -> None:
        self._commands = parse(command).commands
        self._workspace = workspace
        self._before: dict[Path, str] | None = None

    async def remember(self) -> None:
        """Note what the files hold now, for `changed` to compare with."""
        self._before = await self._digests()

    async def changed(self) -> list[str]:
        """Each file that differs from when they were remembered, and how."""
        if self._before is None:
            return []
        before = self._before
        now = await self._digests()
        changes = []
        for path in sorted(before.keys() | now.keys()):
            if before.get(path) != now.get(path):
                how = "added" if path not in before else "changed" if path in now else "removed"
                changes.append(f"{self._workspace.show(path)} ({how})")
        return changes

    async def _digests(self) -> dict[Path, str]:
        root = self._workspace.root
        names = await list_files(root)

        def read() -> dict[Path, str]:
            relative = (path for path in map(Path, names) if _CACHES.isdisjoint(path.parts))
            tests = [root / path for path in relative if is_test_file(path)]
            # Those seen before are read again even if an ignore file now hides them.
            paths = {*tests, *(self._before or ()), *self._own_files()}
            return {path: digest for path in paths if (digest := _digest(path))}

        return await in_thread(read)

    def _own_files(self) -> Iterator[Path]:
        folders = [self._workspace.cwd, self._workspace.root]
        for command in self._commands:
            if command.program == "cd" and command.argv[1:]:
                folders.append(folders[0] / command.argv[-1])
            for folder in folders:
                yield from (folder / script for script in _scripts(command))
                for pattern in _settings(command.argv):
                    yield from folder.glob(pattern)


def _scripts(command: Command) -> list[str]:
    """Not every file that a check names is its own: `grep -q fixed app.py` is about the work."""
    program, *arguments = command.argv or [""]
    if re.fullmatch(_INTERPRETER, command.program) and not {"-m", "-c", "-e"} & set(arguments):
        return [program, *[a for a in arguments if not a.startswith("-") and a != "run"][:1]]
    if "pytest" in command.argv or command.program == "make":
        return [program, *(a.partition("::")[0] for a in arguments if "." in a)]
    return [program] if "/" in program else []


def _settings(argv: Iterable[str]) -> list[str]:
    words = {os.path.basename(word) for word in argv}
    used = [files for runners, files in _SETTINGS.items() if words & set(runners.split("|"))]
    return " ".join(used).split()


def _digest(path: Path) -> str | None:
    try:
        info = path.stat()
        if not stat.S_ISREG(info.st_mode):
            return None
        if info.st_size > MAX_HASHED_BYTES:
            return f"{info.st_size} {info.st_ctime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except (OSError, ValueError):
        return None
