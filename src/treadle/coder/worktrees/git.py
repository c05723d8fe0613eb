"""Git, run outside the sandbox on files that an agent may have written.

So nothing that the files or the repository's settings name may run: no hook, file monitor, filter,
signer or remote helper. Callers also keep to commands that never enter a nested repository, whose
own settings would apply there.
"""

import asyncio
import contextlib
import copy
import os
import signal
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from treadle.errors import TreadleError
from treadle.programs import INERT_GIT, find_program

TIMEOUT = 600
_SUBMODULE_MODE = "160000"
_INERT = INERT_GIT | {
    "core.untrackedCache": "false",
    "core.splitIndex": "false",
    "submodule.recurse": "false",
    "gc.auto": "0",
}
_KEPT_VARIABLES = (
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
    "GIT_EXEC_PATH",
)


class GitError(TreadleError):
    """Git is missing, failed or took too long."""

    def __init__(self, message: str, status: int | None = None, output: str = "") -> None:
        super().__init__(message)
        self.status = status  #: its exit status, if it ran to its end
        self.output = output


def nul_separated(paths: Iterable[str]) -> str:
    """The input for a command that was given `-z --stdin`."""
    return "".join(f"{path}\0" for path in paths)


async def run_git(
    folder: Path,
    environment: Mapping[str, str],
    *arguments: str,
    input: str = "",
    timeout: float = TIMEOUT,
) -> str:
    """Its output, without the last line break. Raises `GitError`.

    This turns nothing off, so for a repository that an agent has touched, use `Git`.
    """
    output = await _run(folder, environment, arguments, input, timeout)
    return os.fsdecode(output).removesuffix("\n")


async def _run(
    folder: Path,
    environment: Mapping[str, str],
    arguments: tuple[str, ...],
    input: str = "",
    timeout: float = TIMEOUT,
) -> bytes:
    if (program := find_program("git", [os.path.realpath(folder)])) is None:
        raise GitError("git is not installed")
    process = await asyncio.create_subprocess_exec(
        os.path.abspath(program),
        *("-C", str(folder), *arguments),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=environment,
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(timeout):
            output, errors = await process.communicate(os.fsencode(input))
    except TimeoutError:
        raise GitError(f"git {arguments[0]} did not finish in {timeout} s") from None
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        why = " ".join(errors.decode(errors="replace").split())[:300]
        raise GitError(f"git {arguments[0]} failed: {why}", process.returncode, os.fsdecode(output))
    return output


class Git:
    """`places` are variables such as `GIT_DIR`. With them, git trusts no `.git` file it finds."""

    def __init__(self, folder: Path, **places: Path) -> None:
        self.folder = folder
        self._places = {name: str(path) for name, path in places.items()}
        self._settings = dict(_INERT)
        self.filters: set[str] = set()  #: those that are set up, and turned off here

    async def disarm(self) -> "Git":
        """Turn off filters and merge drivers. Call it before anything that touches files."""
        for key in await self.names("config", "--list", "--name-only", "-z"):
            if key.startswith("filter.") and key.count(".") > 1:
                self.filters.add(name := key.partition(".")[2].rpartition(".")[0])
                off = {"clean": "", "smudge": "", "process": "", "required": "false"}
                self._settings |= {f"filter.{name}.{step}": value for step, value in off.items()}
            elif key.startswith("merge.") and key.endswith(".driver"):
                self._settings[key] = "false"  # its files then count as conflicts
        return self

    def with_index(self, path: Path) -> "Git":
        """The same repository and work tree, with another index file."""
        other = copy.copy(self)
        other._places = self._places | {"GIT_INDEX_FILE": str(path)}
        other._settings = self._settings | {"core.sparseCheckout": "false"}
        return other

    @contextlib.contextmanager
    def temporary_index(self) -> Iterator["Git"]:
        """The same repository and work tree, with an empty index that is removed afterwards."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="treadle-index-") as folder:
            yield self.with_index(Path(folder, "index"))

    async def __call__(self, *arguments: str, input: str = "") -> str:
        """Its output, without the last line break. Raises `GitError`."""
        return await run_git(self.folder, self._environment(), *arguments, input=input)

    async def raw(self, *arguments: str) -> bytes:
        """Its output, byte for byte."""
        return await _run(self.folder, self._environment(), arguments)

    async def names(self, *arguments: str, input: str = "") -> list[str]:
        """The output of a command that was given `-z`."""
        return (await self(*arguments, input=input)).split("\0")[:-1]

    async def ask(self, *arguments: str, input: str = "") -> str | None:
        """The output, or None if the answer is no."""
        try:
            return await self(*arguments, input=input)
        except GitError:
            return None

    async def status(self, *options: str) -> list[tuple[str, str]]:
        """A two-letter code and a path for each file that differs from HEAD."""
        shallow = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
        return [(row[:2], row[3:]) for row in await self.names("status", *shallow, *options)]

    async def submodules(self) -> list[str]:
        """The paths of the submodules in the index."""
        entries = await self.names("ls-files", "--stage", "-z")
        return [e.partition("\t")[2] for e in entries if e.startswith(_SUBMODULE_MODE)]

    async def filtered(self, paths: list[str]) -> set[str]:
        """Those of `paths` that a filter, such as Git LFS, would store in another form."""
        if not (paths and self.filters):
            return set()
        question = ("check-attr", "-z", "--stdin", "filter")
        facts = await self.names(*question, input=nul_separated(paths))
        named = zip(facts[::3], facts[2::3], strict=True)
        return {path for path, name in named if name in self.filters}

    async def commit_tree(self, tree: str, message: str, *parents: str) -> str:
        """Make a commit that no branch has yet: as the user, if git knows who that is."""
        known = await self.ask("var", "GIT_COMMITTER_IDENT")
        author = () if known else ("-c", "user.name=Treadle", "-c", "user.email=treadle@invalid")
        listed = [word for parent in parents for word in ("-p", parent)]
        return await self(*author, "commit-tree", "--no-gpg-sign", *listed, tree, input=message)

    async def diff(self, old: str, new: str, *options: str) -> str:
        """The unified diff between two trees or commits."""
        inert = ("--no-ext-diff", "--no-textconv", "--no-color")
        command = ("-c", "core.quotePath=false", "diff-tree", "-r", "-p", "-M", *inert)
        return await self(*command, old, new, *options)

    def _environment(self) -> dict[str, str]:
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
        }
        for index, (key, value) in enumerate(self._settings.items()):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        fixed = {"GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": "none"}
        return variables | fixed | self._places | {"GIT_CONFIG_COUNT": str(len(self._settings))}
