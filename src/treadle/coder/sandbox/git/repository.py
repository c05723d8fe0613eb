"""A repository as Treadle sees it from outside the sandbox, where commands can have changed it."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from treadle.coder.access import git_config
from treadle.coder.access.protected import (
    OF_A_GIT_FOLDER,
    git_folders,
    is_git_folder,
    submodule_folders,
)
from treadle.coder.sandbox.plain_files import read_plain
from treadle.programs import INERT_GIT, find_program

GIT_SECONDS = 60
#: The settings that hold a remote's URL, or can.
URL_KEY = r"(remote|submodule)\..+\.(push)?url|branch\..+\.(push)?remote|remote\.pushdefault"
#: Git still takes a remote that the settings lack from a file in one of these folders.
_OLD_STYLE_REMOTES = ("remotes", "branches")
#: What Treadle's git gets of a repository: its content, its format, and settings that run nothing.
_CONTENT = ("objects", "refs", "packed-refs", "reftable", "logs", "info", "shallow", "worktrees")
_FORMAT = ("core.repositoryformatversion", "extensions.objectformat", "extensions.refstorage")
_NEEDED = (
    r"core\.(filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|safecrlf|trustctime"
    r"|checkstat|sparsecheckout(cone)?|splitindex|sharedrepository|excludesfile|attributesfile)"
    r"|(index|sparse|feature)\.\w+|branch\..+\.(merge|remote)|remote\..+\.fetch"
)
_GITLINK = b"160000 "
_GITLINK_MODE = (0o160000).to_bytes(4)
#: Files that a command can write must not make history seem other than it is.
_TRUE_HISTORY = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_GRAFT_FILE": os.devnull}


def local_path(url: str) -> str | None:
    """The path that a remote's URL stands for, if it is one on this machine."""
    if url.startswith("file://"):
        return unquote(url.removeprefix("file://")).replace("\0", "")
    return None if ":" in url.partition("/")[0] else os.path.expanduser(url)


class Repository:
    """A work tree with its git folders, which are fixed when this is made."""

    def __init__(self, root: str, writable: list[str]) -> None:
        self.root = root
        self.own, self.common = map(str, git_folders(Path(root)))
        self._writable = [root, *writable]
        self._gitlinks: tuple[object, list[str]] = (None, [])
        self._submodules: dict[str, Repository] = {}

    @property
    def index_stamp(self) -> object:
        """It changes whenever the index does. None if there is no index."""
        try:
            status = os.stat(f"{self.own}/index")
        except OSError:
            return None
        return (status.st_ino, status.st_size, status.st_ctime_ns)

    def settings(self) -> git_config.Entries:
        """Its whole configuration, with the user's."""
        return [entry for _, entry in git_config.in_force(self.root, self.own, self.common)]

    def git(self, *arguments: str, stdin: bytes = b"") -> bytes | None:
        """The output of a git command that can start no other program. None if it fails."""
        if (program := find_program("git", self._writable)) is None:
            return None
        if os.path.exists(index := f"{self.own}/index") and not os.path.isfile(index):
            return None  # a pipe, on which git would wait
        environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
        environment |= {k: v for k, v in os.environ.items() if k.startswith("GIT_CONFIG")}
        environment |= {"GIT_DIR": self.own, "GIT_COMMON_DIR": self.common, **_TRUE_HISTORY}
        environment |= {"GIT_WORK_TREE": self.root, "GIT_LITERAL_PATHSPECS": "1"}
        with (
            contextlib.suppress(OSError, subprocess.SubprocessError),
            contextlib.ExitStack() as stack,
        ):
            settings = list(INERT_GIT.items())
            if arguments[0] != "config":  # which only shows the settings
                own = git_config.local(self.root, self.own, self.common)
                environment["GIT_COMMON_DIR"] = stack.enter_context(self._stand_in(own))
                settings += self._overrides(own)
            return subprocess.run(
                [program, *arguments],
                input=stdin,
                capture_output=True,
                cwd=self.root,
                env=environment | git_config.as_variables(settings, environment),
                timeout=GIT_SECONDS,
                check=True,
            ).stdout
        return None

    def indexed(self, option: str, paths: Iterable[str] = ()) -> list[tuple[bytes, str]]:
        """The index's entries at or below these paths: what `option` shows, and the full path."""
        separator = b" " if option == "-v" else b"\t"
        rows = (self.git("ls-files", "-z", option, "--", *paths) or b"").split(b"\0")
        pairs = (row.partition(separator) for row in rows if row)
        return [(facts, f"{self.root}/{os.fsdecode(name)}") for facts, _, name in pairs]

    def with_submodules(self) -> list["Repository"]:
        """Itself, and each checked-out repository that `git status` here would enter."""
        found = [self]
        seen = {self.root}  # a link can lead round in a circle
        for repository in found:
            for submodule in repository._checked_out():
                if (place := os.path.realpath(submodule.root)) not in seen:
                    seen.add(place)
                    found.append(submodule)
        return found

    def ways_in(self) -> list[str]:
        """The paths at which a change can make `git status` here enter another repository."""
        self._checked_out()
        pointers = (f"{path}/.git" for path in self._gitlinks[1])
        return [f"{self.own}/index", f"{self.own}/HEAD", *pointers]

    def ways_to_remotes(self) -> list[str]:
        """The paths at which a change can give it another remote on this machine."""
        signs = [f"{place}/{name}" for place in self._remote_places() for name in ("HEAD", ".git")]
        return [*signs, *(f"{self.common}/{name}" for name in _OLD_STYLE_REMOTES)]

    def remote_folders(self) -> list[str]:
        """The git folders of its remotes on this machine, whose hooks a push runs."""
        places = self.local_remotes()
        folders = [*places, *(str(f) for place in places for f in git_folders(Path(place)))]
        return [folder for folder in dict.fromkeys(folders) if os.path.lexists(f"{folder}/HEAD")]

    def reached_folders(self) -> list[str]:
        """The other git folders whose hooks or settings the user's git here may come to use."""
        found = [str(folder) for folder in submodule_folders(Path(self.common))]
        found += map(str, submodule_folders(Path(self.own)) if self.own != self.common else ())
        with contextlib.suppress(OSError):
            linked = f"{self.common}/worktrees"
            found += [f"{linked}/{name}" for name in os.listdir(linked)]
        for repository in self.with_submodules()[1:]:
            found += [repository.own, repository.common]
        found += self.remote_folders()
        # With its `.git` spoilt, git would take the work tree itself for the repository.
        if is_git_folder([n for n in OF_A_GIT_FOLDER if os.path.lexists(f"{self.root}/{n}")]):
            found.append(self.root)
        real = dict.fromkeys(os.path.realpath(f) for f in found if os.path.lexists(f"{f}/HEAD"))
        return [folder for folder in real if folder not in (self.own, self.common)]

    def local_remotes(self) -> list[str]:
        """The repositories on this machine that its settings name."""
        return [
            place
            for place in self._remote_places()
            if os.path.lexists(f"{place}/HEAD") or os.path.lexists(f"{place}/.git")
        ]

    def _overrides(self, own: git_config.Entries) -> list[tuple[str, str]]:
        """Those of its `own` settings that git needs, and an end to the user's filters."""
        needed = [(k, "true" if v is None else v) for k, v in own if re.fullmatch(_NEEDED, k)]
        filters = (key for key, _ in self.settings() if key.startswith("filter."))
        return needed + [(key, "false" if key.endswith(".required") else "") for key in filters]

    @contextlib.contextmanager
    def _stand_in(self, settings: git_config.Entries) -> Iterator[str]:
        """A git folder with its content and its format, but none of its configuration.

        A job could change that file between Treadle's reading it and git's.
        """
        import tempfile  # which the warden would else always pay for

        with tempfile.TemporaryDirectory(prefix="treadle-git-") as folder:
            for name in _CONTENT:
                os.symlink(f"{self.common}/{name}", f"{folder}/{name}")
            with open(f"{folder}/config", "w") as file:
                for key, value in settings:
                    if key in _FORMAT and re.fullmatch(r"\w+", value or "", re.ASCII):
                        file.write("[{}]\n{} = {}\n".format(*key.split("."), value))
            yield folder

    def _remote_places(self) -> list[str]:
        """Where git would look for them, whether or not they exist."""
        urls = [value for key, value in self.settings() if value and re.fullmatch(URL_KEY, key)]
        for folder in (f"{self.common}/{name}" for name in _OLD_STYLE_REMOTES):
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    text = os.fsdecode(git_config.read_file(f"{folder}/{name}") or b"")
                    lines = [line.removeprefix("URL:").strip() for line in text.split("\n")]
                    urls += [*lines, *(line.partition("#")[0] for line in lines)]
        paths = (os.path.join(self.root, path) for path in map(local_path, urls) if path)
        places = (place for path in paths for place in (path, f"{path}.git") if "\0" not in path)
        return list(dict.fromkeys(map(os.path.realpath, places)))

    def _checked_out(self) -> list["Repository"]:
        if self._gitlinks[0] != (stamp := self.index_stamp):
            rows = self.indexed("-s") if self._may_have_gitlinks() else []
            self._gitlinks = (stamp, [path for facts, path in rows if facts.startswith(_GITLINK)])
        present = [path for path in self._gitlinks[1] if os.path.lexists(f"{path}/.git")]
        for path in present:
            known = self._submodules.get(path)
            if known is None or known.own != str(git_folders(Path(path))[0]):
                self._submodules[path] = Repository(path, self._writable)
        return [self._submodules[path] for path in present]

    def _may_have_gitlinks(self) -> bool:
        """Reading the index is far quicker than starting git, and a false alarm costs only that."""
        with contextlib.suppress(OSError):
            if any(name.startswith("sharedindex.") for name in os.listdir(self.own)):
                return True
            if os.path.isfile(index := f"{self.own}/index"):
                content = read_plain(index)
                return content is None or _GITLINK_MODE in content
        return False
