"""What the front matter of a project's skills and agents asks for, which needs trust too."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from treadle.coder.config.claude.schema import Plugin
from treadle.coder.config.layer import Layer
from treadle.coder.config.pins import pin_scripts
from treadle.coder.config.proposals import Proposal
from treadle.coder.frontmatter import Document, DocumentError, read_document
from treadle.coder.markdown_files import markdown_files, skill_files

#: The folders of a project that hold skills, commands and agents, lowest first.
PROJECT_FOLDERS = (".agents", ".claude", ".treadle")


def front_matter_proposals(root: Path, bases: Sequence[Path]) -> Iterator[Proposal]:
    """For the skills, commands and agents in `bases`, such as a project's `.claude`."""
    for base in filter(Path.is_dir, bases):
        yield from _proposals(root, [base / "skills"], [base / "commands"], [base / "agents"])


def plugin_proposals(layer: Layer, plugin: Plugin, root: Path) -> Iterator[Proposal]:
    """For a plugin that only the project asks for, and for its skills."""
    asked = {
        "hooks": layer.hooks,
        "servers": layer.servers,
        "language_servers": plugin.language_servers,
        "programs": sorted(os.listdir(plugin.programs)) if plugin.programs else [],
    }
    pins = pin_scripts(asked, root, root, {"CLAUDE_PLUGIN_ROOT": plugin.root})
    yield Proposal("plugin", plugin.id, layer.origin, asked, pins)
    yield from _proposals(root, plugin.skills, plugin.commands, [])


def _proposals(
    root: Path, skills: list[Path], commands: list[Path], agents: list[Path]
) -> Iterator[Proposal]:
    for tops, finder in (
        (skills, skill_files),
        (commands, markdown_files),
        (agents, markdown_files),
    ):
        for _, path in (found for top in tops for found in finder(top, [])):
            with contextlib.suppress(DocumentError):  # loading it says what is wrong
                if proposal := front_matter_proposal(
                    root, path, read_document(path), tops is agents
                ):
                    yield proposal


def front_matter_proposal(
    root: Path, path: Path, document: Document, is_agent: bool
) -> Proposal | None:
    """What one file would run or allow, if anything. Raises `DocumentError`."""
    asked: dict[str, Any] = {"hooks": document.hooks()}
    if is_agent:
        asked["servers"] = inline_servers(document)
    else:
        asked["allow"] = document.words("allowed-tools")
    if not (asked := {key: value for key, value in asked.items() if value}):
        return None
    owner = next((each.parent for each in path.parents if each.name in PROJECT_FOLDERS), root)
    plugin = next((each for each in path.parents if (each / ".claude-plugin").exists()), root)
    folders = {"CLAUDE_SKILL_DIR": path.parent, "CLAUDE_PLUGIN_ROOT": plugin}
    pins = pin_scripts(asked, root, owner, folders)
    return Proposal("front_matter", "", str(path), asked, pins)


def inline_servers(document: Document) -> dict[str, Any]:
    """The MCP servers that an agent defines itself, as against those that it only names."""
    written = document.data("mcpservers") or []
    listed = written if isinstance(written, list) else [written]
    entries = (pair for item in listed if isinstance(item, dict) for pair in item.items())
    return {name: entry for name, entry in entries if isinstance(entry, dict)}
