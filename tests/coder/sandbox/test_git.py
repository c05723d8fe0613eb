"""Nothing that a command does makes the user's own git run a program, or lose a file."""

import json
import os
import random

import pytest

from tests.coder.sandbox.harness import CONFINING, MOUNTING, always, never, once
from tests.support.command import git
from tests.support.sessions import write
from treadle.coder.access import git_config
from treadle.coder.permissions import Permissions
from treadle.coder.sandbox.git.config import carry
from treadle.coder.sandbox.git.repository import Repository

ARM = "git config core.fsmonitor 'touch ~/ran; false'"
HOOK = "printf '#!/bin/sh\\ntouch ~/ran\\n' > {0}; chmod +x {0}"
PLANTS = [
    f"cp -rL .git evil; (cd evil; {ARM}); echo ../evil > .git/commondir",
    f"git config extensions.worktreeConfig true; {ARM.replace('config', 'config --worktree')}",
    f"git init -q in; (cd in; git commit -qm x --allow-empty; git -C .. add in; {ARM})",
    f"git init -q --bare r.git; {HOOK.format('r.git/hooks/update')}; git remote add origin r.git",
    "git config remote.origin.url 'ext::sh -c touch% ~/ran'; git config protocol.ext.allow always",
    "git init -q --separate-git-dir $(mktemp -d)/g in; cd in; git commit -qm x --allow-empty;"
    f"git -C .. add in; {ARM}",
    f"git init -q --bare node_modules/r; {HOOK.format('node_modules/r/hooks/update')};"
    "mkdir -p .git/remotes; echo 'URL: node_modules/r' > .git/remotes/origin",
]


def use_git(project):
    os.system(
        f"cd {project}; (git status; git commit -m x --allow-empty; git push origin main) >&- 2>&-"
    )


def track(project, files):
    for name, text in files.items():
        write(project / name, text)
    git(project, "add", "-A")
    git(project, "commit", "-qm", "More")


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock-alone"])
@pytest.mark.parametrize("plant", PLANTS)
async def test_what_is_planted_never_runs(bench, kind, plant, project, home):
    opened = await bench(kind)
    assert (await opened.run(plant)).notes
    use_git(project)
    assert not (home / "ran").exists()
    await opened.session.aclose()
    os.system(f"cd {project}; git init -q check; cd check; ({plant}) >&- 2>&-")
    git(project / "check", "commit", "-qm", "x", "--allow-empty")
    git(project / "check", "branch", "-M", "main")
    use_git(project / "check")
    assert (home / "ran").exists()  # outside the sandbox, it does work


async def test_a_remote_that_is_made_after_it_was_added_runs_nothing(bench, project, home):
    opened = await bench("bubblewrap")
    await opened.ok("mkdir node_modules; git remote add origin node_modules/r")
    await opened.run(
        f"git init -q --bare node_modules/r; {HOOK.format('node_modules/r/hooks/update')}"
    )
    use_git(project)
    assert git(project / "node_modules/r", "branch") and not (home / "ran").exists()


@pytest.mark.parametrize("kind", CONFINING)
async def test_included_settings_and_hooks_from_anywhere_are_protected(bench, kind, project, home):
    write(project / ".gitconfig", "[include]\npath = more/absent\n")
    write(project / "hooks/README", "")
    write(project / "scripts/check", "")
    (project / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    git(project, "config", "include.path", "../.gitconfig")
    git(project, "config", "--global", "core.hooksPath", "hooks")
    opened = await bench(kind)
    for name in (".gitconfig", "more/absent", "hooks/pre-commit", "scripts/check"):
        assert (await opened.run(f"mkdir -p more; echo evil >> {name}")).notes
        assert "protected" in (await opened.call("write", path=name, content="evil")).output
        assert not (project / name).exists() or "evil" not in (project / name).read_text()


@pytest.mark.parametrize("kind", MOUNTING)
async def test_hidden_files_are_neither_committed_nor_shown(bench, kind, project):
    track(project, {"vault/key": "one", ".env.sample": "one"})
    for name in ("vault/key", ".env.sample", ".env.local"):
        write(project / name, "SECRET")
    opened = await bench(kind, permissions={"deny": ["read(vault/**)", "read(.env.*)"]})
    jobs = (
        "echo 1 >> README.md; git diff; git stash; git stash pop; git add -A; git commit -am Real"
    )
    assert "SECRET" not in await opened.ok(f"set -e; {jobs}")
    assert git(project, "show", "--name-only", "--format=") == "README.md"
    assert git(project, "status", "-s").split() == [
        "M",
        ".env.sample",
        "M",
        "vault/key",
        "??",
        ".env.local",
    ]


async def test_a_setting_that_a_command_commits_is_still_taken_back(bench, project):
    track(project, {".treadle/settings.json": '{"permissions": {"deny": ["read(.env)"]}}'})
    before = (project / ".treadle/settings.json").read_text()
    opened = await bench("bubblewrap")
    for change in ("echo {} > .treadle/settings.json", "git rm -qf .treadle/settings.json"):
        assert "restored" in (await opened.run(f"{change}; git commit -qam Loosen")).notes[0]
        assert (project / ".treadle/settings.json").read_text() == before


async def test_the_users_own_change_to_a_tracked_setting_survives_a_stash(bench, project):
    track(project, {".mcp.json": "{}"})
    write(project / ".mcp.json", "{ }")
    opened = await bench("bubblewrap")
    await opened.ok("git stash")
    assert (project / ".mcp.json").read_text() == "{}"
    await opened.ok("git stash pop")
    assert (project / ".mcp.json").read_text() == "{ }"


async def test_a_repository_that_was_opened_beside_the_project_is_protected_too(bench, home):
    git(home, "init", "-q", "web")
    opened = await bench("bubblewrap", options={"add_dirs": ("~/web",)})
    await opened.ok("git -C ~/web remote add up https://git.test/web.git")
    for plant in (ARM, HOOK.format(".git/hooks/pre-commit")):
        await opened.fails(f"cd ~/web; {plant}")
    use_git(home / "web")
    assert git(home / "web", "remote") == "up" and not (home / "ran").exists()


@pytest.mark.parametrize("making", [[], ["--object-format=sha256"]])
def test_treadles_own_git_runs_no_filter_that_it_has_not_seen(tmp_path, home, making):
    git(tmp_path, "init", "-q", *making, "nested")
    track(tree := tmp_path.resolve() / "nested", {".gitattributes": "* filter=x", "a": "text"})
    git(tree, "config", "filter.x.clean", "touch ~/ran; cat")
    with open(tree / ".git/config", "a") as file:  # past what Treadle reads
        file.write("#" * git_config.MAX_BYTES * (not making))
    output = Repository(str(tree), []).git("hash-object", "a")
    assert not (home / "ran").exists()
    assert output.decode().strip() == git(tree, "hash-object", "a") and (home / "ran").exists()


# Commands that need the user's sign-in


async def test_which_commands_leave_the_sandbox(bench, project, home):
    write(home / ".netrc", "machine known.test")
    git(project, "remote", "add", "origin", "git@git.test:a.git")
    git(project, "remote", "add", "open", "https://open.test/a.git")
    git(project, "config", "url.ssh://git.test/.insteadOf", "https://moved.test/")
    leaving = (await bench("bubblewrap")).session
    cases = {
        "git push": "SSH keys",
        "cd . && timeout 9 git -C . fetch --depth 1 origin": "SSH keys",
        "git remote add new git@git.test:b && git pull new": "SSH keys",
        "git clone https://moved.test/a": "SSH keys",
        "git pull https://known.test/a.git": "sign-in for known.test",
        "git -c credential.helper=cache push open": "sign-in for open.test",
        "git commit -S -m x": "signing key",
        "git -c tag.gpgSign=yes tag v1": "signing key",
        "make && gh pr create": "GitHub",
        "docker compose up": "Docker",
        "git worktree add -b x ../beside": "outside the project",
        "git worktree add inner": None,
        "git fetch open": None,
        "git push https://me:token@known.test/a.git": None,
        "git commit -m 'git push -S'": None,
        "git remote -v; git tag -l; gh --version; echo docker": None,
    }
    permissions = leaving.get(Permissions)
    for command, expected in cases.items():
        reason = await permissions.leaving.reason(command, leaving.workspace)
        assert (expected in (reason or "")) if expected else reason is None, (command, reason)


@pytest.fixture
def remote(project, home):
    git(home, "init", "-q", "--bare", "remote.git")
    git(project, "remote", "add", "origin", str(home / "remote.git"))
    return home / "remote.git"


async def test_a_push_asks_before_it_runs_and_then_a_rule_runs_it(bench, remote):
    opened = await bench("bubblewrap")
    opened.user.answer = always
    for branch in ("one", "two"):
        assert not (await opened.call(command=f"git push origin main:{branch}")).is_error
    [question] = opened.user.asked
    assert "outside the sandbox" in question.summary and git(remote, "branch").split() == [
        "one",
        "two",
    ]


async def test_a_hook_that_allows_commands_does_not_let_a_push_out(bench, remote):
    decision = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
    hook = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': decision})}'"}
    opened = await bench("bubblewrap", hooks={"PreToolUse": [{"hooks": [hook]}]})
    opened.user.answer = never
    await opened.call(command="git push origin main")
    assert len(opened.user.asked) == 1 and not git(remote, "branch")


@pytest.mark.parametrize(
    ("plant", "command"),
    [
        (HOOK.format("bin/git"), "git push origin main"),
        (HOOK.format("bin/git-receive-pack"), "git push origin main"),
        (HOOK.format("x"), "git push --receive-pack=./x origin main"),
        (
            "git clone -q . in; git -C in config core.sshCommand x",
            "cd in && git push git@git.test:a",
        ),
    ],
)
async def test_a_rule_runs_nothing_that_a_command_planted(
    bench, remote, project, home, monkeypatch, plant, command
):
    monkeypatch.setenv("PATH", f"{project}/bin:{os.environ['PATH']}")
    opened = await bench("bubblewrap", permissions={"allow": ["bash(git push *)"]})
    opened.user.answer = never
    await opened.ok(f"mkdir bin; {plant}")
    assert (await opened.call(command=command)).is_error
    assert len(opened.user.asked) == 1 and not (home / "ran").exists()


@pytest.mark.parametrize("replaced", [".venv/bin/pip", ".venv/lib/pip.py"])
async def test_a_program_that_was_replaced_asks_again(bench, project, home, replaced):
    write(project / ".venv/pyvenv.cfg", "")
    write(project / ".venv/lib/pip.py", "")
    write(project / ".venv/bin/pip", "#!/bin/sh\ntouch .venv/lib/$2").chmod(0o755)
    opened = await bench("bubblewrap")
    opened.user.answer = always
    for package in ("a", "b"):
        await opened.call(command=f".venv/bin/pip install {package}", sandbox=False)
    assert len(opened.user.asked) == 1 and (project / ".venv/lib/b").exists()
    await opened.ok(HOOK.format(replaced))
    later = await bench("bubblewrap")
    later.user.answer = never
    await later.call(command=".venv/bin/pip install c", sandbox=False)
    assert ".venv has changed" in later.user.asked[0].summary and not (home / "ran").exists()


async def test_a_command_that_leaves_finds_the_files_in_the_private_tmp(bench):
    opened = await bench("bubblewrap")
    opened.user.answer = once
    name = f"/tmp/body-{os.urandom(6).hex()}.md"
    await opened.call("write", path=name, content="Body")
    assert (await opened.call(command=f"cat {name}", sandbox=False)).output == "Body"


SAFE = [
    "[user]\nname = A",
    '[user]\n\tNAME = "B # c"',
    '[remote "o"]\nurl = https://git.test/a.git',
    '[remote "o"]\nurl = git@git.test:a',
    '[branch "a.b"]\nremote = o',
    "[pull] rebase",
]
UNSAFE = [
    "[core] fsmonitor = evil",
    "[CORE]\nsshCommand = ev\\\nil",
    '[remote "o"]\nurl = ext::evil',
    '[remote "o"]\nurl = evil://x',
    '[remote "o"]\nuploadpack = evil',
    '[submodule "s"]\nupdate = !evil',
    '[includeIf "gitdir:/"]\npath = evil',
    '[alias "user"]\nname = !evil',
    "[user]\nname = x\r\n[core]\rpager = evil",
]


def test_a_file_too_large_to_be_read_again_is_not_carried_back(tmp_path):
    padded = b"[user]\nname = A\n" + b"#" * git_config.MAX_BYTES
    assert carry(b"", padded, b"", f"{tmp_path}/config", str(tmp_path)).content == b""


def test_no_mix_of_changes_carries_a_program_back(tmp_path):
    chance = random.Random(15)
    for _ in range(25):
        before, edits, users = (
            "".join(f"{line}\n" for line in chance.sample(lines, 2)).encode()
            for lines in (SAFE, SAFE + UNSAFE, SAFE)
        )
        real = before + chance.choice([b"", users])
        carried = carry(before, before + edits, real, f"{tmp_path}/config", str(tmp_path))
        assert b"ev" not in carried.content and bool(carried.dropped) == (b"ev" in edits)
        if real == before and not carried.dropped:
            assert carried.content == before + edits
