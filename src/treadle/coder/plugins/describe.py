"""What a plugin holds and what it would run, for the person who is asked to install it."""

import os
from collections.abc import Iterator

from treadle.coder.config import Plugin, Settings
from treadle.coder.config.claude.installs import read_registry
from treadle.coder.config.proposals import describe_handler, describe_hooks
from treadle.coder.frontmatter import DocumentError, read_document
from treadle.coder.markdown_files import markdown_files, skill_files
from treadle.coder.skills.expand import inline_commands
from treadle.llm.text import escape_controls


def describe_plugin(plugin: Plugin) -> str:
    """All of it, with nothing cut and control characters spelled out."""
    lines = (line.replace(str(plugin.root), "${CLAUDE_PLUGIN_ROOT}") for line in _lines(plugin))
    return "\n".join(escape_controls(f"  {line}").replace("\n", "\\n") for line in lines)


def list_plugins(settings: Settings) -> str:
    """The plugins that are on, each with its version and folder, then why the others are off."""
    installs = read_registry().plugins
    lines = []
    for plugin in settings.plugins:
        commit = installs[plugin.id].commit[:12] if plugin.id in installs else ""
        version = " ".join(filter(None, [plugin.id, plugin.version, commit]))
        lines.append(f"{version} ({plugin.root})")
        lines += (f"  Problem: {problem}" for problem in plugin.problems)
        if plugin.unhonoured:
            lines.append(f"  Not used: {', '.join(plugin.unhonoured)}")
    lines += (f"{plugin_id} is off: {why}" for plugin_id, why in settings.plugins_off.items())
    return "\n".join(lines) or "No plugins are installed."


def _lines(plugin: Plugin) -> Iterator[str]:
    problems = list(plugin.problems)
    found = {
        "skills": [each for top in plugin.skills for each in skill_files(top, problems)],
        "commands": [each for top in plugin.commands for each in markdown_files(top, problems)],
        "agents": [each for top in plugin.agents for each in markdown_files(top, problems)],
    }
    yield from (f"{kind}: {', '.join(n for n, _ in each)}" for kind, each in found.items() if each)
    yield from describe_hooks(plugin.hooks)
    for kind, servers in (("MCP", plugin.servers), ("language", plugin.language_servers)):
        yield from (f"{kind} server {name}: {describe_handler(s)}" for name, s in servers.items())
    if plugin.programs:
        yield f"programs for PATH: {', '.join(sorted(os.listdir(plugin.programs)))}"
    for name, path in found["skills"] + found["commands"]:
        try:
            document = read_document(path)
            yield from (f"/{name} sets a {line}" for line in describe_hooks(document.hooks()))
        except DocumentError as error:
            problems.append(f"{name}: {error}")
            continue
        if allowed := document.words("allowed-tools"):
            yield f"/{name} allows: {', '.join(allowed)}"
        yield from (f"/{name} runs: {command}" for command in inline_commands(document.body))
    if plugin.unhonoured:
        yield f"not used by Treadle: {', '.join(plugin.unhonoured)}"
    yield from (f"problem: {problem}" for problem in problems)
