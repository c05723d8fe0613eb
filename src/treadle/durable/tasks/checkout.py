"""A task's clone, and its changes as a patch.

The agent can write to its clone's `.git`, so once it has started git never looks there. Changes
are measured from a second repository beside the clone, which the sandbox cannot write to.
"""

import contextlib
import os
import stat
from pathlib import Path

from treadle.coder.worktrees import Git, GitError
from treadle.durable.tasks.scratch import WORK
from treadle.durable.tasks.task import PROTOCOLS, without_credentials
from treadle.errors import TreadleError

MAX_PATCH_BYTES = 50_000_000
#: Left out of the patch, even where the repository does not ignore them.
_CACHES = "__pycache__ .pytest_cache .mypy_cache .ruff_cache .venv node_modules"
_NOTHING = Path(os.devnull)


class _Fetching(Git):
    """With the worker's own settings and credentials, before there is anything to distrust."""

    def _environment(self) -> dict[str, str]:
        kept = ("GIT_SSH", "GIT_SSL_", "GIT_ASKPASS", "GIT_PROXY_")
        own = {name: value for name, value in os.environ.items() if name.startswith(kept)}
        fixed = {"GIT_ALLOW_PROTOCOL": ":".join(PROTOCOLS), "GIT_TERMINAL_PROMPT": "0"}
        return super()._environment() | own | fixed


class Checkout:
    def __init__(self, folder: Path) -> None:
        self.root = folder / WORK
        self.base = ""
        self._folder = folder
        self._own = folder / "base.git"
        self._patch = folder / "patch"
        # With no settings, there is no filter or driver that `.gitattributes` could name.
        self._bare_settings = {"GIT_CONFIG_GLOBAL": _NOTHING, "GIT_CONFIG_SYSTEM": _NOTHING}
        self._git = Git(
            self.root, GIT_DIR=self._own, GIT_WORK_TREE=self.root, **self._bare_settings
        )

    async def create(self, repository: str, commit: str, patch: bytes = b"") -> None:
        try:
            await self._fetch(repository, commit)
        except GitError as error:
            why = str(error).partition(" failed: ")[2] or str(error)
            raise GitError(without_credentials(f"cannot clone {repository}: {why}")) from None
        outer = Git(self._folder, **self._bare_settings)
        copy = ("--quiet", "--no-checkout", "--no-hardlinks", "--template=", "--")
        await _Fetching(self._folder, **self._bare_settings)("clone", *copy, str(self._own), WORK)
        await outer("-C", WORK, "update-ref", "--no-deref", "HEAD", self.base)
        await outer("-C", WORK, "read-tree", self.base)
        await outer("-C", WORK, "remote", "remove", "origin")
        (info := self._own / "info").mkdir(exist_ok=True)
        (info / "exclude").write_text("".join(f"{name}/\n" for name in _CACHES.split()))
        (info / "attributes").write_text("* !diff\n")
        await self._git("config", "core.excludesFile", os.devnull)
        await self._git("read-tree", self.base)
        if patch:
            self._patch.write_bytes(patch)
            await self._git("apply", "--cached", "--whitespace=nowarn", str(self._patch))
        await self._git("checkout-index", "--all", "--force", "--index")

    async def snapshot(self) -> str:
        """The hash of a tree with the files as they are now, less the ignored ones."""
        for _ in range(2):
            with contextlib.suppress(GitError):  # a background job may be writing just then
                return await self._snapshot()
        return await self._snapshot()

    async def _snapshot(self) -> str:
        git = self._git
        (self._own / "index.lock").unlink(missing_ok=True)  # of a snapshot that was cut short
        changed = await git.names("diff-files", "--name-only", "-z", "--ignore-submodules=all")
        files = {name for name in changed if self._is_file(name)}
        await self._update("--force-remove", [name for name in changed if name not in files])
        await self._update("--remove", [*files])
        markers: list[str] = []
        while True:
            new = await git.names("ls-files", "--others", "--exclude-standard", "-z")
            # git lists a nested repository as one entry, until the index has a file inside it.
            nested = [f"{name}.treadle-marker" for name in new if name.endswith("/")]
            if not (nested := [name for name in nested if name not in markers]):
                break
            empty = await git("hash-object", "-w", "--stdin")
            rows = "".join(f"100644 {empty}\t{name}\0" for name in nested)
            await git("update-index", "-z", "--index-info", input=rows)
            markers += nested
        await self._update("--force-remove", markers)
        await self._update("--remove", [name for name in new if not name.endswith("/")])
        return await git("write-tree")

    async def diff(self, tree: str) -> tuple[bytes, list[str]]:
        """The patch from the base to a snapshot, and the names in it."""
        compare = ("diff-tree", "-r", "--no-renames", "--no-ext-diff", "--no-textconv")
        names = await self._git.names(*compare, "--name-only", "-z", self.base, tree)
        output = f"--output={self._patch}"
        await self._git(*compare, "--patch", "--binary", "--full-index", output, self.base, tree)
        if self._patch.stat().st_size > MAX_PATCH_BYTES:
            raise TreadleError(
                f"the changes are over {MAX_PATCH_BYTES // 1_000_000} MB: have the repository "
                "ignore what its builds make"
            )
        return self._patch.read_bytes(), names

    async def _fetch(self, repository: str, commit: str) -> None:
        bare = ("--quiet", "--bare", "--no-local", "--template=", "--origin=origin")
        await _Fetching(self._folder)("clone", *bare, "--", repository, str(self._own))
        git = _Fetching(self._folder, GIT_DIR=self._own)
        find = ("rev-parse", "--verify", "--quiet", "--end-of-options")
        base = await git.ask(*find, f"{commit}^{{commit}}")
        # A commit on no branch, such as a pull request's, has to be asked for.
        if not base and await git.ask("fetch", "--quiet", "--", repository, commit) is not None:
            base = await git.ask(*find, "FETCH_HEAD^{commit}")
        if not base:
            raise GitError(f"it has no commit {commit}")
        self.base = base
        # The sandbox can read these, and the URL may hold a token.
        await git("config", "--remove-section", "remote.origin")
        (self._own / "FETCH_HEAD").unlink(missing_ok=True)

    async def _update(self, removal: str, names: list[str]) -> None:
        if names:
            options = ("--add", "--replace", removal, "-z", "--stdin")
            await self._git("update-index", *options, input="\0".join(names) + "\0")

    def _is_file(self, name: str) -> bool:
        path = self.root / name
        try:
            mode = path.lstat().st_mode
        except OSError:
            return False
        through_link = os.path.realpath(path.parent) != str(path.parent)
        return (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not through_link
