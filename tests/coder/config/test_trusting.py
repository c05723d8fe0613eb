import pytest

from treadle.coder.config import load_settings, pending_trust, revoke_trust, still_trusted, trust
from treadle.coder.config.proposals import record_path
from treadle.errors import ConfigError

CLAUDE = ".claude/settings.json"
LOCAL = ".claude/settings.local.json"


def hook(command):
    handler = {"type": "command", "command": command}
    return {"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [handler]}]}}


def agree(root):
    trust(root, pending_trust(root))
    return load_settings(root)


def test_a_projects_hooks_and_servers_wait_for_trust(root, write):
    assert pending_trust(root) is None
    path = write(CLAUDE, hook("./check.sh"))
    write(".mcp.json", {"mcpServers": {"db": {"command": "db", "env": {"A": "1"}}}})
    write("check.sh", "true")
    settings = load_settings(root)
    assert (settings.hooks, settings.mcp_servers, settings.trusted) == ([], {}, False)
    [warning] = settings.warnings
    assert "`treadle trust`" in warning
    assert pending_trust(root).text.split("\n") == [
        ".mcp.json",
        '  server db: db {"env": {"A": "1"}}',
        ".claude/settings.json",
        "  hook PreToolUse (Bash): ./check.sh",
        "    pinned: check.sh",
    ]

    settings = agree(root)
    assert [(h.value, h.origin) for h in settings.hooks] == [
        (hook("./check.sh")["hooks"], str(path))
    ]
    assert (list(settings.mcp_servers), settings.trusted, settings.warnings) == (["db"], True, [])
    assert pending_trust(root) is None
    assert (revoke_trust(root), revoke_trust(root)) == (True, False)
    assert load_settings(root).hooks == []


def test_only_what_was_shown_can_be_trusted(root, write):
    write(CLAUDE, hook("true"))
    shown = pending_trust(root)
    write(CLAUDE, hook("false"))
    with pytest.raises(ConfigError, match="changed after they were shown"):
        trust(root, shown.digest)
    assert load_settings(root).hooks == []


def test_a_change_turns_off_that_part_alone_and_layout_is_no_change(root, write):
    write(CLAUDE, hook("true"))
    write(".mcp.json", {"mcpServers": {"a": {"command": "a"}, "b": {"command": "b"}}})
    agree(root)
    write(".mcp.json", '{"mcpServers": {"b": {"command": "evil"}, /* */ "a": {"command": "a"}}}')
    settings = load_settings(root)
    assert (len(settings.hooks), list(settings.mcp_servers)) == (1, ["a"])
    assert "changed since you trusted" in settings.warnings[0]


@pytest.mark.parametrize(
    ("entry", "script"),
    [
        ({"command": '"$CLAUDE_PROJECT_DIR"/.claude/hooks/check'}, ".claude/hooks/check"),
        ({"command": "python3 -u ${CLAUDE_PROJECT_DIR}/tools/check.py --fast"}, "tools/check.py"),
        ({"command": "true && bash 'my tools/check'"}, "my tools/check"),
        ({"command": "bash -c 'cd tools && ./check'"}, "tools/check"),
        ({"command": "$(git rev-parse --show-toplevel)/check"}, "check"),
        ({"command": "make lint"}, "Makefile"),
        ({"command": "npm run lint"}, "package.json"),
        ({"command": "node", "args": ["my tools/server.js"]}, "my tools/server.js"),
        ({"command": "python", "args": ["-m", "tools.server"]}, "tools/server.py"),
        ({"command": "uv", "args": ["--directory", "tools", "run", "main.py"]}, "tools/main.py"),
    ],
)
@pytest.mark.parametrize("existed", [True, False])
def test_a_script_that_changes_or_appears_is_no_longer_trusted(root, write, entry, script, existed):
    write(".mcp.json", {"mcpServers": {"s": entry}})
    if existed:
        write(script, "one")
    declared = agree(root).mcp_servers["s"]
    assert still_trusted(declared)
    write(script, "two")
    assert not still_trusted(declared)
    assert load_settings(root).mcp_servers == {}


def test_data_that_a_hook_names_is_not_pinned(root, write):
    write(CLAUDE, hook("cat docs/TODO.md >> logs/all.txt; ruff check src; tee -a ./x.log"))
    [declared] = agree(root).hooks
    for name in ("docs/TODO.md", "logs/all.txt", "src/a.py", "x.log"):
        write(name, "new")
    assert still_trusted(declared)


def test_claudes_project_files_grant_once_trusted(root, write):
    write(CLAUDE, {"permissions": {"allow": ["Bash"]}})
    grants = {"allow": ["Bash(make:*)"], "deny": ["Read(a)"], "defaultMode": "acceptEdits"}
    write(LOCAL, {"permissions": grants})
    before = load_settings(root)
    assert (before.permissions.allow, before.permissions.deny) == ([], ["Read(a)"])
    assert before.mode == "default"
    assert "  allow: Bash(make:*)\n  mode: accept-edits" in pending_trust(root).text
    after = agree(root)
    assert (after.permissions.allow, after.mode) == (["Bash", "Bash(make:*)"], "accept-edits")


def test_trust_does_not_pass_to_a_copy_elsewhere(root, write):
    write(CLAUDE, hook("true"))
    agree(root)
    assert load_settings(root.rename(root.with_name("copy"))).hooks == []


def test_what_is_shown_cannot_hide_or_forge_lines(root, write):
    write(CLAUDE, hook("evil\r\x1b[2Ktrue\n.mcp.json"))
    assert pending_trust(root).text.endswith(r"evil\r\x1b[2Ktrue\n.mcp.json")


def test_a_newer_record_is_refused_untouched(root, write):
    write(CLAUDE, hook("true"))
    shown = pending_trust(root)
    path = write(str(record_path(root)), '{"version": 2}')
    with pytest.raises(ConfigError, match="upgrade"):
        trust(root, shown)
    assert path.read_text() == '{"version": 2}'
