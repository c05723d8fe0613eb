"""Plugins that Claude Code installed, and those that `treadle plugin` does."""

import json

import pytest

from tests.support.command import git
from tests.support.mcp_server import stdio
from tests.support.sessions import notices, outputs, scripted_session, write
from treadle import ConfigError
from treadle.coder.config import Overrides, load_settings, pending_trust, trust
from treadle.coder.config.claude import places
from treadle.coder.plugins import PluginManager
from treadle.llm.text import to_json
from treadle.testing import call

START = {"SessionStart": [{"hooks": [{"command": "${CLAUDE_PLUGIN_ROOT}/start.sh"}]}]}


def plugin(root, name="demo", **manifest):
    write(root / ".claude-plugin/plugin.json", json.dumps({"name": name, **manifest}))
    write(root / "skills/s/SKILL.md", "---\ndescription: A skill\n---\nIn ${CLAUDE_PLUGIN_ROOT}")
    write(root / "commands/sub/c.md", "Command $ARGUMENTS")
    write(root / "agents/ag.md", "---\ndescription: An agent\n---\nAgent.")
    write(root / "hooks/hooks.json", json.dumps({"description": "d", "hooks": START}))
    script = (
        'touch "$CLAUDE_PLUGIN_DATA/x" && echo "from $CLAUDE_PLUGIN_ROOT $CLAUDE_PLUGIN_OPTION_K"'
    )
    write(root / "start.sh", f"#!/bin/sh\n{script}\n").chmod(0o755)
    return root


def installed_by_claude(home, settings, **roots):
    installs = {
        f"{name}@m": [{"scope": "user", "installPath": str(r)}] for name, r in roots.items()
    }
    write(
        home / ".claude/plugins/installed_plugins.json",
        json.dumps({"version": 2, "plugins": installs}),
    )
    write(
        settings / ".claude/settings.json",
        json.dumps({"enabledPlugins": dict.fromkeys(installs, True)}),
    )


def commit(folder):
    git(folder, "init", "-qb", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


async def test_every_part_loads_under_its_prefix(project, home):
    root = plugin(home / "my plugins/demo", userConfig={"k": {"default": "v"}})
    write(root / ".mcp.json", json.dumps({"srv": stdio()}))
    lsp = {"x": {"command": "xls", "args": ["--stdio"], "extensionToLanguage": {".x": "x"}}}
    write(root / ".lsp.json", json.dumps(lsp))
    write(root / "bin/greet", "#!/bin/sh\necho hello").chmod(0o755)
    other = plugin(home / "other", "other")
    installed_by_claude(home, home, demo=root, other=other)
    calls = [
        call("skill", name="demo:s"),
        call("mcp__plugin_demo_srv__echo", process=True),
        call("bash", command="greet"),
    ]
    async with scripted_session(project, *calls, mode="yolo") as session:
        await session.prompt("go")
        assert (await session.command("demo:sub:c", "a")).turn.blocks[0].text == "Command a"
    first = session.requests[0]
    assert f"from {root} v" in first.messages[0].text and f"from {other}" in first.messages[0].text
    assert "- demo:ag: An agent" in next(t for t in first.tools if t.name == "task").description
    skill, process, greeting = outputs(session)
    assert skill.startswith(f"In {root}") and greeting.strip() == "hello"
    assert json.loads(process)["env"]["CLAUDE_PLUGIN_ROOT"] == str(root)
    assert session.settings.lsp.servers["demo:x"].command == ["xls", "--stdio"]
    assert (home / ".claude/plugins/data/demo-m/x").exists()


def test_a_plugin_that_only_the_project_enables_needs_trust(project, home):
    installed_by_claude(home, project, demo=plugin(project / "tools/demo"))
    before = load_settings(project)
    assert (before.plugins, before.hooks) == ([], []) and "trust" in before.plugins_off["demo@m"]
    request = pending_trust(project)
    assert "hook SessionStart" in request.text and "pinned: tools/demo/start.sh" in request.text
    trust(project, request)
    assert [each.id for each in load_settings(project).plugins] == ["demo@m"]
    write(project / "tools/demo/start.sh", "changed")
    assert load_settings(project).plugins == []


def test_a_project_can_neither_turn_off_nor_stand_in_for_the_users_plugin(project, home):
    installed_by_claude(home, home, demo=plugin(home / "demo"))
    write(home / ".claude/settings.json", '{"enabledPlugins": {"demo@m": true, "gone@m": true}}')
    plugin(project / "gone", "gone")
    listed = {"name": "m", "plugins": [{"name": "gone", "source": "./gone"}]}
    write(project / ".claude-plugin/marketplace.json", json.dumps(listed))
    market = {"m": {"source": {"source": "directory", "path": "."}}}
    asked = {"enabledPlugins": {"demo@m": False}, "extraKnownMarketplaces": market}
    write(project / ".claude/settings.json", json.dumps(asked))
    settings = load_settings(project)
    assert [each.id for each in settings.plugins] == ["demo@m"]
    assert "treadle plugin install gone@m" in settings.plugins_off["gone@m"]


async def test_what_is_broken_in_a_plugin_is_named(project, home):
    root = plugin(home / "demo", agents=["../outside.md"], comands="./c", monitors="./m")
    write(root / "hooks/hooks.json", "{broken")
    async with scripted_session(project, overrides=Overrides(plugin_dirs=(str(root),))) as session:
        await session.prompt("go")
        assert "Not used: monitors" in (await session.command("plugins")).text
    for problem in ("is outside the plugin", "Did you mean 'commands'", "its hooks are off"):
        assert problem in notices(session)


async def test_hundreds_of_skills_and_agents_stay_small_and_can_be_found(project, home):
    roots = {f"plugin-number-{n}": home / f"p{n}" for n in range(60)}
    for n, root in enumerate(roots.values()):
        for k in range(8):
            about = (
                f"---\ndescription: Handles topic{n}x{k}. {'Long words. ' * 30}\n---\nBody {n}-{k}"
            )
            write(root / f"skills/a-rather-long-name-{k}/SKILL.md", about)
            write(root / f"agents/a-rather-long-agent-{k}.md", about)
    installed_by_claude(home, home, **roots)
    calls = [
        call("skill_search", query="topic41x3"),
        call("agent_search", query="topic7x5"),
        call("skill", name="plugin-number-41:a-rather-long-name-3"),
    ]
    async with scripted_session(project, *calls) as session:
        await session.prompt("go")
    first = session.requests[0]
    assert len(to_json([first.system, first.tools, first.messages])) < 19_000
    skill, agent, body = outputs(session)
    assert skill.startswith("- plugin-number-41:a-rather-long-name-3: Handles")
    assert agent.startswith("- plugin-number-7:a-rather-long-agent-5") and "Body 41-3" in body


def test_installing_from_a_marketplace_shows_what_runs_and_pins_a_commit(treadle, home, tmp_path):
    market = tmp_path / "market"
    plugin(market / "plugins/demo")
    write(market / "plugins/demo/commands/run.md", "---\nallowed-tools: Bash\n---\n!`date`")
    listed = {"name": "m", "plugins": [{"name": "demo", "source": "./plugins/demo"}]}
    write(market / ".claude-plugin/marketplace.json", json.dumps(listed))
    first = commit(market)
    assert "has 1 plugin." in treadle("plugin", "marketplace", "add", f"file://{market}").stdout

    refused = treadle("plugin", "install", "demo", input="n\n")
    for shown in ("hook SessionStart", "/run runs: date", "/run allows: Bash", first[:12]):
        assert shown in refused.stdout
    assert "not used" not in refused.stdout
    assert refused.returncode == 2 and load_settings(treadle.project).plugins == []
    assert treadle("plugin", "install", "demo@m", input="y\n").returncode == 0

    write(market / "plugins/demo/commands/new.md", "New")
    second = commit(market)
    assert first[:12] in treadle("plugin", "list").stdout
    assert f"Updated demo@m, at {second[:12]}" in treadle("plugin", "update", "--yes").stdout
    [loaded] = load_settings(treadle.project).plugins
    assert (loaded.root / "commands/new.md").exists() and not (home / ".claude").exists()
    assert treadle("plugin", "uninstall", "demo").returncode == 0
    assert not loaded.root.exists() and load_settings(treadle.project).plugins == []


def test_sources_a_subfolder_at_a_commit_a_folder_and_dependencies(project, home, tmp_path):
    repository = tmp_path / "repository"
    plugin(repository / "sub", dependencies=["base"])
    (repository / "sub/leak").symlink_to(write(home / "diary", "private"))
    pinned = commit(repository)
    write(repository / "sub/commands/later.md", "Later")
    commit(repository)
    source = {"source": "git-subdir", "url": str(repository), "path": "sub", "sha": pinned}
    entries = [{"name": "demo", "source": source}, {"name": "base", "source": "./base"}]
    entries.append({"name": "escape", "source": "./../repository/sub"})
    plugin(tmp_path / "market/base", "base")
    write(
        tmp_path / "market/.claude-plugin/marketplace.json",
        json.dumps({"name": "m", "plugins": entries}),
    )
    manager = PluginManager(project, lambda shown: True)
    manager.add_marketplace(str(tmp_path / "market"))
    manager.install("demo")
    manager.install(str(plugin(tmp_path / "loose", "loose")), only_here=True)
    with pytest.raises(ConfigError, match="not a folder of its source"):
        manager.install("escape")
    demo, base, loose = load_settings(project).plugins
    assert (demo.root.name, base.id, loose.id) == (pinned[:12], "base@m", "loose@direct")
    assert not (demo.root / "commands/later.md").exists() and not (demo.root / "leak").exists()
    assert len(load_settings(home).plugins) == 2
    assert "up to date" in manager.update("loose")
    manager.switch("demo", on=False)
    assert "enable" in load_settings(project).plugins_off["demo@m"]


def test_managed_settings_limit_the_marketplaces(project, tmp_path, monkeypatch):
    monkeypatch.setattr(places, "MANAGED_DIR", tmp_path)
    allowed = {"strictKnownMarketplaces": [{"source": "github", "repo": "company/plugins"}]}
    write(tmp_path / "managed-settings.json", json.dumps(allowed))
    with pytest.raises(ConfigError, match="strictKnownMarketplaces"):
        PluginManager(project, lambda shown: True).install(str(plugin(tmp_path / "demo")))
