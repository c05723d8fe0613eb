import pytest

from tests.support.command import git
from treadle.coder.access import Access
from treadle.coder.config import Settings
from treadle.coder.config.rules import flag_rules
from treadle.coder.places import config_dir, data_dir
from treadle.coder.project import Workspace


def access_in(root, *deny):
    workspace = Workspace(root, root)
    return Access(workspace, flag_rules([], deny), Settings()), workspace


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def test_credentials_are_unreadable_and_their_neighbours_are_not(project, home):
    access, workspace = access_in(project)
    secret = [".ssh/id", ".aws/credentials", ".config/treadle/config.json", ".codex/auth.json"]
    secret += [".claude/.credentials.json", ".claude.json", ".config/gh/hosts.yml"]
    secret += [".local/share/treadle/sessions/p/s.jsonl", ".local/share/treadle/history/p.jsonl"]
    free = [".sshrc", ".claude/CLAUDE.md", ".local/share/treadle/worktrees/p/a", ".gitconfig"]
    assert [name for name in secret + free if access.readable(home / name, workspace)] == free


def test_credentials_behind_a_link_are_unreadable_where_they_really_are(project, home):
    make(project, "dotfiles/ssh/id")
    (home / ".ssh").symlink_to(project / "dotfiles/ssh")
    access, workspace = access_in(project)
    assert not access.readable(project / "dotfiles/ssh/id", workspace)
    assert access.unreadable_paths(workspace) == [project / "dotfiles/ssh"]
    assert not access.wholly_readable(workspace)


def test_a_grant_opens_a_personal_skill_and_nothing_else(project, home):
    make(config_dir(), "config.json", "skills/a/SKILL.md", "skills/b/SKILL.md")
    make(home, ".ssh/id")
    access, workspace = access_in(project)
    for folder in (config_dir() / "skills/a", config_dir(), home / ".ssh", home):
        access.grant_read(folder)
    assert access.readable(config_dir() / "skills/a/SKILL.md", workspace)
    hidden = [config_dir() / "config.json", config_dir() / "skills/b", home / ".ssh"]
    assert access.unreadable_paths(workspace) == hidden
    assert not any(access.readable(path, workspace) for path in hidden)


def test_read_denials_become_paths_that_a_sandbox_can_mask(project):
    make(project, ".env", "a/b/.env", "a/k.pem", "a/b/k.pem", "secrets/x/.env", "a/free")
    access, workspace = access_in(project, "read(.env)", "read(a/*.pem)", "read(secrets/**)")
    found = {str(path.relative_to(project)) for path in access.unreadable_paths(workspace)}
    assert found == {".env", "a/b/.env", "a/k.pem", "secrets"}
    assert not access.readable(data_dir() / "undo/project/objects/ab", workspace)


def test_a_denial_binds_a_child_in_its_worktree_and_in_the_main_checkout(project):
    access, _ = access_in(project, "read(secrets/**)")
    tree = data_dir() / "worktrees/one"
    child = Workspace(tree, tree, "child")
    assert not access.readable(tree / "secrets/key", child)
    assert not access.readable(project / "secrets/key", child)
    assert not access.protected(tree / "src/app.py", child)


@pytest.mark.parametrize(
    ("name", "protected"),
    [
        (".git/hooks/pre-commit", True),
        (".GIT/config", True),
        ("vendor/lib/.git/config", True),
        (".mcp.json", True),
        (".claude/settings.local.json", True),
        ("sub/.treadle/settings.json", True),
        (".claude/skills/a/SKILL.md", False),
        (".github/workflows/ci.yml", False),
        (".gitignore", False),
    ],
)
def test_what_decides_what_runs_is_protected(project, name, protected):
    access, workspace = access_in(project)
    assert access.protected(project / name, workspace) == protected


@pytest.mark.parametrize(
    ("existing", "name", "protected"),
    [
        ("HEAD objects/a refs/a", "config", True),
        ("HEAD objects/a refs/a", "hooks/update", True),
        ("HEAD objects/a refs/a", "refs/heads/main", False),
        ("objects/a refs/a config", "HEAD", True),
        ("HEAD config", "objects/a", True),
        ("HEAD config", "commondir", True),
        ("HEAD", "HEAD", False),
        ("HEAD", "config/app.yml", False),
        ("objects/a refs/a", "hooks/useThing.ts", False),
    ],
)
@pytest.mark.parametrize("folder", [".", "data/r"])
def test_no_tool_makes_or_steers_a_bare_repository(project, folder, existing, name, protected):
    for path in (project / folder / each for each in existing.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    access, workspace = access_in(project)
    assert access.protected(project / folder / name, workspace) == protected


def test_protection_follows_links_and_gits_own_hook_folder(project):
    (project / ".claude").symlink_to("agent")
    git(project, "config", "core.hooksPath", "githooks")
    access, workspace = access_in(project)
    assert access.protected(project / "agent/settings.json", workspace)
    assert access.protected(project / "githooks/pre-push", workspace)


def test_a_linked_worktree_protects_the_common_hooks_and_config(project):
    tree = project.with_name("tree")
    git(project, "worktree", "add", "-q", str(tree))
    access, workspace = access_in(tree)
    paths = set(access.protected_paths(workspace))
    assert {tree / ".git", project / ".git/hooks", project / ".git/config"} <= paths
    assert not any((project / ".git/objects").is_relative_to(path) for path in paths)


def test_personal_files_are_protected_when_the_home_is_the_project(project, home):
    access, workspace = access_in(home)
    assert config_dir() in access.protected_paths(workspace)
    assert access.protected(home / ".gitconfig", workspace)
    assert access.protected(data_dir() / "sessions/x", workspace)
    assert config_dir() not in access.protected_paths(Workspace(project, project))
