"""Where skills, commands and agents are looked for, and how far their front matter is trusted."""

from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from treadle.coder.access import Access
from treadle.coder.config import Declared, Plugin
from treadle.coder.config.claude.front_matter import PROJECT_FOLDERS, front_matter_proposal
from treadle.coder.config.claude.places import claude_dir, managed_dir
from treadle.coder.frontmatter import Document, DocumentError, read_document
from treadle.coder.link_check import link_refusal
from treadle.coder.places import config_dir, folders_down
from treadle.coder.session import CodingSession

Kind = Literal["skills", "commands", "agents", "output-styles"]


class Source(Struct, frozen=True):
    """A folder of one kind of file, or a single file that a plugin names."""

    path: Path
    shared: bool = False  # it comes with the project
    plugin: Plugin | None = None
    managed: bool = False  # it is the administrator's

    def prefixed(self, name: str) -> str:
        """The name under which something from here is known."""
        return f"{self.plugin.name}:{name}" if self.plugin else name

    def read(self, path: Path, session: CodingSession) -> Document:
        """One of its files. Raises `DocumentError`, also for a link that may not be followed."""
        real = path.resolve()
        if (self.plugin or self.shared) and not session.get(Access).readable(
            real, session.workspace
        ):
            raise DocumentError("reading it is denied")
        leaves = not real.is_relative_to(self.plugin.root if self.plugin else self.path)
        if self.shared and leaves and (reason := link_refusal(session, session.workspace, real)):
            raise DocumentError(reason)
        return read_document(path)

    def declare(
        self, path: Path, document: Document, session: CodingSession, *, is_agent: bool
    ) -> Declared:
        """What a file's front matter runs or allows, under `hooks`, `servers` and `allow`.

        If the agent could have written the file, it is `trusted` only as the user last saw it.
        """
        root = session.project.root
        worktree = session.workspace.root
        in_worktree = worktree != root and path.is_relative_to(worktree)
        # A worktree's file is trusted as far as it, and its scripts, match the checkout's.
        original = root / path.relative_to(worktree) if in_worktree else path
        proposal = front_matter_proposal(root, original, document, is_agent)
        asked: dict[str, Any] = proposal.value if proposal else {}
        in_reach = self.shared or (not self.plugin and path.is_relative_to(root))
        if proposal is None or not in_reach:
            return Declared(asked, str(path), {}, True, self.managed, self.plugin)
        trusted = session.settings.agreed.get(proposal.key) == proposal.digest
        pins = proposal.pins
        if in_worktree:
            pins = pins | {str(worktree / Path(p).relative_to(root)): pins[p] for p in pins}
        return Declared(asked, str(path), pins, True, False, self.plugin, trusted)


def sources_of(kind: Kind, session: CodingSession) -> list[Source]:
    """Lowest first: plugins', personal ones, the project's, and the administrator's."""
    settings = session.settings
    found = [
        Source(path, plugin.shared, plugin)
        for plugin in settings.plugins
        for path in getattr(plugin, kind.replace("-", "_"))
    ]
    locked = settings.claude.only_plugins_give("skills" if kind == "commands" else kind)
    if not settings.overrides.bare and not (locked and kind != "output-styles"):
        wanted = settings.overrides.sources
        personal = [Path.home() / ".agents"] if kind in ("skills", "commands") else []
        personal += [claude_dir(), config_dir()] if "user" in wanted else [config_dir()]
        found += (Source(base / kind) for base in personal)
        workspace = session.workspace
        folders = [
            *session.get(Access).writable_folders,
            *folders_down(workspace.root, workspace.cwd),
        ]
        for folder in folders if "project" in wanted else ():
            found += (
                each for each in project_sources(kind, folder) if each.path.parent not in personal
            )
    return [*found, Source(managed_dir() / ".claude" / kind, managed=True)]


def project_sources(kind: Kind, folder: Path) -> list[Source]:
    """Those in one folder of a project."""
    names = PROJECT_FOLDERS if kind in ("skills", "commands") else PROJECT_FOLDERS[1:]
    return [Source(folder / name / kind, shared=True) for name in names]
