"""Whether a rule that lets a command leave the sandbox would run what a confined one had planted.

A program in a writable place is pinned by when it last changed, a time that no process can set.
The pin is renewed whenever the program is allowed to run outside.
"""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treadle.coder.access import Access
from treadle.coder.config.pins import pin_scripts
from treadle.coder.permissions.sign_in import GitCall, commands_with_folders
from treadle.coder.places import data_dir, project_key
from treadle.coder.project import Workspace
from treadle.coder.sandbox.git import rebase
from treadle.coder.sandbox.git.repository import local_path
from treadle.guardrails.shell_parse import Command, Script, Word
from treadle.storage import replace_file

FORMAT_VERSION = 1
MAX_PINS = 512
_MAX_LINKS = 40
#: What git, gh and docker look for on PATH.
_HELPER = r"ssh(-keygen)?|gpg2?|gpgsm|gh|git(-.*)?|docker(-.*)?|sh|bash"
_STARTS_HELPERS = ("git", "gh", "glab", "docker", "docker-compose", "podman")
_GIT_STATUS = Command(words=(Word("git"), Word("status")))
_NAMES_A_PROGRAM = r"--(rece|upl|exe|conf|templ).*"
_SHORT_FORMS = {"clone": ("-u", "-c"), "rebase": ("-x",), "ls-remote": ("-u",)}
_COMMIT_HOOKS = r".*commit.*|post-rewrite"
_HOOKS_OF = {
    "push": "pre-push",
    "commit": _COMMIT_HOOKS,
    "add": "post-index-change",
    "fetch": "pre-auto-gc",
    **dict.fromkeys(("tag", "ls-remote", "remote", "status", "log", "diff", "show"), ""),
}


class Programs:
    """What a command line would run that confined commands can change. Its methods block."""

    def __init__(self, script: Script, workspace: Workspace, access: Access, path: str) -> None:
        """`path` is the PATH that the command gets."""
        self._commands = list(commands_with_folders(script, workspace.cwd))
        self._workspace = workspace
        self._access = access
        self._path = path.split(os.pathsep)
        self._file = data_dir() / "pins" / f"{project_key(workspace.root)}.json"

    def never_covered(self) -> str | None:
        """Why no rule can cover the line, since it may run any of the project's code."""
        for command, folder in self._commands:
            if folder is None and command.program not in ("cd", "pushd", "popd"):
                return "It cannot be told in which folder it runs."
            git = _GIT_STATUS if command.program in ("gh", "glab") else command  # they run git
            if git.program == "git" and (why := self._git_doubt(git, folder)):
                return why
        return None

    def changed(self, *, began_ns: int, pinned: bool) -> str | None:
        """The first program that has changed since its pin, or without one since `began_ns`."""
        pins = self._load() if pinned else {}
        for path, stamp in self.stamps().items():
            if stamp != pins[path] if path in pins else stamp >= began_ns:
                return self._workspace.show(Path(path))
        return None

    def stamps(self) -> dict[str, int]:
        """When each of the programs last changed."""
        places = {p for command, folder in self._commands for p in self._places(command, folder)}
        return {place: _last_change(place) for place in sorted(places)}

    def pin(self, stamps: dict[str, int]) -> None:
        """Remember the programs as they are in `stamps`. If that fails, they only ask again."""
        with contextlib.suppress(OSError):
            if stamps and self._stored().get("version", FORMAT_VERSION) <= FORMAT_VERSION:
                pins = dict([*self._load().items(), *stamps.items()][-MAX_PINS:])
                self._file.parent.mkdir(parents=True, exist_ok=True)
                record = {"version": FORMAT_VERSION, "pins": pins}
                replace_file(self._file, json.dumps(record).encode())

    def _load(self) -> dict[str, int]:
        stored = self._stored()
        return stored.get("pins", {}) if stored.get("version") == FORMAT_VERSION else {}

    def _stored(self) -> dict[str, Any]:
        try:
            stored = json.loads(self._file.read_bytes())
        except (OSError, ValueError):
            return {}
        return stored if isinstance(stored, dict) else {}

    def _places(self, command: Command, folder: Path | None) -> Iterator[str]:
        if not command.words or folder is None:
            return
        named = [self._find(command.argv[0], folder)]
        if command.program in _STARTS_HELPERS:
            for entry in (folder / entry for entry in self._path):
                with contextlib.suppress(OSError):
                    names = os.listdir(entry) if self._is_writable(os.path.realpath(entry)) else ()
                    named += [str(entry / n) for n in names if re.fullmatch(_HELPER, n)]
        else:  # the script that an interpreter is given, or the Makefile
            entry_point = {"command": command.argv[0], "args": command.argv[1:3]}
            named += filter(os.path.lexists, pin_scripts(entry_point, self._workspace.root, folder))
        for program in named[:_MAX_LINKS]:
            named += [self._find(word, folder) for word in _interpreter_of(program)]
        for step in (step for program in filter(None, named) for step in _links(program)):
            if self._is_writable(step):
                yield _installation_of(step)

    def _find(self, name: str, folder: Path) -> str:
        if "/" in name:
            return str(folder / os.path.expanduser(name))
        search = os.pathsep.join(str(folder / entry) for entry in self._path)
        return shutil.which(name, path=search) or ""

    def _is_writable(self, path: str) -> bool:
        return self._access.may_change(Path(path), self._workspace)

    def _git_doubt(self, command: Command, folder: Path | None) -> str | None:
        root = self._workspace.root
        call = GitCall(command, folder, [str(root)])
        short = _SHORT_FORMS.get(call.subcommand, ())
        if any(name not in ("-C", "--no-pager", "-P") for name, _ in call.options) or any(
            re.fullmatch(_NAMES_A_PROGRAM, word) or word.startswith(short)
            for word in call.arguments
        ):
            return "Its options can make git run another program."
        if call.folder is None or call.repository is None:
            return "It cannot be told in which repository it runs."
        top = Path(call.repository.root)
        between = [path for path in (call.folder, *call.folder.parents) if path.is_relative_to(top)]
        posing = any(os.path.lexists(path / "HEAD") for path in between)
        foreign = top != root and os.path.lexists(top / ".git") and self._is_writable(str(top))
        if posing or foreign:
            return f"A command can have set up the repository in {call.folder}."
        if call.subcommand == "rebase" and rebase.runs_commands(call.repository.own):
            return "The unfinished rebase has exec lines."
        known = call.values(r"remote\..*\.(push)?url")
        for url in call.urls({}) if call.pushes else ():
            path = local_path(url)
            if (
                path
                and url not in known
                and self._is_writable(os.path.realpath(call.folder / path))
            ):
                return f"A command can have set up the repository in {path}."
        if hook := _first_hook(call):
            name = self._workspace.show(hook)
            return f"Git would run the hook {name}, which may run the project's code."
        return None


def _first_hook(call: GitCall) -> Path | None:
    assert call.repository is not None
    settings = dict(call.repository.settings())
    named = os.path.expanduser(settings.get("core.hookspath") or "")
    folder = Path(call.repository.root, named or f"{call.repository.common}/hooks")
    husky = folder.name == "_"  # it has a stub for every hook, which runs any in the folder above
    wanted = _HOOKS_OF.get(call.subcommand, r"[a-z-]+")
    with contextlib.suppress(OSError):
        for hook in sorted((folder.parent if husky else folder).iterdir()):
            runs = (
                re.fullmatch(f"{wanted}|reference-transaction", hook.name) and "." not in hook.name
            )
            if runs and hook.is_file() and (husky or os.access(hook, os.X_OK)):
                lines = hook.read_text(errors="replace").splitlines()
                if not all(re.fullmatch(r"#.*|(command -v git-|git )lfs .*|\s*", x) for x in lines):
                    return hook
    return None


def _interpreter_of(program: str) -> list[str]:
    """The programs on a script's first line."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(program):
            with open(program, "rb") as file:
                line = os.fsdecode(file.readline(512))
            return line[2:].split()[:3] if line.startswith("#!") else []
    return []


def _links(path: str) -> Iterator[str]:
    """Where a path is, and each place that its links lead through."""
    for _ in range(_MAX_LINKS):
        named = os.path.normpath(path)
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        yield from (named, path)
        if not os.path.islink(path):
            return
        path = os.path.join(os.path.dirname(path), os.readlink(path))


def _installation_of(program: str) -> str:
    """The folder of the packages that a program imports, if it is in one; else the program."""
    above, separator, _ = program.partition("/node_modules/")
    if separator:
        return f"{above}/node_modules"
    prefix = os.path.dirname(os.path.dirname(program))
    managed = any(os.path.exists(f"{prefix}/{name}") for name in ("pyvenv.cfg", "conda-meta"))
    return prefix if managed else program


def _last_change(path: str) -> int:
    paths = [path]
    for folder, subfolders, files in os.walk(path):
        paths += [f"{folder}/{name}" for name in (*subfolders, *files)]
    latest = 0
    for each in paths:
        with contextlib.suppress(OSError):
            latest = max(latest, os.lstat(each).st_ctime_ns)
    return latest
