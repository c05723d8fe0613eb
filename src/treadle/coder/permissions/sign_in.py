"""Commands that cannot work in the sandbox, mostly because they need the user's sign-in.

They are recognised before they run, so that they can ask to leave it without failing first.
"""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from treadle.coder.access import Access
from treadle.coder.access.protected import agent_settings
from treadle.coder.project import Workspace
from treadle.coder.sandbox.git.closed import share_out
from treadle.coder.sandbox.git.forecast import Forecast
from treadle.coder.sandbox.git.lines import MOVING
from treadle.coder.sandbox.git.repository import Repository, local_path
from treadle.guardrails.shell_parse import Command, Script
from treadle.programs import inside

#: What each program needs, and the first arguments with which it needs nothing.
_PROGRAMS = {
    "gh": "your GitHub sign-in",
    "glab": "your GitLab sign-in",
    "docker": "your Docker engine",
    "docker-compose": "your Docker engine",
    "podman": "your container engine",
}
_ONLY_PRINTS = ("--version", "-v", "--help", "-h", "help", "completion")
_TRANSFERS = ("push", "pull", "fetch", "clone", "ls-remote")
_MAKES_COMMITS = ("commit", "merge", "rebase", "cherry-pick", "revert", "am", "pull")
#: Options whose value is the next word: git's own, and then those of the transfers.
_VALUED = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_VALUED_IN_TRANSFERS = (
    r"-[bBojX]|--(branch|origin|depth|deepen|jobs|filter|push-option|reference|strategy(-option)?"
    r"|shallow-\w+|receive-pack|upload-pack|exec|config|template|separate-git-dir|refmap)"
)
_REPLACED_FOLDERS = ("/tmp", "/var/tmp", "/run")
CHANGES_A_CLOSED_FILE = (
    "which the sandbox hides or protects. Treadle cannot do that for it, as when the file needs a "
    "merge, or has uncommitted changes that git may then discard."
)


class GitCall:
    """One `git` command of a command line."""

    def __init__(self, command: Command, folder: Path | None, writable: list[str]) -> None:
        """`folder` is where it starts, or None if that cannot be told."""
        self.options: list[tuple[str, str]] = []  #: those before the subcommand, with values
        words = command.argv[1:]
        while words and words[0].startswith("-"):
            name, _, value = words.pop(0).partition("=")
            value = value or (words.pop(0) if name in _VALUED and words else "")
            self.options.append((name, value))
            if name == "-C" and folder:
                folder = _step(folder, value)
        self.subcommand = words[0] if words else ""
        self.arguments = words[1:]
        self.folder = folder
        self._writable = writable

    @cached_property
    def repository(self) -> Repository | None:
        """The work tree that it runs in, or its folder if that is in none."""
        if self.folder is None:
            return None
        above = (self.folder, *self.folder.parents)
        root = next((path for path in above if os.path.lexists(path / ".git")), self.folder)
        return Repository(str(root), self._writable) if root.is_dir() else None

    @cached_property
    def settings(self) -> list[tuple[str, str]]:
        """As git itself would see them, with conditional includes settled."""
        listing = self.repository.git("config", "--list", "-z") if self.repository else None
        rows = [os.fsdecode(row).partition("\n") for row in (listing or b"").split(b"\0") if row]
        rows += [value.partition("=") for name, value in self.options if name == "-c"]
        return [(_as_listed(key), value if given else "true") for key, given, value in rows]

    @property
    def operands(self) -> list[str]:
        """Its arguments, without options and their values."""
        pairs = zip(["", *self.arguments], self.arguments, strict=False)
        return [
            word
            for before, word in pairs
            if not word.startswith("-") and not re.fullmatch(_VALUED_IN_TRANSFERS, before)
        ]

    def values(self, key: str) -> list[str]:
        """Every value of the keys that match this regular expression."""
        return [value for name, value in self.settings if re.fullmatch(key, name)]

    def is_on(self, key: str) -> bool:
        """Whether a boolean setting is true."""
        return (self.values(key) or [""])[-1].lower() in ("true", "yes", "on", "1")

    def urls(self, added: dict[str, str]) -> list[str]:
        """Where it fetches from or pushes to. `added` has the remotes that the line itself adds."""
        operands = self.operands
        if self.subcommand == "submodule":
            return self._submodule_urls() if operands[:1] in (["update"], ["add"]) else []
        if self.subcommand == "remote" and operands[:1] in (["update"], ["prune"], ["show"]):
            names = operands[1:] or (self._remotes() if operands[0] == "update" else [])
        elif self.subcommand == "lfs" and operands[:1] in (["push"], ["pull"], ["fetch"]):
            names = operands[1:2] or [self._default_remote()]
        elif self.subcommand not in _TRANSFERS:
            names = []
        elif self.subcommand == "fetch" and "--all" in self.arguments:
            names = self._remotes()
        else:
            names = operands[:1] or [self._default_remote()]
        urls = []
        for name in names:
            key = rf"remote\.{re.escape(name)}\."
            own = self.values(f"{key}pushurl") if self.pushes else []
            urls += [added[name]] if name in added else own or self.values(f"{key}url") or [name]
        return list(map(self._rewritten, urls))

    @property
    def pushes(self) -> bool:
        """Whether it changes the other repository."""
        return self.subcommand == "push" or (self.subcommand, *self.operands[:1]) == ("lfs", "push")

    def signs(self) -> bool:
        """Whether it makes a signed commit or tag."""
        given = set(self.arguments)
        if self.subcommand == "tag":
            if given & {"-l", "--list", "-d", "--delete", "-v", "--no-sign"} or not self.operands:
                return False
            asked = any(re.fullmatch(r"-[af]*[su].*|--sign|--local-user.*", word) for word in given)
            return asked or self.is_on(r"tag\.gpgsign")
        if self.subcommand not in _MAKES_COMMITS or given & {"--no-gpg-sign", "--abort", "--quit"}:
            return False
        asked = any(re.fullmatch(r"-[aqs]*S\S*|--gpg-sign\S*", word) for word in given)
        return asked or ("--ff-only" not in given and self.is_on(r"commit\.gpgsign"))

    def _remotes(self) -> list[str]:
        keys = (re.fullmatch(r"remote\.(.+)\.url", key) for key, _ in self.settings)
        return list(dict.fromkeys(key[1] for key in keys if key))

    def _default_remote(self) -> str:
        head = (
            self.repository.git("symbolic-ref", "-q", "--short", "HEAD") if self.repository else b""
        )
        branch = rf"branch\.{re.escape(os.fsdecode(head or b'').strip())}\."
        keys = [f"{branch}pushremote", r"remote\.pushdefault"] if self.pushes else []
        named = (values[-1] for key in (*keys, f"{branch}remote") if (values := self.values(key)))
        remotes = self._remotes()
        return next(named, remotes[0] if len(remotes) == 1 else "origin")

    def _submodule_urls(self) -> list[str]:
        urls = self.operands[1:2]
        if self.operands[0] == "update" and self.repository:
            listing = self.repository.git(
                "config", "-z", "-f", ".gitmodules", "--get-regexp", "url$"
            )
            urls = [os.fsdecode(row).partition("\n")[2] for row in (listing or b"").split(b"\0")]
        origin = self.values(r"remote\.origin\.url")[-1:] or ["."]
        relative = ("./", "../")
        full = (f"{origin[0]}/{url}" if url.startswith(relative) else url for url in urls if url)
        return list(map(self._rewritten, full))

    def _rewritten(self, url: str) -> str:
        for ending in (".pushinsteadof", ".insteadof")[not self.pushes :]:
            matches = [
                (len(start), key.removeprefix("url.").removesuffix(ending))
                for key, start in self.settings
                if key.startswith("url.") and key.endswith(ending) and url.startswith(start)
            ]
            if matches:
                length, base = max(matches)
                return base + url[length:]
        return url


def commands_with_folders(script: Script, cwd: Path) -> Iterator[tuple[Command, Path | None]]:
    """Each command, with the folder that it runs in if the line's `cd`s run in order."""
    folder: Path | None = cwd
    for command in script.commands:
        yield command, folder
        if command.program in ("cd", "pushd", "popd") and folder:
            plain = len(command.words) == 2 and command.argv[1] != "-"
            folder = _step(folder, command.argv[1]) if plain else None


def why_it_must_leave(
    script: Script, workspace: Workspace, access: Access, *, private_tmp: bool
) -> str | None:
    """A sentence on the first command that cannot work in the sandbox, if any. It blocks."""
    writable = [str(path) for path in (workspace.root, *access.writable_folders)]
    if closed_file := _closed_file_in_the_way(script, workspace, access, writable, private_tmp):
        return closed_file
    added: dict[str, str] = {}
    for command, folder in commands_with_folders(script, workspace.cwd):
        program = command.program
        first, *rest = command.argv[1:] or ["help"]
        if program in _PROGRAMS and first not in _ONLY_PRINTS and "--help" not in rest:
            return f"{program} needs {_PROGRAMS[program]}."
        if program != "git":
            continue
        call = GitCall(command, folder, writable)
        if call.subcommand == "remote" and call.operands[:1] in (["add"], ["set-url"]):
            added |= dict(zip(call.operands[1:2], call.operands[2:3], strict=False))
        for url in call.urls(added):
            if need := _need_of(url, call, workspace, access, private_tmp):
                return f"git {call.subcommand} {need}."
        changes_a_tree = call.operands[:1] in (["add"], ["move"], ["remove"])
        for path in call.operands[1:2] if call.subcommand == "worktree" and changes_a_tree else ():
            real = _place(path, call, workspace)
            if real and not access.may_change(real, workspace):
                return f"git worktree changes {real}, outside the project."
            if real and private_tmp and call.operands[0] != "add":
                hidden = (p for p in access.unreadable_paths(workspace) if p.is_relative_to(real))
                if closed := next(hidden, None):
                    return _in_the_way(call, "delete or move", workspace.show(closed))
        if call.signs():
            return f"git {call.subcommand} needs your signing key."
    return None


def _closed_file_in_the_way(
    script: Script, workspace: Workspace, access: Access, writable: list[str], masks: bool
) -> str | None:
    """A sentence on the first git command that would half succeed. See `git/forecast.py`."""
    fetched = False
    for command, folder in commands_with_folders(script, workspace.cwd):
        call = GitCall(command, folder, writable)
        if command.program != "git":
            continue
        fetched |= call.subcommand in ("fetch", "remote")
        moves = re.fullmatch(f"{MOVING}|restore|sparse-checkout|clean", call.subcommand)
        repository = call.repository if moves else None
        if repository is None or not inside(repository.root, writable):
            continue
        hidden = access.unreadable_paths(workspace) if masks or sys.platform == "darwin" else []
        settings = agent_settings(workspace.root, workspace.cwd)
        read_only = access.protected_paths(workspace)
        if call.subcommand != "clean":  # git may move them to other versions, but not delete them
            read_only = [path for path in read_only if path not in settings]
        unseen, seen = (
            share_out(list(map(str, paths)), [repository])[repository.root]
            for paths in (hidden, read_only)
        )
        if not (unseen or seen):
            continue
        forecast = Forecast(repository, unseen, seen)
        action = call.subcommand
        if path := forecast.obstacle(action, call.arguments, str(call.folder), fetched=fetched):
            verb = "delete" if action == "clean" else "change"
            return _in_the_way(call, verb, workspace.show(Path(path)))
        if path := forecast.untracked_in_the_way(action, call.arguments):
            return (
                f"git {action} may meet the untracked {workspace.show(Path(path))}, and in the "
                "sandbox it would not stop for that."
            )
    return None


def _in_the_way(call: GitCall, verb: str, name: str) -> str:
    return f"git {call.subcommand} may have to {verb} {name}, {CHANGES_A_CLOSED_FILE}"


def _need_of(
    url: str, call: GitCall, workspace: Workspace, access: Access, private_tmp: bool
) -> str | None:
    if (path := local_path(url)) is not None:
        real = _place(path, call, workspace)
        if real is None or access.may_change(real, workspace) or not os.path.exists(real):
            return None
        if call.pushes:
            return f"changes {real}, a repository outside the project"
        shown = Repository(str(workspace.root), []).local_remotes()
        replaced = private_tmp and any(map(real.is_relative_to, _REPLACED_FOLDERS))
        hidden = replaced and not inside(str(real), [*shown, os.path.realpath(Path.home())])
        return f"reads {real}, which the sandbox does not show" if hidden else None
    if not url.startswith(("http://", "https://")):
        return "needs a direct connection" if url.startswith("git://") else "needs your SSH keys"
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and not parts.password and _has_sign_in(parts.hostname, call):
            return f"may need your sign-in for {parts.hostname}"
    return None


def _place(path: str, call: GitCall, workspace: Workspace) -> Path | None:
    """Where a path on git's command line leads, if that can be told."""
    if "$" in path or call.folder is None:
        return None
    return replace(workspace, cwd=call.folder).resolve(path)


def _has_sign_in(host: str, call: GitCall) -> bool:
    """Whether git would find credentials for the host. Most helpers cannot be asked quietly."""
    helpers: list[str] = []
    for key, value in call.settings:
        scope = re.fullmatch(r"credential\.(?:(.*)\.)?helper", key)
        if scope and (not scope[1] or "*" in scope[1] or host in scope[1]):
            helpers = [*helpers, value] if value else []
    if any(helper != "store" for helper in helpers):
        return True
    config_home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    stores = ["~/.git-credentials", f"{config_home}/git/credentials"] if helpers else []
    for name in ("~/.netrc", *stores):
        with contextlib.suppress(OSError):
            if host.encode() in Path(name).expanduser().read_bytes().lower():
                return True
    return False


def _step(folder: Path, name: str) -> Path | None:
    if re.search(r"[$`*?\0]", name):
        return None
    return Path(os.path.realpath(folder / os.path.expanduser(name)))


def _as_listed(key: str) -> str:
    """Only a subsection keeps its case."""
    parts = key.split(".")
    return ".".join([parts[0].lower(), *parts[1:-1], parts[-1].lower()])
