"""Which instruction files apply to an agent, and in which order."""

import contextlib
import os
from functools import partial
from pathlib import Path

from treadle.coder.access import Access
from treadle.coder.config.claude.places import claude_dir, claude_project_dirs, managed_dir
from treadle.coder.frontmatter import DocumentError, memory_excerpt, read_text
from treadle.coder.instructions.loader import Check, Loader
from treadle.coder.link_check import link_refusal
from treadle.coder.markdown_files import markdown_files
from treadle.coder.places import config_dir, folders_down
from treadle.coder.project import Workspace
from treadle.coder.session import CodingSession

FOLDER_FILES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
LOCAL_FILE = "CLAUDE.local.md"
_OTHERS_FILES = (".cursorrules", ".github/copilot-instructions.md")
#: Other products' folders of rules, each with its files' ending and its key for globs.
_OTHERS_RULES = (
    (".cursor/rules", (".mdc", ".md"), "globs"),
    (".github/instructions", (".instructions.md",), "applyto"),
)


class Finder:
    """Fills loaders for the agent that works in `workspace`."""

    def __init__(self, session: CodingSession, workspace: Workspace) -> None:
        self._session = session
        self._workspace = workspace
        self._settings = session.settings
        overrides = session.settings.overrides
        self._sources = () if overrides.bare else overrides.sources

    def new_loader(self, already: set[Path] | None = None) -> Loader:
        """An empty one that knows what the settings exclude."""
        return Loader(already, self._settings.claude.claude_md_excludes)

    def at_start(self) -> Loader:
        """The files for the system prompt. Later ones take precedence."""
        loader = self.new_loader()
        workspace = self._workspace
        if "user" in self._sources:
            loader.add(Path.home() / ".codex/AGENTS.md", _unchecked)
            loader.add(claude_dir() / "CLAUDE.md", _unchecked)
            self._add_rules(loader, claude_dir() / "rules", workspace.root, _unchecked)
            loader.add(config_dir() / "AGENTS.md", _unchecked)
            self._add_memory(loader)
        for folder in reversed(self._session.project.root.parents):
            if folder != folder.parent:
                self.add_folder(loader, folder, folder)
        for folder in self.other_folders:
            self.add_folder(loader, folder, folder)
        before = len(loader.loaded) + len(loader.conditional)
        for folder in folders_down(workspace.root, workspace.cwd):
            self.add_folder(loader, folder, workspace.root)
        self._add_others(loader, used=len(loader.loaded) + len(loader.conditional) == before)
        managed = Loader()  # no setting can exclude it, and no other file can crowd it out
        managed.add(managed_dir() / "CLAUDE.md", _unchecked)
        managed.add_text(managed_dir() / "managed-settings.json", self._settings.claude.claude_md)
        loader.loaded += managed.loaded
        loader.problems += managed.problems
        return loader

    @property
    def other_folders(self) -> list[Path]:
        """Where the agent may work beside the project."""
        return [f for f in self._session.get(Access).writable_folders if f != self._workspace.root]

    def add_folder(self, loader: Loader, folder: Path, top: Path) -> None:
        """One folder's files. Without trust, links and imports stay in `top` or the project."""
        check = partial(self._refusal, top)
        if "project" in self._sources:
            for path in (folder / name for name in FOLDER_FILES):
                if path.parent != claude_dir():
                    loader.add(path, check)
            if folder / ".claude" != claude_dir():
                self._add_rules(loader, folder / ".claude/rules", folder, check)
        if "local" in self._sources:
            loader.add(folder / LOCAL_FILE, check)

    def _refusal(self, top: Path, real: Path) -> str | None:
        workspace = self._workspace
        if top == workspace.root or not real.is_relative_to(top):
            return link_refusal(self._session, workspace, real)
        with contextlib.suppress(OSError):
            # Anyone can put a file in a folder such as /tmp, above other people's projects.
            if real.stat().st_uid not in (0, os.getuid(), workspace.root.stat().st_uid):
                return "it lies outside the project, and belongs to another user"
        readable = self._session.get(Access).readable(real, workspace)
        return None if readable else "reading it is denied"

    def _add_rules(self, loader: Loader, top: Path, base: Path, check: Check) -> None:
        for _, path in markdown_files(top, loader.problems):
            loader.add_rule(path, base, check)

    def _add_others(self, loader: Loader, *, used: bool) -> None:
        """Cursor's and Copilot's files, which mostly repeat the others if there are any."""
        root = self._workspace.root
        check = partial(link_refusal, self._session, self._workspace)
        present = [
            name
            for name in (*_OTHERS_FILES, *(r[0] for r in _OTHERS_RULES))
            if (root / name).exists()
        ]
        if not present or "project" not in self._sources:
            return
        if not used:
            loader.remarks.append(
                f"Left out {', '.join(present)}: the project has other instructions."
            )
            return
        for name in _OTHERS_FILES:
            loader.add(root / name, check)
        for name, endings, key in _OTHERS_RULES:
            for _, path in markdown_files(root / name, loader.problems, endings):
                loader.add_rule(path, root, check, key)

    def _add_memory(self, loader: Loader) -> None:
        claude = self._settings.claude
        variables = os.environ | claude.variables
        if (
            not claude.auto_memory_enabled
            or variables.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY") == "1"
        ):
            return
        folders = [each / "memory" for each in claude_project_dirs(self._session.project.root)]
        if claude.auto_memory_directory:
            folders = [Path(os.path.expanduser(claude.auto_memory_directory))]
        for path in (folder / "MEMORY.md" for folder in folders):
            if path.exists() and self._session.get(Access).readable(
                path.resolve(), self._workspace
            ):
                try:
                    notes = memory_excerpt(read_text(path))
                except DocumentError as error:
                    loader.problems.append(f"Skipped {path}: {error}.")
                else:
                    loader.add_text(path, notes and f"Notes from earlier work here:\n{notes}")


def _unchecked(path: Path) -> None:
    """The user's own files may lead anywhere."""
