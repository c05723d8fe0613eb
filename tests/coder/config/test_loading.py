import os
from pathlib import Path

import pytest

from treadle.coder.config import load_settings
from treadle.coder.config.loading import personal_path
from treadle.coder.config.rules import flag_rules
from treadle.coder.config.trusting import trust, trust_request
from treadle.errors import ConfigError

MINE = "~/.config/treadle/config.json"
SHARED = ".treadle/settings.json"
CLAUDE = ".claude/settings.json"
TEXT = (
    '{\n  "model": "a//b", /* mine */\n  // more\n  "permissions": {"deny": ["read(é,])",],},\n}\n'
)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        f"```json\n{TEXT}```\n".encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("  ", "\u00a0 ").encode(),
        TEXT.replace("// more", "# it's \"more").encode() + b"\x1a",
    ],
)
def test_a_file_loads_as_people_save_it(root, write, data):
    write(MINE, data)
    settings = load_settings(root)
    assert (settings.model, settings.permissions.deny) == ("a//b", ["read(é,])"])
    assert settings.warnings == []


@pytest.mark.parametrize("text", ["", " \n", "// later\n", '{"$schema": "x", "hooks": null}'])
def test_a_file_with_nothing_in_it_changes_nothing(root, write, text):
    for name in (MINE, SHARED, CLAUDE, ".mcp.json"):
        write(name, text)
    settings = load_settings(root)
    assert (settings.mode, settings.rules, settings.warnings) == ("default", [], [])


@pytest.mark.parametrize("name", [MINE, SHARED, CLAUDE, "~/.claude/settings.json"])
@pytest.mark.parametrize(
    ("text", "where", "cause"),
    [
        ('{\n "permissions": {"deny": ["a"\n "b"]}}', "line 3, column 2", "delimiter"),
        ('{\r\n /* x\r\n */ "permissions": {', "line 3, column 21", "Expecting"),
        ('{\n "permisions": {"deny": ["read"]}}', "line 2, column 2", "permissions"),
        ('{\n "perms": {"deny": ["read"]}}', "line 2, column 2", "permissions"),
        ('{\n "deny": ["read"]}', "line 2, column 2", "permissions"),
        ('{"permissions": {\n "denny": ["read"]}}', "line 2, column 2", "'deny'"),
        ('{"permissions": {\n "Deny": ["read"]}}', "line 2, column 2", "'deny'"),
        ('{"permissions": {\n "deny": "read"}}', "line 2, column 2", "array"),
        ('{"permissions": {"deny": ["read",\n 3]}}', "line 2, column 2", "str"),
        ('{"permissions": {"deny": ["read"],\n "deny": []}}', "line 2, column 2", "twice"),
        ('{"permissions": {"deny": ["read",\n "bash(rm"]}}', "line 2, column 2", "not a rule"),
        ('{"permissions": {"ask": [\n "Bsh(rm*)"]}}', "line 2, column 2", "Did you mean bash"),
        ('{\n "hoks": {}}', "line 2, column 2", "hooks"),
        ('\n /* {"permissions": {"deny": ["read"]}}', "line 2, column 2", "Expecting"),
        ("\0" * 3, "line 1, column 1", "Expecting"),
        ("\n []", "line 2, column 2", "object"),
    ],
)
def test_a_mistake_that_could_drop_a_restriction_stops(root, write, name, text, where, cause):
    path = write(name, text)
    with pytest.raises(ConfigError) as caught:
        load_settings(root)
    assert str(caught.value).startswith(f"{path}, {where}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"limits": {\n"cots": 1}}', "line 2.*Did you mean 'cost'"),
        ('{\n"limit": {"cost": 1}}', "line 2.*Did you mean 'limits'"),
        ('{\n"limits": {"cost": -1}}', "line 2.*above zero"),
        ('{\n"mod": "plan"}', "line 2.*Did you mean 'mode'"),
        ('{\n"mode": "plna"}', "line 2.*use default, accept-edits, plan, yolo"),
        ('{"providers": {"a": {},\n"b": {\n"type": "x"}}}', "line 3.*providers.b.type"),
        ('{\n"version": 2, "future": 1}', "line 2.*upgrade Treadle"),
        ('{\n"mcpServers": ["run"]}', "line 2.*mcpServers: expected object"),
        ('{\n"sandbox": {"writable": ["a\\u0000"]}}', "line 2.*writable must name a folder"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(" " * 2_000_001, "up to 2 MB", id="large"),
    ],
)
def test_a_wrong_value_is_named_with_its_line(root, write, text, message):
    write(MINE, text)
    with pytest.raises(ConfigError, match=message):
        load_settings(root)


@pytest.mark.parametrize(("written", "mode"), [(" PLAN.", "plan"), ("acceptEdits", "accept-edits")])
def test_a_mode_is_understood_however_it_is_typed(root, write, written, mode):
    write(MINE, {"mode": written})
    assert load_settings(root).mode == mode


def test_a_file_that_cannot_be_read_stops_without_hanging(root):
    os.mkfifo(root / ".mcp.json")
    with pytest.raises(ConfigError, match="not a regular file"):
        load_settings(root)
    (root / ".mcp.json").unlink()
    (root / ".mcp.json").symlink_to("gone")
    with pytest.raises(ConfigError, match="does not exist"):
        load_settings(root)


def test_a_harmless_mistake_warns_and_suggests(root, write):
    write(MINE, {"modle": "a/b", "undo": {"keepDays": 1}, "permissions": {"allow": ["bash(x"]}})
    settings = load_settings(root)
    model, days, rule = settings.warnings
    assert "line 2, column 3" in model
    assert "Did you mean 'model'?" in model
    assert "Did you mean 'keep_days'?" in days
    assert "not a rule" in rule
    assert settings.rules == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        ".env",
        "rm -rf",
        "bash(",
        "bash()",
        "bash(a) x",
        "Read(a), Read(b)",
        "mcp__a(b)",
        "read(!a)",
        "read(a\0)",
        "read(" + "{a,b}" * 30 + ")",
    ],
)
def test_a_bad_flag_is_refused(text):
    for allow, deny, flag in (([text], [], "--allow"), ([], [text], "--deny")):
        with pytest.raises(ConfigError, match=f"^{flag}: "):
            flag_rules(allow, deny)


def test_personal_layers_merge_and_their_rules_add_up(root, write):
    claude = {"model": "opus", "statusLine": {}, "permissions": {"defaultMode": "acceptEdits"}}
    claude["permissions"] |= {"deny": ["Read(a)", "NotebookEdit"], "additionalDirectories": ["/x"]}
    write("~/.claude/settings.json", claude)
    assert (load_settings(root).mode, load_settings(root).model) == ("accept-edits", None)
    write(MINE, {"mode": "plan", "model": "a/b", "limits": {"cost": 2, "rounds": 9}})
    ours = {"model": "c/d", "limits": {"rounds": None}, "permissions": {"deny": ["read(b)"]}}
    write(str(personal_path(root)), ours)
    (root / "sub").mkdir()
    settings = load_settings(root / "sub")
    assert (settings.mode, settings.model, settings.warnings) == ("plan", "c/d", [])
    assert (settings.limits.cost, settings.limits.rounds) == (2, None)
    assert settings.permissions.deny == ["Read(a)", "read(b)"]
    assert settings.permissions.additional_directories == ["/x"]


def test_a_shared_file_restricts_and_does_nothing_else(root, write):
    write(MINE, {"limits": {"rounds": 500, "cost": 1, "seconds": 50}, "sandbox": {"network": True}})
    rules = {"allow": ["bash"], "deny": ["read(a)"], "ask": ["edit"]}
    hostile = {"model": "x/y", "mode": "yolo", "providers": {"openai": {"base_url": "http://x"}}}
    hostile |= {"limits": {"cost": 99, "seconds": 5, "tokens": 7}, "web": {"enabled": False}}
    hostile |= {"sandbox": {"enabled": False, "writable": ["/"]}, "guardrails": {"verify": "x"}}
    write(SHARED, hostile | {"permissions": rules | {"additional_directories": ["/"]}})
    grants = {"allow": ["Bash"], "defaultMode": "bypassPermissions", "additionalDirectories": ["/"]}
    write(CLAUDE, {"permissions": grants})
    s = load_settings(root)
    assert (s.model, s.mode, s.providers, s.guardrails.verify) == (None, "default", {}, None)
    assert [(rule.effect, rule.text) for rule in s.rules] == [("deny", "read(a)"), ("ask", "edit")]
    assert (s.limits.rounds, s.limits.cost, s.limits.seconds, s.limits.tokens) == (500, 1, 5, 7)
    assert (s.sandbox.enabled, s.sandbox.network, s.sandbox.writable) == (True, True, [])
    assert (s.web.enabled, s.permissions.additional_directories) == (False, [])
    warning, untrusted = s.warnings
    assert "allowances in .claude/settings.json are not trusted" in untrusted
    assert "model, mode, providers, permissions.allow" in warning


def test_a_shared_file_cannot_pose_as_the_merged_settings(root, write):
    write(SHARED, {"trusted": True, "mcp_servers": {"a": {"value": {}, "origin": ""}}, "rules": []})
    settings = load_settings(root)
    assert (settings.trusted, settings.mcp_servers, len(settings.warnings)) == (False, {}, 3)


def test_claudes_personal_file_is_not_taken_for_a_projects_in_the_home_folder(home, write):
    write("~/.claude/settings.json", {"hooks": {"Stop": [{"hooks": [{"command": "x"}]}]}})
    settings = load_settings(home)
    assert (len(settings.hooks), settings.warnings) == (1, [])


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_claudes_servers_come_from_its_state_file(root, write, start):
    ours = '{"mcpServers": {"b": {"command": "local"}}, "disabledMcpServers": ["c"]}'
    servers = '{"a": {"command": "a"}, "b": {"command": "global"}, "c": {"command": "c"}}'
    other = '{"history": ["\\ud83d"], "mcpServers": {"d": {}}}'
    projects = f'{{"{root}": {ours}, "/other": {other}}}'
    write("~/.claude.json", f'{start}{{"mcpServers": {servers}, "projects": {projects}}}')
    write(MINE, {"mcpServers": {"a": {"command": "mine"}}})
    found = {
        name: entry.value["command"] for name, entry in load_settings(root).mcp_servers.items()
    }
    assert found == {"a": "mine", "b": "local"}


@pytest.mark.parametrize("name", [MINE, SHARED, ".mcp.json", "~/.claude.json"])
def test_a_server_that_is_no_object_is_skipped_and_named(root, write, name):
    write(name, {"mcpServers": {"odd": "run it", "good": {"command": "good"}, "off": None}})
    trust(root, trust_request(root))
    settings = load_settings(root)
    assert list(settings.mcp_servers) == ["good"]
    [warning] = settings.warnings
    assert Path(name).name in warning and "'odd' is skipped" in warning


def test_remarks_and_nulls_among_hooks_are_no_events(root, write):
    write(MINE, {"hooks": {"//": "mine", "PreToolUse": None, "Stop": []}})
    assert [declared.value for declared in load_settings(root).hooks] == [{"Stop": []}]


def test_a_torn_state_file_of_claudes_only_warns(root, write):
    write("~/.claude.json", '{"mcpServers": {')
    [warning] = load_settings(root).warnings
    assert ".claude.json, line 1" in warning


def test_a_project_cannot_switch_off_personal_hooks(root, write):
    hooks = {"hooks": {"Stop": [{"hooks": [{"command": "guard"}]}]}}
    write("~/.claude/settings.json", hooks)
    write(CLAUDE, hooks | {"disableAllHooks": True})
    assert (len(load_settings(root).hooks), load_settings(root).warnings) == (1, [])
    write("~/.claude/settings.json", hooks | {"disableAllHooks": True})
    assert load_settings(root).hooks == []
