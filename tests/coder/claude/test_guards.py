"""Whatever restricts in Claude Code's files restricts in Treadle."""

import asyncio
import json
import os

import pytest

from tests.support.command import git
from tests.support.mcp_server import stdio
from tests.support.model_server import Failure, ModelServer
from tests.support.sessions import notices, outputs, scripted_session, write
from treadle import ConfigError
from treadle.coder import Project, open_session
from treadle.coder.config import Overrides, load_settings, pending_trust, trust
from treadle.coder.config.claude import places
from treadle.coder.config.claude.policy import url_matches
from treadle.testing import call

TOUCH = call("bash", command="touch made")
GUARD = """hooks:
  PreToolUse:
    - matcher: Bash
      hooks:
        - type: command
          command: "echo not here >&2; exit 2"
"""
BLOCKS = {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 2"}]}]}


@pytest.fixture
def personal(home):
    return lambda **keys: write(home / ".claude/settings.json", json.dumps(keys))


@pytest.fixture
def shared(project):
    return lambda **keys: write(project / ".claude/settings.json", json.dumps(keys))


@pytest.fixture
def managed(tmp_path, monkeypatch):
    monkeypatch.setattr(places, "MANAGED_DIR", tmp_path / "managed")
    return lambda **keys: write(tmp_path / "managed/managed-settings.json", json.dumps(keys))


async def play(project, *turns, **options):
    async with scripted_session(project, *turns, **options) as session:
        session.result = await session.prompt("go")
    return session


def ends(session):
    return [event for event in session.heard if event.type == "tool_end"]


@pytest.mark.parametrize("whose", ["personal", "trusted", "untrusted"])
@pytest.mark.parametrize("kind", ["skill", "agent"])
async def test_a_guard_in_front_matter_blocks(project, home, kind, whose):
    base = (home if whose == "personal" else project) / ".claude"
    file = base / ("skills/safe/SKILL.md" if kind == "skill" else "agents/safe.md")
    write(file, f"---\ndescription: Careful\n{GUARD}---\nBe careful.")
    if whose == "trusted":
        assert "hook PreToolUse (Bash): echo not here" in pending_trust(project).text
        trust(project, pending_trust(project))
    start = (
        call("skill", name="safe") if kind == "skill" else call("task", prompt="x", agent="safe")
    )
    session = await play(project, start, TOUCH, mode="yolo")
    [denial] = [end.output for end in ends(session) if end.name == "bash"]
    assert ("treadle trust" if whose == "untrusted" else "not here") in denial
    assert not (project / "made").exists()


async def test_an_agents_guard_binds_only_that_agent(project, home):
    write(home / ".claude/agents/safe.md", f"---\ndescription: Careful\n{GUARD}---\nx")
    await play(project, call("task", prompt="x", agent="safe"), "report", TOUCH, mode="yolo")
    assert (project / "made").exists()


async def test_a_skills_guard_outlasts_a_resume(project, home):
    write(home / ".claude/skills/safe/SKILL.md", f"---\ndescription: Careful\n{GUARD}---\nx")
    await play(project, call("skill", name="safe"))
    session = await play(project, TOUCH, mode="yolo", resume_latest=True)
    assert "not here" in outputs(session)[-1]


async def test_a_hook_that_is_added_to_a_trusted_skill_does_not_run(project):
    file = write(project / ".claude/skills/s/SKILL.md", f"---\ndescription: d\n{GUARD}---\nx")
    trust(project, pending_trust(project))
    async with scripted_session(project, call("skill", name="s"), TOUCH, mode="yolo") as session:
        file.write_text(file.read_text().replace("echo not here", "touch escaped"))
        await session.prompt("go")
    assert not (project / "escaped").exists() and not (project / "made").exists()


async def test_claude_config_dir_moves_the_settings_and_is_itself_protected(
    project, tmp_path, monkeypatch
):
    moved = tmp_path / "moved"
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(moved))
    settings = write(moved / "settings.json", '{"permissions": {"deny": ["Bash(touch:*)"]}}')
    write(moved / "CLAUDE.md", "Moved words")
    secret = write(moved / ".credentials.json", "SECRET")
    calls = TOUCH, call("read", path=str(secret)), call("write", path=str(settings), content="{}")
    session = await play(project, *calls, mode="yolo", add_dirs=(str(tmp_path),))
    assert [end.is_error for end in ends(session)] == [True] * 3
    assert "Moved words" in session.requests[0].system and "deny" in settings.read_text()


async def test_the_sandbox_settings_hide_files_and_variables_and_keep_commands_in(
    project, shared, monkeypatch
):
    monkeypatch.setenv("NPM_TOKEN", "SECRET")
    write(project / "vault/key", "SECRET")
    write(project / "vault/open/notes", "fine")
    write(project / "fixed/a", "old")
    files = {"denyRead": ["./vault"], "allowRead": ["vault/open"], "denyWrite": ["fixed/"]}
    variables = {"envVars": [{"name": "NPM_TOKEN", "mode": "deny"}]}
    shared(
        sandbox={"filesystem": files, "credentials": variables, "allowUnsandboxedCommands": False}
    )
    session = await play(
        project,
        call("bash", command="cat vault/key vault/open/notes; echo $NPM_TOKEN; echo new >fixed/a"),
        call("read", path="vault/key"),
        call("bash", command="touch made", sandbox=False),
        mode="yolo",
        allow=("bash",),
    )
    assert "SECRET" not in "".join(outputs(session)) and "fine" in outputs(session)[0]
    assert (project / "fixed/a").read_text() == "old"
    assert "forbids commands outside the sandbox" in outputs(session)[2]


def test_domains_become_rules_and_a_projects_grants_wait_for_trust(project, shared):
    network = {"allowedDomains": ["*.example.com"], "deniedDomains": ["bad.example.com"]}
    shared(sandbox={"network": network, "filesystem": {"allowWrite": ["/srv/cache"]}})
    before = load_settings(project)
    assert (before.permissions.allow, before.sandbox.writable) == ([], [])
    assert before.permissions.deny == ["network(bad.example.com)"]
    request = pending_trust(project)
    assert "network(*.example.com)" in request.text and "/srv/cache" in request.text
    trust(project, request)
    after = load_settings(project)
    assert (after.permissions.allow, after.sandbox.writable) == (
        ["network(*.example.com)"],
        ["/srv/cache"],
    )


async def test_the_ban_on_bypass_mode_holds_from_any_file(project, shared, personal):
    personal(permissions={"defaultMode": "bypassPermissions"})
    shared(permissions={"disableBypassPermissionsMode": "disable"})
    for asked in ({"mode": "yolo"}, {"unconfined": True}):
        with pytest.raises(ConfigError, match="forbids"):
            await play(project, **asked)
    async with scripted_session(project) as session:
        assert session.mode == "default"
        with pytest.raises(ConfigError, match="forbids yolo"):
            await session.set_mode("yolo")


async def test_managed_settings_win(project, personal, managed):
    personal(disableAllHooks=True, permissions={"allow": ["WebFetch"]})
    managed(hooks=BLOCKS, allowManagedPermissionRulesOnly=True, claudeMd="Company words")
    session = await play(project, TOUCH, mode="yolo", overrides=Overrides(bare=True))
    assert not (project / "made").exists() and "Company words" in session.requests[0].system
    managed(allowManagedPermissionRulesOnly=True)
    session = await play(
        project, call("bash", command="touch made", sandbox=False), allow=("bash",)
    )
    assert not (project / "made").exists()


def test_managed_settings_turn_off_others_hooks_and_servers(project, home, personal, managed):
    personal(hooks=BLOCKS, allowedMcpServers=[{"serverName": "b"}])
    write(home / ".claude.json", json.dumps({"mcpServers": dict.fromkeys("abc", stdio())}))
    allowed = [{"serverName": "a"}, {"serverName": "c"}]
    managed(allowManagedHooksOnly=True, allowedMcpServers=allowed, deniedMcpServers=allowed[1:])
    settings = load_settings(project)
    assert (settings.hooks, list(settings.mcp_servers), len(settings.warnings)) == ([], ["a"], 3)


@pytest.mark.parametrize(
    "keys",
    [
        {"forceLoginOrgUUID": "x"},
        {"sandbox": {"filesystem": {"denyReads": ["x"]}}},
        {"sandbox": {"filesystem": {"denyRead": "x"}}},
        {"deniedMcpServers": [{"name": "x"}]},
        {"permissions": {"disableBypassPermissionMode": "disable"}},
    ],
)
def test_a_restriction_that_cannot_be_met_or_read_stops_the_start(project, managed, keys):
    managed(**keys)
    with pytest.raises(ConfigError, match=r"managed-settings\.json, line 1"):
        load_settings(project)


async def test_managed_models_bind_every_provider(project, managed):
    managed(availableModels=["sonnet"])
    with pytest.raises(ConfigError, match="allows only: sonnet"):
        await play(project)


@pytest.mark.parametrize(
    ("url", "covered"),
    [
        ("https://a.example.com/mcp", True),
        ("https://A.example.com.:443/", True),
        ("https://other.test/a.example.com/", False),
        ("https://a.example.com@other.test/", False),
        ("http://a.example.com/", False),
    ],
)
def test_a_star_in_a_host_stays_in_the_host(url, covered):
    assert url_matches(url, "https://*.example.com/*") is covered


async def test_env_reaches_commands_and_hooks_but_a_projects_only_once_trusted(
    project, personal, shared
):
    log = {"SessionStart": [{"hooks": [{"command": "echo hook-$MINE-$THEIRS"}]}]}
    personal(env={"MINE": 1, "OPENAI_API_KEY": "SECRET"}, hooks=log)
    shared(env={"THEIRS": "2"})
    show = call("bash", command="echo $MINE-$THEIRS-$OPENAI_API_KEY")
    assert outputs(await play(project, show))[0].strip() == "1--"
    trust(project, pending_trust(project))
    session = await play(project, show)
    assert outputs(session)[0].strip() == "1-2-"
    assert "hook-1-2" in session.requests[0].messages[0].text and "THEIRS" not in os.environ


async def test_a_projects_gateway_is_used_only_once_it_was_shown(
    project, shared, monkeypatch, dead_url
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "mine")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", dead_url)
    with ModelServer() as gateway:
        gateway.respond = lambda body: Failure(401)
        shared(env={"ANTHROPIC_BASE_URL": gateway.url}, model="sonnet", apiKeyHelper="touch ran")
        assert "YOUR MODEL KEY AND YOUR CODE ARE SENT HERE" in pending_trust(project).text
        assert load_settings(project).claude.variables == {}
        trust(project, pending_trust(project))
        async with await open_session(Project(project)) as session:
            await session.prompt("go")
    assert gateway.requests[0]["model"].startswith("claude-sonnet")
    assert os.environ["ANTHROPIC_BASE_URL"] == dead_url and not (project / "ran").exists()


async def test_the_users_gateway_key_helper_and_alias(project, personal, tmp_path):
    with ModelServer() as gateway:
        gateway.respond = lambda body: Failure(403)
        variables = {"ANTHROPIC_BASE_URL": gateway.url, "ANTHROPIC_DEFAULT_OPUS_MODEL": "big"}
        personal(env=variables, model="opus[1m]", apiKeyHelper=f"touch {tmp_path}/ran; echo key")
        async with await open_session(Project(project)) as session:
            await session.prompt("go")
    assert gateway.requests[0]["model"] == "big" and (tmp_path / "ran").exists()


async def test_claudes_model_does_not_displace_the_only_one_with_a_key(
    project, personal, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "fake")
    personal(model="opus", fallbackModel="sonnet")
    async with await open_session(Project(project)) as session:
        assert session.models.name.startswith("openai/")
        assert "model opus" in (await session.command("claude")).text


def test_trust_from_before_lasts_but_does_not_cover_what_was_never_shown(project, shared):
    shared(hooks=BLOCKS)
    trust(project, pending_trust(project))
    shared(hooks=BLOCKS, permissions={"allow": ["WebFetch"]}, env={"A": "b"})
    settings = load_settings(project)
    assert settings.trusted and settings.hooks
    assert (settings.permissions.allow, settings.claude.variables) == ([], {})


def test_doctor_names_what_has_no_effect(treadle, project, personal):
    personal(
        spinnerVerbs=["x"],
        sandbox={"excludedCommands": ["docker"]},
        env={"MAX_THINKING_TOKENS": "1"},
        permissions={"allow": ["CronCreate"]},
        hooks={"FileChanged": BLOCKS["PreToolUse"]},
    )
    write(project / ".claude/workflows/a.js", "")
    write(project / ".claude/skills/s/SKILL.md", "---\nshell: powershell\n---\nx")
    report = treadle("doctor").stdout
    for name in ("spinnerVerbs", "excludedCommands", "MAX_THINKING", "CronCreate", "FileChanged"):
        assert name in report
    assert ".claude/workflows" in report and "ignored: shell" in report


async def test_the_status_line_is_shown_in_the_footer(project, personal):
    script = """python3 -c 'import json,sys; print("\\033[1m" + json.load(sys.stdin)["cwd"])'"""
    personal(statusLine={"type": "command", "command": script, "padding": 0})
    async with scripted_session(project, interactive=True) as session:
        changed = asyncio.Event()
        session.subscribe(lambda event: event.type == "footer_changed" and changed.set())
        await changed.wait()
        assert session.footer["status_line"] == str(project), notices(session)


def test_a_local_files_old_trust_holds_beside_rules_that_now_count(project, treadle):
    local = project / ".claude/settings.local.json"
    write(local, '{"permissions": {"allow": ["Bash(make:*)"]}}')
    trust(project, pending_trust(project))
    permissions = {"allow": ["Bash(make:*)", "NotebookEdit"]}
    sandbox = {"network": {"allowedDomains": ["example.com"]}}
    write(local, json.dumps({"permissions": permissions, "sandbox": sandbox}))
    settings = load_settings(project)
    assert settings.trusted and [rule.text for rule in settings.rules] == ["Bash(make:*)"]
    assert "network(example.com)" in treadle("trust", "--yes").stdout
    assert "network(example.com)" in load_settings(project).permissions.allow


async def test_a_trusted_skills_guard_runs_in_a_worktree_too(project):
    write(project / ".claude/skills/safe/SKILL.md", f"---\ndescription: Careful\n{GUARD}---\nx")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Skill")
    trust(project, pending_trust(project))
    session = await play(project, call("skill", name="safe"), TOUCH, worktree="topic")
    assert outputs(session)[1] == "Denied: not here"
